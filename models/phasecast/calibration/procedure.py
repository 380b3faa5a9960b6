"""A complete calibration, from directories of frames and captures to the result."""

import math
from collections.abc import Callable
from pathlib import Path

import numpy as np

from phasecast.calibration import patterns
from phasecast.calibration.captures import Captures, find_files
from phasecast.calibration.evaluation import evaluate_fit
from phasecast.calibration.fitter import STEPS, CalibrationFitter
from phasecast.calibration.observations import Observations
from phasecast.errors import CalibrationError
from phasecast.hologram import Hologram
from phasecast.io.files import write_atomically
from phasecast.optics.bench import Bench
from phasecast.optics.calibrated.calibration import Calibration
from phasecast.optics.calibrated.phase_sign import check_sign, is_sign_measurable
from phasecast.runtime.device import Device
from phasecast.runtime.process_tuning import configure_malloc

CHECKPOINT_EVERY = 100


def calibrate(
    bench: Bench,
    frames: str | Path | None,
    captures: str | Path,
    *,
    wavelength_nm: float | None = None,
    sign: int | None = None,
    device: str = "auto",
    report: Callable[[int, float], None] | None = None,
    checkpoints: Path | None = None,
) -> Calibration:
    """Fit a model of `bench` to the captures of the frames that `write_patterns` wrote.

    All wavelengths are fitted unless `wavelength_nm` selects one. If `frames` is None, they are
    regenerated. `report` receives each step's number (1200 steps per wavelength) and its score in
    dB. An interrupted fit resumes from the directory `checkpoints`.
    `sign` is 1 or -1, as in Alignment. It is required for a bench with a depth range whose distance
    is too short for the captures to show it.
    """
    compute_device = Device.from_name(device)
    colours = patterns.select_colour_benches(bench, wavelength_nm)
    check_sign(bench, sign)
    names_by_colour = [
        patterns.list_frame_names(bench, colour.wavelengths_nm[0]) for colour in colours
    ]
    # Check every colour's captures before the first fit, which takes minutes.
    captures_by_colour = [Captures(Path(captures), names) for names in names_by_colour]
    configure_malloc()
    fits = []
    for index, colour in enumerate(colours):
        names = names_by_colour[index]
        levels = _load_frames(bench, colour, frames, names)
        observations = Observations(colour, levels, captures_by_colour[index], compute_device.torch)
        fitter = CalibrationFitter(observations, sign=sign or 1)
        checkpoint_file = checkpoints and checkpoints / f"{names[0]}.checkpoint"
        if checkpoint_file and checkpoint_file.exists():
            fitter.resume(checkpoint_file)
        for error in fitter:
            if checkpoint_file and fitter.completed_steps % CHECKPOINT_EVERY == 0:
                write_atomically(checkpoint_file, fitter.serialise_checkpoint())
            if report:
                report(index * STEPS + fitter.completed_steps, -10 * math.log10(error))
        is_sign_assumed = sign is None and not is_sign_measurable(colour)
        fits.append(evaluate_fit(observations, fitter.parameters, is_sign_assumed))
    return Calibration(tuple(fits))


def _load_frames(
    bench: Bench, colour: Bench, directory: str | Path | None, names: list[str]
) -> np.ndarray:
    if directory is None:
        return np.stack(
            [
                patterns.make_hologram(colour, index).levels[0]
                for index in range(patterns.FRAME_COUNT)
            ]
        )
    files = find_files(Path(directory), names)
    if missing := [name for name in names if name not in files]:
        raise CalibrationError(
            f"{directory} has no {missing[0]}.png. Pass the directory that `calibrate patterns` "
            "wrote for this bench, and then the directory of captures."
        )
    channel = bench.wavelengths_nm.index(colour.wavelengths_nm[0])
    return np.stack([Hologram.load(files[name], bench).subframes[0, channel] for name in names])
