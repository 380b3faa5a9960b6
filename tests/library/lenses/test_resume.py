"""An interrupted design resumes from its checkpoints."""

import pytest
import torch

from phasecast import LensDesign, LensTuning, PhasecastError
from phasecast.lenses import stages
from phasecast.lenses.exports import FILES
from support.lenses import CAMERA, design_small_lens

pytestmark = pytest.mark.large


def run_with_interruptions(create_run, checkpoint_directory, interrupted_steps):
    """Return the lens, and the number of every step that was taken."""
    steps = []

    def record_step(step, loss, score_db):
        steps.append(step)
        if step in interrupted_steps:
            raise InterruptedError

    for _ in interrupted_steps:
        with pytest.raises(InterruptedError):
            create_run().run(record_step, checkpoint_directory)
    return create_run().run(record_step, checkpoint_directory), steps


def assert_same_lens(lens, expected):
    assert lens.report == expected.report
    assert torch.equal(lens.plate.height_um, expected.plate.height_um)
    assert torch.equal(lens.kernels, expected.kernels)


def test_resumed_design_repeats_no_step_and_matches_uninterrupted_design(tmp_path, monkeypatch):
    monkeypatch.setattr(stages, "CHECKPOINT_EVERY", 2)

    def create_design():
        return LensDesign("edof", CAMERA | {"depths": 3}, steps=12)

    # In a baseline, in the shaping, and in and after the joint training.
    lens, steps = run_with_interruptions(create_design, tmp_path, (14, 40, 54, 58))
    assert steps == list(range(1, 61))
    assert_same_lens(lens, design_small_lens())
    with pytest.raises(PhasecastError, match="run with camera"):
        LensDesign("edof", CAMERA, steps=12).run(None, tmp_path)


def test_resumed_tuning_matches_uninterrupted_tuning(tmp_path, monkeypatch):
    monkeypatch.setattr(stages, "CHECKPOINT_EVERY", 2)

    def create_tuning():
        return LensTuning(design_small_lens(), FILES["psf.npy"](design_small_lens()), steps=4)

    lens, steps = run_with_interruptions(create_tuning, tmp_path, (2,))
    assert steps == [1, 2, 3, 4]
    assert_same_lens(lens, create_tuning().run())
