"""The sign of the panel's phase is measured, stated or irrelevant; it is never guessed."""

from dataclasses import replace

import pytest

from phasecast import Calibration, PhasecastError, VirtualBench, calibrate
from phasecast.calibration.fitter import CalibrationFitter
from support.calibration import save_calibration_captures
from support.sample_data import GREY_BENCH

IN_PANEL_PLANE = replace(GREY_BENCH, distance_mm=0, iris=0.7)
WITH_DEPTH = replace(IN_PANEL_PLANE, depth_range_mm=6)


@pytest.fixture
def fit_inverted_panel(tmp_path, monkeypatch):
    """Return a function that calibrates a panel with inverted phase, skipping the descent."""
    monkeypatch.setattr(CalibrationFitter, "__iter__", lambda _: iter(()))

    def calibrate_bench(bench, **options):
        virtual_bench = VirtualBench(bench, 1)
        virtual_bench.imperfections = replace(
            virtual_bench.imperfections, response=-virtual_bench.imperfections.response
        )
        captures = save_calibration_captures(virtual_bench, tmp_path / "captures")
        (fitted,) = calibrate(bench, None, captures, **options).fits
        accepted = replace(fitted, report=replace(fitted.report, held_out_error=0))
        return Calibration.load(Calibration((accepted,)).to_bytes())

    return calibrate_bench


@pytest.mark.parametrize(("sign", "message"), [(None, r"1\.99 mm or more.*--sign"), (0, "not 0")])
def test_depth_range_in_the_panels_plane_requires_a_sign(tmp_path, sign, message):
    with pytest.raises(PhasecastError, match=message):
        calibrate(WITH_DEPTH, None, tmp_path, sign=sign)


@pytest.mark.parametrize(("distance_mm", "sign"), [(0, -1), (2, None)], ids=["stated", "measured"])
@pytest.mark.large
def test_stated_or_measured_sign_supports_a_depth_range(fit_inverted_panel, distance_mm, sign):
    calibration = fit_inverted_panel(replace(WITH_DEPTH, distance_mm=distance_mm), sign=sign)
    assert calibration.select_fits(WITH_DEPTH)[0].report.phase_range_pi < 0


@pytest.mark.large
def test_assumed_sign_supports_only_flat_images_in_the_panel_plane(fit_inverted_panel):
    calibration = fit_inverted_panel(IN_PANEL_PLANE)
    assert calibration.select_fits(IN_PANEL_PLANE)[0].report.sign_assumed
    for bench in (WITH_DEPTH, GREY_BENCH):
        with pytest.raises(PhasecastError, match="swaps near and far"):
            calibration.select_fits(bench)
