"""Typed job options serialise to exactly the stored keys and values."""

import json
import shutil
from pathlib import Path

import pytest
from pydantic import ValidationError

from phasecast_server.jobs.options import CalibrateOptions, LensOptions, RenderOptions, TrainOptions
from phasecast_server.storage.backup import restore_backup
from phasecast_server.storage.repositories.jobs import JobRepository
from phasecast_server.storage.store import Store
from support.sample_data import GREY_BENCH

RELEASE_PATHS = sorted(Path(__file__).parents[2].glob("stored/[0-9]*"))
OPTION_MODELS = {"train": TrainOptions, "render": RenderOptions}
CALIBRATE = {
    "display": "lab",
    "wavelength_nm": 520.0,
    "bench": GREY_BENCH.to_dict(),
    "sign": None,
    "live": True,
}
LENS = {"name": "mine", "dataset": None, "steps": None, "seed": 0, "task": "edof"}


@pytest.mark.parametrize("release_path", RELEASE_PATHS, ids=lambda path: path.name)
def test_options_of_earlier_releases_round_trip(release_path, tmp_path):
    if release_path.is_dir():
        store = Store(shutil.copytree(release_path, tmp_path / "data"))
    else:
        store = Store(tmp_path)
        restore_backup(store, release_path)
    jobs = JobRepository(store).list_jobs()
    assert jobs
    for job in jobs:
        options = OPTION_MODELS[job.kind].from_job(job)
        assert json.dumps(options.to_dict()) == json.dumps(job.options)


@pytest.mark.parametrize(
    ("model", "stored"),
    [
        (CalibrateOptions, CALIBRATE),
        (LensOptions, LENS | {"camera": {"lens": "none"}, "surface": "free-form"}),
        (LensOptions, LENS | {"start_from": "edof"}),
    ],
)
def test_calibrate_and_lens_options_round_trip(model, stored):
    assert json.dumps(model.model_validate(stored).to_dict()) == json.dumps(stored)


def test_options_ignore_unknown_keys_and_are_frozen():
    options = CalibrateOptions.model_validate(CALIBRATE | {"later_key": 1})
    assert options.to_dict() == CALIBRATE
    with pytest.raises(ValidationError, match="frozen"):
        options.display = "other"
