"""Constructor options that stop slmsuite from reconfiguring a controller when it opens one."""

import ctypes
import inspect
import logging
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from phasecast_client.errors import ClientError
from phasecast_client.wavelength_settings import WAVELENGTH_TOLERANCE

_SANTEC_BUSY = 2
_SANTEC_BUSY_TIMEOUT_S = 10
log = logging.getLogger(__name__)

Options = dict[str, Any]


class DeviceSettings(NamedTuple):
    """The constructor options for a device, and the phase response that it reports."""

    options: Options  # For the constructor.
    wavelength_nm: float | None = None
    phase_range_pi: float | None = None


def preserve_settings(slm_class: type, options: Options) -> DeviceSettings:
    """Complete the user's `options` for `slm_class`, or raise ClientError if one is missing."""
    for base in inspect.getmro(slm_class):
        if base.__name__ in _VENDORS:
            return _VENDORS[base.__name__](base, options)
    return DeviceSettings(options)


def _prepare_santec(slm_class: type, options: Options) -> DeviceSettings:
    """Pass the stored wavelength: for any other, slmsuite rewrites and saves the phase table."""
    stored_nm, phase_range_pi = _read_santec_table(slm_class, int(options.get("slm_number", 1)))
    key = "wav_design_um" if options.get("wav_design_um") else "wav_um"
    if key in options and abs(1e3 * options[key] / stored_nm - 1) > WAVELENGTH_TOLERANCE:
        raise ClientError(
            f"{key} is {options[key]:g}, but the Santec's stored phase table is for {stored_nm} "
            f"nm. The driver never rewrites it: change it with Santec's software, or omit {key}."
        )
    log.info("The Santec's stored table is for %d nm. Selecting its DVI mode.", stored_nm)
    # slmsuite truncates to whole nanometres, and 1000 * 1.001 is just under 1001.
    stored_um = (stored_nm + 0.01) / 1e3
    wavelengths = {"wav_um": stored_um, "wav_design_um": stored_um}
    return DeviceSettings(options | wavelengths, stored_nm, phase_range_pi)


def _read_santec_table(slm_class: Any, slm_number: int) -> tuple[int, float]:
    """Return the stored table's wavelength in nm, and its phase range in units of π."""
    sdk = getattr(inspect.getmodule(slm_class), "slm_funcs", None)
    if sdk is None:
        raise ClientError(
            "Cannot load Santec's SLMFunc.dll and FTD3XX.dll. Run in their directory."
        )
    wavelength_nm = ctypes.c_uint32()
    phase_centi_pi = ctypes.c_ulong()
    slm_class._parse_status(sdk.SLM_Ctrl_Open(slm_number))
    try:
        deadline = time.monotonic() + _SANTEC_BUSY_TIMEOUT_S
        while sdk.SLM_Ctrl_ReadSU(slm_number) == _SANTEC_BUSY and time.monotonic() < deadline:
            time.sleep(0.1)
        slm_class._parse_status(sdk.SLM_Ctrl_ReadWL(slm_number, wavelength_nm, phase_centi_pi))
    finally:
        sdk.SLM_Ctrl_Close(slm_number)
    if not wavelength_nm.value:
        raise ClientError("The Santec reports no wavelength. Set one with Santec's software.")
    return wavelength_nm.value, phase_centi_pi.value / 100


def _prepare_holoeye(_: type, options: Options) -> DeviceSettings:
    """Require the wavelength: slmsuite always sets one in the SDK, by default 1000 nm."""
    wavelength_um = options.get("wav_um")
    if not isinstance(wavelength_um, int | float) or not 0.1 < wavelength_um < 20:
        raise ClientError(
            "Opening a Holoeye panel sets its SDK's wavelength. Set wav_um to the bench's, "
            "from 0.1 to 20 µm, as in slmsuite:holoeye.Holoeye?wav_um=0.532."
        )
    log.info("Setting the Holoeye SDK's wavelength to %g nm.", 1e3 * wavelength_um)
    return DeviceSettings(options, 1e3 * wavelength_um)


def _prepare_meadowlark(_: type, options: Options) -> DeviceSettings:
    """Require the LUT file: slmsuite always loads one, by default the newest that it finds."""
    if not str(options.get("lut_path")).lower().endswith(".lut"):
        raise ClientError(
            "Opening a Meadowlark panel loads a LUT into its controller. Set lut_path to the "
            ".lut file for your wavelength, as in "
            "slmsuite:meadowlark.Meadowlark?lut_path=slm_532.lut."
        )
    log.info("Loading %s into the Meadowlark's controller.", options["lut_path"])
    return DeviceSettings(options)


def _prepare_hamamatsu(_: type, options: Options) -> DeviceSettings:
    log.info("Selecting the Hamamatsu's USB mode, which restarts a controller in DVI mode.")
    return DeviceSettings(options)


_VENDORS: dict[str, Callable[[type, Options], DeviceSettings]] = {
    "Santec": _prepare_santec,
    "Holoeye": _prepare_holoeye,
    "Meadowlark": _prepare_meadowlark,
    "Hamamatsu": _prepare_hamamatsu,
}
