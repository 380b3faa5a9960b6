"""The size limit of an image file, and the translation of decoders' exceptions."""

from collections.abc import Iterator
from contextlib import contextmanager

from PIL import Image

from phasecast.errors import ImageError, TooLargeError

MAX_IMAGE_PIXELS = 64_000_000


class UnsupportedImageError(Exception):
    """A valid file cannot be read. The message follows "Cannot read NAME: "."""


def check_pixel_count(pixel_count: float, name: str) -> None:
    """Raise TooLargeError, naming the file `name`, if `pixel_count` exceeds MAX_IMAGE_PIXELS."""
    if pixel_count > MAX_IMAGE_PIXELS:
        raise _make_size_error(name)


def _make_size_error(name: str) -> TooLargeError:
    return TooLargeError(
        f"Cannot read {name}: it exceeds the limit of {MAX_IMAGE_PIXELS:,} pixels."
    )


@contextmanager
def translate_decoder_errors(
    name: str, error_type: type[ImageError] = ImageError
) -> Iterator[None]:
    """Raise any failure inside the block as an `error_type` that names the file `name`."""
    try:
        yield
    except ImageError:
        raise
    except Image.DecompressionBombError as error:
        raise _make_size_error(name) from error
    except UnsupportedImageError as error:
        raise error_type(f"Cannot read {name}: {error}") from error
    except Exception as error:  # Decoders raise nearly every exception type on a damaged file.
        cause = " ".join(str(error).split())[:200]
        raise error_type(f"Cannot read {name}: it is damaged ({cause}).") from error
