"""Changes to a display's alignment and calibrations."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from phasecast.alignment import Alignment
from phasecast_server.displays.config import DisplayConfig
from phasecast_server.displays.display import Display
from phasecast_server.displays.manager import DisplayManager
from phasecast_server.displays.reconfiguration import reconfigure_display
from phasecast_server.errors import ConflictError
from phasecast_server.storage.repositories.calibrations import has_carrier, select_calibration_ids


async def update_alignment(
    displays: DisplayManager, name: str, changes: Mapping[str, Any], reset: bool = False
) -> Display:
    """Apply `changes` to the alignment, or with `reset` to the default one."""
    async with displays.lock_display(name) as display:
        display.require_unreserved()
        base = Alignment() if reset else display.alignment
        zernike_nm = {**base.zernike_nm, **changes.get("zernike_nm", {})}
        alignment = replace(base, **{**changes, "zernike_nm": zernike_nm})
        allowed_overlays = display.alignment.phase_corrections, Alignment().phase_corrections
        if (
            display.render_config.calibrations
            and alignment.phase_corrections not in allowed_overlays
        ):
            raise ConflictError(
                "Cannot change sign, carrier_x_mrad, carrier_y_mrad or zernike_nm: the display's "
                "active calibration replaces them. Deactivate it first."
            )
        config = await asyncio.to_thread(
            DisplayConfig.from_settings, display.render_config, alignment
        )
        save = partial(asyncio.to_thread, displays.repository.save_alignment, name, alignment)
        await reconfigure_display(display, config, save)
        return display


async def activate_calibrations(
    displays: DisplayManager,
    name: str,
    versions: Sequence[int],
    inactive_versions: Sequence[int] = (),
) -> None:
    """Activate calibration `versions`, one per wavelength, and deactivate `inactive_versions`."""
    async with displays.lock_display(name) as display:
        active_records = await asyncio.to_thread(displays.calibrations.list_active, name)
        active_records = [
            record for record in active_records if record.version not in inactive_versions
        ]
        for version in versions:
            record = await asyncio.to_thread(displays.calibrations.get_record, name, version)
            record.require_usable(display.render_config.bench)
            require_no_carrier(display)
            active_records = [
                existing
                for existing in active_records
                if existing.wavelength_nm != record.wavelength_nm
            ]
            active_records.append(record)
        render_config = replace(
            display.render_config,
            calibrations=select_calibration_ids(active_records, display.render_config.bench),
        )
        save = partial(asyncio.to_thread, displays.calibrations.set_active, name, active_records)
        await reconfigure_display(
            display, replace(display.config, render_config=render_config), save
        )


async def delete_calibration(displays: DisplayManager, name: str, version: int) -> None:
    """Delete a calibration. Raises ConflictError if it is active for the display's bench."""
    async with displays.lock_display(name) as display:
        record = await asyncio.to_thread(displays.calibrations.get_record, name, version)
        if record.active and record.is_for_bench(display.render_config.bench):
            raise ConflictError(f"The calibration {version} is active. Roll it back first.")
        await asyncio.to_thread(displays.calibrations.delete, record)


def require_no_carrier(display: Display) -> None:
    """Raise ConflictError if the display's alignment has a carrier."""
    if has_carrier(display.alignment):
        raise ConflictError(
            "A calibration cancels the undiffracted light, and takes no carrier. Set "
            "carrier_x_mrad and carrier_y_mrad to 0, and centre the iris and the camera on the "
            "undiffracted beam."
        )
