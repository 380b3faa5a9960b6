"""Loading of the textures and other files that a mesh refers to."""

from pathlib import Path, PureWindowsPath

import numpy as np

from phasecast.errors import ImageError, TooLargeError
from phasecast.io.images import load_pixels, open_image, read_source_bytes
from phasecast.io.pixel_formats import validate_image

MAX_TEXTURE_PIXELS = 2**27  # in all of a mesh's textures
MAX_REFERENCED_BYTES = 2**30  # in all the files that a mesh refers to


class MissingFileError(ImageError):
    """A mesh refers to a file that is not available."""


class ResourceLoader:
    """A loader of one mesh's resources. Without a `directory` it opens no file."""

    def __init__(self, directory: Path | None) -> None:
        self._directory = directory
        self._files: dict[Path, bytes] = {}
        self._images: dict[tuple[str, bool], np.ndarray] = {}
        self._byte_counts = {"files": 0, "images": 0}
        self._pixel_count = 0

    def read_file(self, name: str) -> bytes:
        """Return the file `name`, relative to the mesh, or else the one so named beside it."""
        if self._directory is None:
            raise MissingFileError(
                f"The mesh needs the file {name[:80]!r}, and other files are read only beside a "
                "local path, never for an upload. Export it as one GLB file."
            )
        # Exporters write backslashes, and absolute paths that exist only on the author's machine.
        candidates = (name.replace("\\", "/"), PureWindowsPath(name).name)
        paths = (self._directory / candidate for candidate in candidates)
        path = next((path for path in paths if path.is_file()), None)
        if path is None:
            raise MissingFileError(
                f"The mesh needs the file {name[:80]!r}, which is not in {self._directory}. "
                "Copy it there."
            )
        if path not in self._files:
            self._add_byte_count("files", path.stat().st_size)
            self._files[path] = read_source_bytes(path)
        return self._files[path]

    def decode_image(
        self, data: bytes | memoryview, name: str, is_opaque: bool = True
    ) -> np.ndarray:
        """Decode the texture `name`. Alpha is ignored if `is_opaque`, else composited on black."""
        if (name, is_opaque) not in self._images:
            self._add_byte_count("images", len(data))
            with open_image(bytes(data), f"the texture {name[:80]!r}") as image:
                self._pixel_count += image.width * image.height
                if self._pixel_count > MAX_TEXTURE_PIXELS:
                    raise TooLargeError(
                        f"The mesh's textures exceed {MAX_TEXTURE_PIXELS:,} pixels in total. "
                        "Downscale them."
                    )
                if is_opaque and image.has_transparency_data:
                    pixels = load_pixels(image.convert("RGBA").convert("RGB"))
                else:
                    pixels = load_pixels(image)
            self._images[name, is_opaque] = validate_image(pixels)
        return self._images[name, is_opaque]

    def _add_byte_count(self, kind: str, byte_count: int) -> None:
        self._byte_counts[kind] += byte_count
        if self._byte_counts[kind] > MAX_REFERENCED_BYTES:
            raise TooLargeError(
                f"The {kind} that the mesh refers to exceed {MAX_REFERENCED_BYTES >> 20:,} MiB."
            )
