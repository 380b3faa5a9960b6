"""Reading of a multi-page TIFF as a stack of planes."""

from phasecast.errors import TooLargeError
from phasecast.io.image_errors import check_pixel_count, translate_decoder_errors
from phasecast.scenes.image_sets import MAX_PLANES, Stack


def decode_tiff_stack(data: bytes) -> Stack | None:
    """Return the planes of the file's first time point, or None if it has only one."""
    from phasecast.io.tiff import open_tiff_planes  # Lazy, since tifffile is slow to import.
    from phasecast.io.tiff_colours import decode_tiff_picture

    name = "the image"
    with translate_decoder_errors(name), open_tiff_planes(data, name) as planes:
        if len(planes) == 1:
            return None
        if len(planes) > MAX_PLANES:
            raise TooLargeError(f"A stack can have at most {MAX_PLANES} planes, not {len(planes)}.")
        check_pixel_count(sum(plane.pixel_count for plane in planes), "the stack")
        pages = [decode_tiff_picture(plane, data, name) for plane in planes]
    return Stack(pages)  # type: ignore[arg-type]
