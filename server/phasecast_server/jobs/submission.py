"""Validating and submitting `train` and `calibrate` jobs.

Input that can be checked here is rejected at once. The rest is resolved into the job's options.
"""

import tempfile
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from phasecast.calibration import patterns
from phasecast.calibration.captures import Captures, match_names
from phasecast.errors import BenchError, CalibrationError
from phasecast.io.files import write_atomically
from phasecast.networks.registry import NetworkSpec, find_network_spec, resolve_pretrained_name
from phasecast.networks.weight_files import get_pretrained_path, load_weights, read_weights_metadata
from phasecast.optics.bench import Bench
from phasecast.optics.calibrated.phase_sign import check_sign
from phasecast.runtime.device import Device
from phasecast.training.recipes.registry import find_recipe
from phasecast.training.run import resolve_mask
from phasecast.training.task import TrainingConfig
from phasecast_client.api.connection import NAME_PATTERN
from phasecast_client.api.ghost import encode_mask_rows
from phasecast_server.displays.capture import get_camera_driver
from phasecast_server.displays.display import Display
from phasecast_server.displays.updates import require_no_carrier
from phasecast_server.ghost_service import GhostService, MaskSpec
from phasecast_server.jobs.handlers.train import START_WEIGHTS_FILE
from phasecast_server.jobs.options import CalibrateOptions, TrainOptions
from phasecast_server.storage.archives import UploadedFile
from phasecast_server.storage.repositories.calibrations import CalibrationRepository
from phasecast_server.storage.repositories.datasets import DatasetRepository
from phasecast_server.storage.repositories.jobs import Job, JobRepository
from phasecast_server.storage.repositories.models import ModelRepository


