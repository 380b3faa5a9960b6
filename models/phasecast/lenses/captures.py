"""Reading of a real camera's captures and measured PSFs."""

import cv2
import numpy as np
import torch

from phasecast.errors import LensError, TooLargeError
from phasecast.io.arrays import decode_npy
from phasecast.io.file_types import NPY_SIGNATURE, TIFF_SIGNATURES
from phasecast.io.image_errors import check_pixel_count
from phasecast.io.images import Source, decode_stored_values, open_image, read_source_bytes
from phasecast.lenses.camera import MAX_PSFS, Camera
from phasecast.lenses.psf import Psfs
from phasecast.scenes import srgb

_FULL_SCALE = 65_535


def read_capture(
    source: Source | np.ndarray, bits: int, white_level: int | None = None
) -> np.ndarray:
    """Read a (rows, columns, 3) capture as linear intensity from 0 to 1, (3, rows, columns).

    `white_level` is the value of a saturated pixel in a 16-bit capture by a sensor of `bits`.
    """
    (values,) = _read_pages(source, "the capture", 1)
    if values.shape[2:] != (3,) or not values.size:
        raise LensError(f"A capture must be in colour, (rows, columns, 3), not {values.shape}.")
    check_pixel_count(values.size / 3, "the capture")
    intensity = _convert_to_linear(values)
    if values.dtype == np.uint16:
        intensity /= _get_white_level(values, bits, white_level)
    elif white_level is not None:
        raise LensError(f"white_level applies to a uint16 capture, and this is {values.dtype}.")
    elif not -0.1 <= intensity.min() <= intensity.max() <= 1.001:
        raise LensError(
            "A capture must be uint8, uint16, or floats from 0 to 1, not values from "
            f"{intensity.min():g} to {intensity.max():g}. Scale it."
        )
    return np.ascontiguousarray(intensity.transpose(2, 0, 1))


def _get_white_level(values: np.ndarray, bits: int, white_level: int | None) -> int:
    """Return the stated level or 65535. The scale never depends on the scene's brightness."""
    peak = int(values.max())
    if white_level is not None:
        if not max(peak, 1) <= white_level <= _FULL_SCALE:
            raise LensError(
                f"white_level must be from the capture's highest value, {peak}, to {_FULL_SCALE}, "
                f"not {white_level}."
            )
        return white_level
    # Low bits that are all zero show that the sensor's bits are the upper ones.
    if peak < 2**bits and (values % 2 ** max(16 - bits, 0)).any():
        raise LensError(
            f"The capture's highest value is {peak}, so it may be {bits}-bit data or a dark 16-bit "
            f"image. Give --white-level (white_level): {2**bits - 1} or {_FULL_SCALE}."
        )
    return _FULL_SCALE


def read_psfs(source: Source | np.ndarray, camera: Camera) -> Psfs:
    """Read PSFs of (depths, rows, columns, wavelengths). A single depth or wavelength serves all.

    Each is cropped or padded about its centre, has its dark level subtracted, and is normalised to
    a sum of 1.
    """
    pages = _read_pages(source, "the PSF", MAX_PSFS)
    count = len(camera.wavelengths_nm)
    if len({page.shape for page in pages}) > 1 or not 2 <= pages[0].ndim <= 4:
        raise LensError("A PSF must be (rows, columns, wavelengths), of one size at all depths.")
    values = pages[0] if pages[0].ndim == 4 else np.stack([np.atleast_3d(page) for page in pages])
    if values.shape[3] not in (1, count) or min(values.shape[1:3]) < 5 or not len(values):
        raise LensError(
            f"A PSF must be (rows, columns, {count}) or (depths, rows, columns, {count}), and at "
            f"least 5 pixels a side; not {values.shape}."
        )
    if len(values) * count > MAX_PSFS:
        raise TooLargeError(
            f"The PSF's depths times wavelengths must be at most {MAX_PSFS}, not "
            f"{len(values) * count}."
        )
    half = camera.psf_px // 2
    crops = [slice(max(side // 2 - half, 0), side // 2 + half + 1) for side in values.shape[1:3]]
    intensity = _convert_to_linear(values).transpose(0, 3, 1, 2)
    border = np.concatenate(
        [intensity[..., 0], intensity[..., -1], intensity[..., 0, :], intensity[..., -1, :]], -1
    )
    # A tight crop has signal on its border too, so it uses the border's minimum, not the median.
    dark_quantile = 0.5 if min(intensity.shape[2:]) > 1.5 * camera.psf_px else 0
    dark_level = np.quantile(border, dark_quantile, -1)
    intensity = intensity[..., crops[0], crops[1]] - dark_level[..., None, None]
    padding = [(0, 0), (0, 0)]
    for side, cropped_side in zip(values.shape[1:3], intensity.shape[2:], strict=True):
        before = max(half - side // 2, 0)
        padding.append((before, camera.psf_px - before - cropped_side))
    totals = intensity.sum((2, 3), keepdims=True)
    intensity = np.pad(intensity, padding)
    if not (totals > 1e-20).all() or not np.isfinite(totals).all():
        raise LensError("A PSF has no light at its centre. Centre the image on the point source.")
    patches = torch.tensor(intensity / totals).float().expand(-1, count, -1, -1).contiguous()
    return Psfs(patches, torch.zeros(patches.shape[:2]))


def _convert_to_linear(values: np.ndarray) -> np.ndarray:
    """Decode uint8 as sRGB. Any other type is already linear."""
    if values.dtype.kind not in "uif" or not (abs(values) < 1e30).all():
        raise LensError("The file holds values that are not finite real numbers.")
    return (
        (srgb.make_amplitude_table(256) ** 2)[values]
        if values.dtype == np.uint8
        else values.astype("f4")
    )


def _read_pages(source: Source | np.ndarray, name: str, max_pages: int) -> list[np.ndarray]:
    if isinstance(source, np.ndarray):
        return [source]
    if (data := read_source_bytes(source)).startswith(NPY_SIGNATURE):
        try:
            return [decode_npy(data)]
        except Exception as error:  # A damaged header raises many types.
            raise LensError(f"Cannot read {name}: its NPY file is damaged.") from error
    expected_formats = "PNG, TIFF or NPY file"
    if max_pages == 1 or not data.startswith(TIFF_SIGNATURES):
        return [decode_stored_values(data, name, expected_formats)]
    with open_image(data, name, expected_formats) as image:
        pixel_count = 0
        count = min(image.n_frames, max_pages + 1)  # type: ignore[attr-defined]
        for page in range(count):
            image.seek(page)
            pixel_count += image.width * image.height
            check_pixel_count(pixel_count, name)
        flags = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR
        pages = cv2.imdecodemulti(np.frombuffer(data, np.uint8), flags, None, (0, count))[1]
        return [np.atleast_3d(pages[page])[..., ::-1] for page in range(count)]
