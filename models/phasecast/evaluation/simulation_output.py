"""Encoding of a simulation as a file: one view, a focal stack, a focus sweep or the eyebox."""

import io
from dataclasses import dataclass

import numpy as np
from PIL import Image

from phasecast.errors import PhasecastError
from phasecast.hologram import Hologram
from phasecast.io.png import encode_image_png, encode_jpeg
from phasecast.optics.eye import Eye

# The first format of each kind is its default. A stack has one page per plane. A sweep animates
# from far to near and back. A strip is a stack tiled vertically in one image, sized for a web page.
FORMATS = {
    "focus": ("png",),
    "stack": ("tiff",),
    "sweep": ("gif", "webp", "png"),
    "strip": ("jpeg",),
    "eyebox": ("png",),
}
_STRIP_SIDE_PX = 960
_SWEEP_DURATION_MS = 1500
_PAUSE_MS = 600


@dataclass(frozen=True)
class SimulationOutput:
    """The kind, file format, foci and eye of a simulation's output."""

    kind: str
    format: str
    foci: int | list[str]
    eye: Eye | None = None

    @classmethod
    def from_options(
        cls, kind: str, format: str, focus: str | None, planes: int | None, eye: Eye | None = None
    ) -> SimulationOutput:
        """Validate the options. An empty `format` selects the default for `kind`.

        `focus` applies to one view, and `planes` to a stack or a sweep.
        """
        kind = kind.strip().lower()
        format = format.strip().lower()
        if kind not in FORMATS:
            raise PhasecastError(f"There is no view {kind[:40]!r}. Use {', '.join(FORMATS)}.")
        format = {"": FORMATS[kind][0], "tif": "tiff"}.get(format, format)
        if format not in FORMATS[kind]:
            extensions = " or ".join(f".{extension}" for extension in FORMATS[kind])
            name = {"focus": "One view", "eyebox": "The eyebox"}.get(kind, f"A {kind}")
            raise PhasecastError(f"{name} is saved as {extensions}, not as {format[:40]!r}.")
        if kind == "eyebox":
            if focus is not None or planes is not None:
                raise PhasecastError("The eyebox takes no focus and no planes.")
            return cls(kind, format, [], eye)
        inapplicable_option = planes if kind == "focus" else focus
        if inapplicable_option is not None:
            raise PhasecastError("One view takes a focus; a stack or a sweep takes planes.")
        if kind == "focus":
            return cls(kind, format, [focus or "middle"], eye)
        return cls(kind, format, 16 if planes is None else planes, eye)

    def simulate_file(self, hologram: Hologram, device: str = "auto") -> bytes:
        """Simulate `hologram`, and return the file's content."""
        if self.kind != "eyebox":
            return self.encode(self.simulate_views(hologram, device))
        from phasecast.evaluation.eye_view import map_eyebox

        return map_eyebox(hologram, self.eye, device).to_png()

    def simulate_views(self, hologram: Hologram, device: str = "auto") -> np.ndarray:
        """Simulate `hologram` at each focus: sRGB uint8, with the foci along the first axis."""
        # Imported lazily, so that invalid input fails before torch loads.
        from phasecast.evaluation.simulation import focal_stack

        return focal_stack(hologram, self.foci, device, self.eye)

    def encode(self, views: np.ndarray) -> bytes:
        """Encode the result of `simulate_views` in this output's file format."""
        if self.kind == "focus":
            return encode_image_png(views[0])
        file = io.BytesIO()
        images = [Image.fromarray(view) for view in views]
        if self.kind == "strip":
            for image in images:
                image.thumbnail((_STRIP_SIDE_PX, _STRIP_SIDE_PX))
            return encode_jpeg(np.vstack([np.asarray(image) for image in images]))
        if self.kind == "stack":
            images[0].save(file, "TIFF", save_all=True, append_images=images[1:])
            return file.getvalue()
        if self.format == "gif":  # A shared palette prevents colour flicker.
            palette = images[len(images) // 2].quantize(method=Image.Quantize.FASTOCTREE)
            images = [
                image.quantize(palette=palette) if image.mode == "RGB" else image
                for image in images
            ]
        durations_ms = [_PAUSE_MS] + [_SWEEP_DURATION_MS // len(images)] * (len(images) - 2)
        images[0].save(
            file,
            self.format,
            save_all=True,
            append_images=images[1:] + images[-2:0:-1],
            duration=durations_ms * 2,
            loop=0,
            quality=90,
            compress_level=1,
            optimize=False,
        )
        return file.getvalue()