class TrainRequest(BaseModel):
    """A request to train or fine-tune a network."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    kind: Literal["train"]
    network: str = Field(examples=["holo-encoder"])
    name: str | None = Field(
        None, pattern=f"^{NAME_PATTERN}$", description="The model's name. Default: the network's."
    )
    dataset: str | None = None
    display: str | None = Field(
        None, description="Train for this display's bench. Excludes `bench`."
    )
    bench: dict[str, Any] | None = Field(
        None, description="Train for this bench. Excludes `display`."
    )
    start_from: str | None = Field(None, description="Weights to fine-tune: shipped or model:NAME.")
    mask: MaskSpec | None = Field(None, description="The mask of a ghost-imaging decoder.")
    learn_mask: bool = False
    size: Literal["shipped", "large"] | None = None
    steps: int | None = Field(None, ge=1, le=10**7)
    seed: int = Field(0, ge=0, le=2**32)
    perceptual: bool = Field(
        False, description="Use holo-encoder's perceptual loss, which downloads a model."
    )
    checkpoint_every: int = Field(50, ge=1, le=10**7)

    def submit_job(
        self,
        jobs: JobRepository,
        display: Display | None,
        datasets: DatasetRepository,
        models: ModelRepository,
        ghost_service: GhostService,
    ) -> Job:
        """Validate the request, and add its job with a copy of any initial weights."""
        network_spec = find_network_spec(self.network)
        if self.display and self.bench is not None:
            raise BenchError("Give either bench or display, not both.")
        bench = None if self.bench is None else Bench.parse(self.bench)
        if display:
            bench = display.focused_config.bench
        if self.dataset:
            datasets.get(self.dataset)
        mask = ghost_service.resolve_mask(self.mask) if self.mask else None
        start_weights = None
        if self.start_from == "shipped":
            mask_suffix = "" if mask is None else f"-{mask.shape[1] - len(mask) + 1}"
            start_weights = get_pretrained_path(
                resolve_pretrained_name(network_spec.name + mask_suffix)
            ).read_bytes()
        elif self.start_from:
            start_weights = models.read_weights(self.start_from, network_spec.name)
        self._check_recipe(network_spec, bench, mask, start_weights)
        options = TrainOptions(
            network=network_spec.name,
            name=self.name or network_spec.name,
            dataset=self.dataset,
            display=self.display,
            bench=bench.to_dict() if bench else None,
            start_from=self.start_from,
            mask=None if mask is None else encode_mask_rows(mask),
            learn_mask=self.learn_mask,
            size=self.size,
            steps=self.steps,
            seed=self.seed,
            perceptual=self.perceptual,
            checkpoint_every=self.checkpoint_every,
        )
        return jobs.add(
            "train",
            options.to_dict(),
            files=[(START_WEIGHTS_FILE, start_weights)] if start_weights else [],
        )

    def _check_recipe(
        self,
        network_spec: NetworkSpec,
        bench: Bench | None,
        mask: np.ndarray | None,
        start_weights: bytes | None,
    ) -> None:
        """Build the network and its recipe, which reject an unsupported bench, size or mask."""
        with tempfile.TemporaryDirectory() as scratch_directory:
            start_file = Path(scratch_directory, START_WEIGHTS_FILE) if start_weights else None
            if start_weights and start_file:
                write_atomically(start_file, start_weights)
            mask = resolve_mask(network_spec, mask, self.learn_mask, bench, start_file)
            start_metadata = read_weights_metadata(start_file) if start_file else {}
            network = find_recipe(network_spec.name).build_network(
                self.size or start_metadata.get("size", "shipped"), mask
            )
            if start_file:
                load_weights(network, network_spec.name, start_file)
        training_config = TrainingConfig(
            Device.from_name("cpu"),
            bench,
            is_fine_tuning=bool(start_weights),
            learn_mask=self.learn_mask,
        )
        find_recipe(network_spec.name).build_task(network, training_config)


class CalibrateRequest(BaseModel):
    """A request to calibrate a display at one wavelength."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    kind: Literal["calibrate"]
    display: str
    wavelength_nm: float | None = Field(
        None, description="The wavelength of the active laser, if the bench has three."
    )
    sign: int | None = Field(
        None, description="The phase sign, 1 or -1, if the distance is too short to fit it."
    )

    def submit_job(
        self,
        jobs: JobRepository,
        display: Display,
        calibrations: CalibrationRepository,
        captures: Sequence[UploadedFile] | None = None,
    ) -> Job:
        """Validate the request, and add its job. Without `captures`, a driver's camera is used."""
        bench = display.focused_config.bench
        colour_bench, *extra_benches = patterns.select_colour_benches(bench, self.wavelength_nm)
        if extra_benches:
            raise CalibrationError(
                "The display has three colours. Turn on one laser, and give its wavelength_nm."
            )
        require_no_carrier(display)
        # An alignment's sign of 1 is the default, so it does not count as specified.
        sign = -1 if self.sign is None and display.alignment.sign == -1 else self.sign
        check_sign(bench, sign)
        calibrations.require_capacity(display.name)
        options = CalibrateOptions(
            display=display.name,
            wavelength_nm=colour_bench.wavelengths_nm[0],
            bench=bench.to_dict(),
            sign=sign,
            live=captures is None,
        )
        if captures is None:
            get_camera_driver(display)
            display.require_unreserved()
            return jobs.add("calibrate", options.to_dict(), "capturing")
        pattern_names = patterns.list_frame_names(bench, colour_bench.wavelengths_nm[0])
        captures_by_path = {PurePosixPath(file.name): file for file in captures}
        with tempfile.TemporaryDirectory() as scratch_directory:
            for name, path in match_names(captures_by_path, pattern_names).items():
                write_atomically(
                    Path(scratch_directory, f"{name}{path.suffix.lower()}"),
                    captures_by_path[path].read(),
                )
            Captures(Path(scratch_directory), pattern_names)
            files = ((file.name, file.read_bytes()) for file in Path(scratch_directory).iterdir())
            return jobs.add("calibrate", options.to_dict(), files=files)
