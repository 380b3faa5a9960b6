"""Routes for a display's stored calibrations."""

import asyncio
from dataclasses import replace
from typing import Annotated

from fastapi import APIRouter, File, Query, Response, UploadFile

from phasecast.errors import CalibrationError
from phasecast.optics.calibrated.calibration import Calibration
from phasecast_server.api.dependencies import (
    DisplayDep,
    DisplayManagerDep,
    EngineDep,
    make_attachment_response,
    restrict_form_fields,
)
from phasecast_server.displays import updates
from phasecast_server.displays.display import Display
from phasecast_server.displays.manager import DisplayManager
from phasecast_server.storage.repositories.calibrations import CalibrationRecord

router = APIRouter(prefix="/displays/{name}/calibrations", tags=["calibration"])


async def _list_records(displays: DisplayManager, name: str) -> list[CalibrationRecord]:
    """List the versions. One that was activated for another panel or wavelength is inactive."""
    display = await displays.get(name)
    records = await asyncio.to_thread(displays.calibrations.list_records, name)
    bench = display.render_config.bench
    return [
        replace(record, active=record.active and record.is_for_bench(bench)) for record in records
    ]


def _load_calibration(displays: DisplayManager, display: Display, version: int) -> Calibration:
    record = displays.calibrations.get_record(display.name, version)
    calibration = displays.calibrations.load([record.id])
    assert calibration
    return calibration


@router.get("")
async def list_calibrations(name: str, displays: DisplayManagerDep) -> list[CalibrationRecord]:
    """List the calibrations, oldest first.

    The display renders through them once each of its colours has an active calibration.
    """
    return await _list_records(displays, name)


@router.post("", status_code=201, dependencies=[restrict_form_fields("calibration")])
async def upload_calibration(
    name: str,
    calibration: Annotated[UploadFile, File(description="Written by `phasecast calibrate fit`.")],
    displays: DisplayManagerDep,
    engine: EngineDep,
) -> list[CalibrationRecord]:
    """Store each wavelength of a calibration file as a version, and activate it."""
    display = await displays.get(name)
    updates.require_no_carrier(display)

    def store_fits() -> list[int]:
        loaded = Calibration.load(calibration.file.read())
        fitted_wavelengths_nm = {fit.report.wavelength_nm for fit in loaded.fits}
        colours = display.render_config.bench.split_by_colour()
        matching = [
            colour for colour in colours if colour.wavelengths_nm[0] in fitted_wavelengths_nm
        ]
        fits = dict.fromkeys(loaded.select_fits(colour)[0] for colour in matching or colours)
        displays.calibrations.require_capacity(name, len(fits))
        return [displays.calibrations.add(name, fit) for fit in fits]

    await updates.activate_calibrations(displays, name, await engine.run_in_background(store_fits))
    return await _list_records(displays, name)


@router.post("/rollback", name="roll_back")
async def roll_back_calibration(
    name: str,
    displays: DisplayManagerDep,
    wavelength_nm: Annotated[
        float | None, Query(description="Default: that of the newest active calibration.")
    ] = None,
) -> list[CalibrationRecord]:
    """Replace the active calibration with the previous accepted one, or with none."""
    records = await _list_records(displays, name)
    active_records = [
        record
        for record in records
        if record.active and wavelength_nm in (None, record.wavelength_nm)
    ]
    if not active_records:
        raise CalibrationError("There is no active calibration to roll back.")
    current = active_records[-1]
    earlier_versions = [
        record.version
        for record in records
        if record.accepted
        and record.version < current.version
        and record.is_for_bench(current.bench)
    ]
    await updates.activate_calibrations(
        displays, name, earlier_versions[-1:], inactive_versions=[current.version]
    )
    return await _list_records(displays, name)


@router.delete("/active", name="deactivate")
async def deactivate_calibrations(
    name: str, displays: DisplayManagerDep
) -> list[CalibrationRecord]:
    """Deactivate every calibration, and render for the ideal bench. No version is deleted."""
    versions = [record.version for record in await _list_records(displays, name)]
    await updates.activate_calibrations(displays, name, [], inactive_versions=versions)
    return await _list_records(displays, name)


@router.post("/{version}/activate", name="activate")
async def activate_calibration(
    name: str, version: int, displays: DisplayManagerDep
) -> list[CalibrationRecord]:
    """Activate a version, replacing its wavelength's active one, and render the frame again."""
    await updates.activate_calibrations(displays, name, [version])
    return await _list_records(displays, name)


@router.get("/{version}", response_class=Response)
def download_calibration(
    display: DisplayDep, version: int, displays: DisplayManagerDep
) -> Response:
    """Download a version, as the file that `phasecast render --calibration` accepts."""
    calibration = _load_calibration(displays, display, version)
    return make_attachment_response(calibration.to_bytes(), f"{display.name}-{version}.calibration")


@router.get(
    "/{version}/report",
    name="get_report",
    response_class=Response,
    responses={200: {"content": {"image/png": {}}}},
)
def get_calibration_report(
    display: DisplayDep, version: int, displays: DisplayManagerDep
) -> Response:
    """Return plots of the fitted parameters, as a PNG."""
    calibration = _load_calibration(displays, display, version)
    return Response(calibration.fits[0].contact_sheet, media_type="image/png")


@router.delete("/{version}", status_code=204)
async def delete_calibration(name: str, version: int, displays: DisplayManagerDep) -> None:
    """Delete one version."""
    await updates.delete_calibration(displays, name, version)
