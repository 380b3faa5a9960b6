"""Benches with a PLM's levels or an eyepiece, and reference optics for their holograms."""

from dataclasses import replace

import numpy as np

from phasecast import Bench
from phasecast_client.panels.presets import find_panel
from support import reference_optics
from support.calibration import measure_observed_psnr_db

PLM_TURNS = tuple(15 / 16 * height for height in find_panel("plm-67").plm.heights)
PLM_LEVELS = {round(256 * turn) for turn in PLM_TURNS}
IDEAL_BENCH = Bench(112, 80, 10.8, (520.0,), 6.0, 80, 48, iris=0.7)
PLM_BENCH = replace(IDEAL_BENCH, phase_levels_turns=PLM_TURNS, subframe_count=8)
EYE_BENCH = replace(IDEAL_BENCH, eyepiece_focal_length_mm=50.0)
EYE_SCALE_MM = 520e-6 * 50 / 10.8e-3  # the pupil position of one cycle per pixel


def make_smooth_image(bench):
    """Return a grey image with no symmetry, and no detail that the iris would remove."""
    rows, columns = np.indices(bench.roi_shape)
    return (150 + 80 * np.sin(columns**1.3 / 14 + rows / 9) * np.cos(rows / 6)).astype(np.uint8)


def to_shown_turns(hologram):
    """Return the phase in turns that the panel shows, (subframes, colours, height, width)."""
    turns = hologram.subframes / 2**hologram.bench.bits
    if not hologram.bench.phase_levels_turns:
        return turns
    panel_turns = np.array(hologram.bench.phase_levels_turns)
    return panel_turns[abs((turns[..., None] - panel_turns + 0.5) % 1 - 0.5).argmin(-1)]


def compute_mean_intensity(bench, turns):
    """Return the intensity of one colour's subframes `turns`, (roi height, roi width)."""
    return np.mean(
        [reference_optics.compute_intensity(bench, x * 2**bench.bits)[0] for x in turns], 0
    )


def score_subframes_db(hologram, image):
    """Return the PSNR of a grey `image` on the reference optics."""
    intensity = compute_mean_intensity(hologram.bench, to_shown_turns(hologram))
    return measure_observed_psnr_db(intensity, image)
