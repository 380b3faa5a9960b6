"""`slmsuite:MODULE.CLASS?NAME=VALUE&...`: a panel with a vendor SDK, through slmsuite."""

from typing import Any

from phasecast_client.device_spec import (
    format_error_line,
    load_slmsuite_class,
    parse_device_spec,
    translate_open_errors,
)
from phasecast_client.errors import ClientError
from phasecast_client.screens.interface import Page, Traits
from phasecast_client.screens.vendor_settings import preserve_settings


class SdkScreen:
    """An slmsuite SLM. The spec's options go to its constructor."""

    def __init__(self, spec: str) -> None:
        name, options = parse_device_spec(spec)
        slm_class = load_slmsuite_class("slms", name, "santec.Santec")
        with translate_open_errors(name):
            settings = preserve_settings(slm_class, options)
            self.slm = slm_class(**settings.options)
            height, width = self.slm.shape
            self.traits = Traits(
                name,
                (int(width), int(height)),
                video=False,
                bits=self.slm.bitdepth,
                wavelength_nm=settings.wavelength_nm,
                phase_range_pi=settings.phase_range_pi,
                mirror_heights=_read_mirror_heights(self.slm),
            )

    def show(self, page: Page) -> None:
        """Write one plane of drive levels to the controller."""
        (levels,) = page
        assert levels is not None
        try:
            # slmsuite writes integers unchanged. It would negate floats and add its flatness map.
            self.slm.set_phase(levels.astype(self.slm.dtype), phase_correct=False, settle=False)
        except Exception as error:
            raise ClientError(
                f"{self.traits.name} rejected the frame: {format_error_line(error)}"
            ) from error

    def tend(self) -> None:
        """Do nothing: the controller holds the frame."""

    def close(self) -> None:
        """Release the device."""
        self.slm.close()


def _read_mirror_heights(slm: Any) -> tuple[float, ...] | None:
    """Return a PLM's non-uniform levels, which slmsuite applies to floats but not integers."""
    model_config = getattr(slm, "model_config", None)
    return tuple(model_config["displacement_ratios"]) if model_config else None
