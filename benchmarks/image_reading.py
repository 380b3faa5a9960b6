"""CPU time of `read_picture` for each kind of file, at 1080p and 4K."""

import io
import time
import timeit
from collections.abc import Iterator
from functools import partial

import cv2
import imagecodecs
import numpy as np
import OpenEXR
import tifffile
from PIL import Image

from phasecast import read_picture


def encode_files(pixels: np.ndarray) -> Iterator[tuple[str, bytes]]:
    """Yield each kind's name and file, for uint16 RGB `pixels`."""
    image = Image.fromarray((pixels >> 8).astype(np.uint8))
    for format in ("JPEG", "PNG"):
        for space in (None, "srgb", "displayp3"):
            profile = imagecodecs.cms_profile(space) if space else None
            image.save(file := io.BytesIO(), format, icc_profile=profile, compress_level=1)
            yield f"{format}, {space or 'untagged'}", file.getvalue()
    yield "16-bit PNG", bytes(imagecodecs.png_encode(pixels, level=1))
    for name, profile in (("untagged", None), ("adobergb", imagecodecs.cms_profile("adobergb"))):
        tifffile.imwrite(file := io.BytesIO(), pixels, iccprofile=profile)
        yield f"16-bit TIFF, {name}", file.getvalue()
    OpenEXR.File({}, {"RGB": (pixels / 65535).astype(np.float16)}).write(file := io.BytesIO())
    yield "EXR", file.getvalue()


def main() -> None:
    texture = np.random.default_rng(0).integers(2**16, size=(135, 240, 3), dtype=np.uint16)
    for size in ((1920, 1080), (3840, 2160)):
        for name, data in encode_files(cv2.resize(texture, size, interpolation=cv2.INTER_CUBIC)):
            read = partial(read_picture, data)
            duration_s = min(timeit.repeat(read, timer=time.process_time, number=1, repeat=3))
            print(f"{size[1]}p {name:24} {1e3 * duration_s:7.1f} ms")


if __name__ == "__main__":
    main()
