"""The files of a design, for fabrication and for decoding."""

import io
import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from PIL import Image
from torch import Tensor, nn

from phasecast.io.arrays import encode_npy
from phasecast.io.files import make_directory, write_atomically
from phasecast.lenses import decoder
from phasecast.lenses.camera import Camera
from phasecast.lenses.psf import Doe, Psfs, make_aperture
from phasecast.lenses.tasks.base import Task

LENS_FILE_NAME = "lens.safetensors"
DECODER_FILE_NAME = "decoder.onnx"
_APERTURE_LAYER = 0
_OPAQUE_LAYER = 100


class ExportableLens(Protocol):
    """The read-only members of `Lens` that the exporters use."""

    @property
    def task(self) -> Task: ...
    @property
    def camera(self) -> Camera: ...
    @property
    def plate(self) -> Doe: ...
    @property
    def height_um(self) -> np.ndarray: ...
    @property
    def psfs(self) -> Psfs: ...
    @property
    def kernels(self) -> Tensor: ...
    @property
    def network(self) -> nn.Module: ...
    @property
    def report(self) -> dict[str, Any]: ...
    @property
    def sheet(self) -> bytes: ...
    @property
    def capture(self) -> bytes: ...
    def to_bytes(self) -> bytes: ...


def encode_height_tiff(lens: ExportableLens) -> bytes:
    """Encode the heights as a 16-bit TIFF, one pixel per feature. 65535 is `max_height_um`."""
    values = np.rint(lens.height_um / lens.camera.max_height_um * 65535).astype(np.uint16)
    description = json.dumps({"um_at_65535": lens.camera.max_height_um})
    features_per_cm = 1e4 / lens.camera.feature_um
    file = io.BytesIO()
    Image.fromarray(values).save(
        file, "TIFF", description=description, resolution=features_per_cm, resolution_unit=3
    )
    return file.getvalue()


def encode_masks_gds(lens: ExportableLens) -> bytes:
    """Encode the etch masks as GDSII. Layer n etches 2ⁿ⁻¹ steps, so they combine to every level."""
    import gdstk

    camera = lens.camera
    library = gdstk.Library("PHASECAST", unit=1e-6, precision=1e-9)
    cell = library.new_cell("PLATE")
    in_aperture = make_aperture(camera).numpy() > 0
    cell.add(gdstk.ellipse((0, 0), 500 * camera.aperture_mm, layer=_APERTURE_LAYER))
    etch_steps = camera.levels - 1 - np.rint(lens.height_um / camera.max_height_um * camera.levels)
    bits = range(camera.levels.bit_length() - 1) if lens.plate.is_etched else ()
    masks = {bit + 1: etch_steps.astype(int) >> bit & 1 for bit in bits}
    for layer, mask in (masks | {_OPAQUE_LAYER: lens.plate.opening.numpy() == 0}).items():
        rows, columns = np.diff(np.pad(mask * in_aperture, ((0, 0), (1, 1))).astype(int)).nonzero()
        # Each run of a row is a rectangle. y is up, and the first row is at the top.
        x, y = (
            np.array([columns, camera.sample_count - rows]) - camera.sample_count / 2
        ) * camera.feature_um
        for left, right, top in zip(x[::2], x[1::2], y[::2], strict=True):
            cell.add(gdstk.rectangle((left, top - camera.feature_um), (right, top), layer))
    with tempfile.TemporaryDirectory() as temporary_directory:
        file = Path(temporary_directory, "masks.gds")
        library.write_gds(file)
        return file.read_bytes()


def encode_camera_toml(lens: ExportableLens) -> bytes:
    """Encode the camera's fields as TOML."""
    fields = lens.camera.model_dump()
    return "".join(f"{key} = {json.dumps(value)}\n" for key, value in fields.items()).encode()


FILES: dict[str, Callable[[ExportableLens], bytes]] = {
    LENS_FILE_NAME: lambda lens: lens.to_bytes(),
    "report.json": lambda lens: json.dumps(lens.report, indent=2).encode(),
    "report.png": lambda lens: lens.sheet,
    "capture.png": lambda lens: lens.capture,
    "camera.toml": encode_camera_toml,
    "height_um.npy": lambda lens: encode_npy(lens.height_um),
    "height.tiff": encode_height_tiff,
    "masks.gds": encode_masks_gds,
    "psf.npy": lambda lens: encode_npy(lens.psfs.patches.permute(0, 2, 3, 1).contiguous().numpy()),
    DECODER_FILE_NAME: lambda lens: decoder.export_decoder(lens.task, lens.kernels, lens.network),
}


def write_files(lens: ExportableLens, directory: Path) -> None:
    """Write all of the design's files to `directory`."""
    make_directory(directory)
    for name, encode_file in FILES.items():
        write_atomically(directory / name, encode_file(lens))
