"""Training and evaluation of one DOE with its decoder network."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from phasecast.lenses import fabrication
from phasecast.lenses.decoder_network import (
    TILE_PX,
    apply_filters,
    convert_to_kernels,
    decode_in_blocks,
)
from phasecast.lenses.psf import Doe, PsfModel, Psfs
from phasecast.lenses.sensor import apply_blur, simulate_readout
from phasecast.lenses.stages import StageRunner
from phasecast.lenses.surfaces import Surface
from phasecast.lenses.tasks.base import SceneBatch, Task
from phasecast.lenses.training_images import Images, split_images
from phasecast.lenses.wiener import ScenePrior
from phasecast.runtime.device import Device
from phasecast.training import losses
from phasecast.training.task import LossFunction, TrainingTask
from phasecast.training.trainer import Trainer

_BATCH_SIZE = 4
_FABRICATION_SAMPLE_COUNT = 4
_JOINT_PROGRESS_RANGE = (
    0.3,
    0.7,
)  # the fractions of a run between which the DOE trains with the network
_TEST_PX = 256
_TEST_SCENE_COUNT = 16
_TEST_SEED = 2**33  # never used in training


@dataclass(frozen=True)
class EvaluationResult:
    """The metrics of one design on the test scenes, with the tensors that its plots need."""

    metrics: dict[str, Any]
    psfs: Psfs
    scenes: SceneBatch
    captures: Tensor
    prediction: Tensor


class LensTrainer:
    """Trains and evaluates each DOE with the same scenes, noise, network and step count."""

    def __init__(
        self, task: Task, images: Images, device: Device, seed: int, stages: StageRunner
    ) -> None:
        self.task = task
        self.camera = task.camera
        self.device = device
        self._seed = seed
        self._stages = stages
        self._training_images, self._test_images = split_images(images)
        self._psf_model = PsfModel(task.camera, device.torch)
        sample = self._sample_scenes(
            np.random.default_rng(seed), self._training_images, 48, TILE_PX, task.camera.depths
        )
        self.prior = ScenePrior(sample.intensity.clamp(max=1), task.camera)

    def compute_psfs(self, doe: Doe, nearness: np.ndarray | None = None) -> Psfs:
        """Return the PSFs of `doe` at `nearness`, by default at the camera's depth planes."""
        nearness = self.camera.plane_nearness if nearness is None else nearness
        return self._psf_model(doe, torch.from_numpy(nearness))

    def compute_merit(self, doe: Doe, nearness: np.ndarray | None = None) -> Tensor:
        """Return the task's closed-form merit of `doe`. Lower is better."""
        nearness = self.camera.plane_nearness if nearness is None else nearness
        return self._compute_psf_merit(self.compute_psfs(doe, nearness), nearness)

    def _compute_psf_merit(self, psfs: Psfs, nearness: np.ndarray) -> Tensor:
        transfer = psfs.compute_transfer(self.camera.psf_px + 1)
        return self.task.compute_merit(
            self.prior, transfer, torch.tensor(nearness).to(transfer.real)
        )

    @torch.no_grad()
    def select_best_surface(self, surfaces: Sequence[Surface]) -> Surface:
        """Return the surface with the lowest merit after etching."""

        def compute_etched_merit(surface: Surface) -> float:
            return float(
                self.compute_merit(fabrication.etch_doe(surface(), self.camera, self.camera.levels))
            )

        return min(
            (surface.to(self.device.torch) for surface in surfaces), key=compute_etched_merit
        )

    def optimise_surface(self, surface: Surface, steps: int) -> None:
        """Optimise the surface alone, on the closed-form merit."""

        def compute_loss(rng: np.random.Generator, _: float) -> tuple[Tensor, Tensor]:
            loss = self.compute_merit(
                fabrication.fabricate_doe(surface(), self.camera, rng),
                self.task.sample_nearness(rng),
            )
            return loss, -10 / np.log(10) * loss.detach()

        self._run_stage(surface, compute_loss, steps, 2e-2)

    def train_decoder(self, surface: Surface, network: nn.Module, steps: int) -> Tensor:
        """Train `network`, jointly with `surface` in the middle of the run. Return the kernels.

        A DOE trained from the start would discard what the network cannot decode yet.
        """
        is_trainable = any(parameter.requires_grad for parameter in surface.parameters())
        optics_cache: list[
            Tensor
        ] = []  # the transfer functions and filters while the DOE is frozen

        def is_joint(progress: float) -> bool:
            return is_trainable and _JOINT_PROGRESS_RANGE[0] <= progress < _JOINT_PROGRESS_RANGE[1]

        def compute_loss(rng: np.random.Generator, progress: float) -> tuple[Tensor, Tensor]:
            if is_joint(progress):
                optics_cache.clear()
                doe = fabrication.fabricate_doe(surface(), self.camera, rng)
                nearness = self.task.sample_nearness(rng)
                psfs = self.compute_psfs(doe, nearness)
                transfer = psfs.compute_transfer(TILE_PX)
                filters = self.task.compute_filters(self.prior, transfer)
                loss, score_db = self._compute_decoder_loss(rng, network, transfer, filters)
                # A small batch estimates the worst depth poorly, so the merit still constrains it.
                if self.task.shaping_steps:
                    loss = (loss + 2 * self._compute_psf_merit(psfs, nearness)) / 3
                return loss, score_db
            transfers, filters = get_frozen_optics(rng)
            return self._compute_decoder_loss(
                rng, network, transfers[rng.integers(_FABRICATION_SAMPLE_COUNT)], filters
            )

        @torch.no_grad()
        def get_frozen_optics(rng: np.random.Generator) -> list[Tensor]:
            if not optics_cache:
                samples = [
                    fabrication.fabricate_doe(surface(), self.camera, rng)
                    for _ in range(_FABRICATION_SAMPLE_COUNT)
                ]
                optics_cache.extend(
                    self._compute_transfers_and_filters([*map(self.compute_psfs, samples)])
                )
            return optics_cache

        def restore_frozen_optics(step_count: int) -> None:
            """Resample the DOEs that the first step after the joint phase sampled."""
            joint_steps = (step for step in range(step_count) if is_joint(step / steps))
            if (first_step := max(joint_steps, default=-1) + 1) < step_count:
                # Trainer seeds that step in the same way.
                get_frozen_optics(np.random.default_rng([self._seed, first_step]))

        modules = nn.ModuleList([network, surface] if is_trainable else [network])
        self._run_stage(
            modules, compute_loss, steps, self.task.learning_rate, restore_frozen_optics
        )
        return convert_to_kernels(get_frozen_optics(np.random.default_rng(self._seed))[1])

    def tune_decoder(self, psfs: Psfs, network: nn.Module, steps: int) -> Tensor:
        """Fine-tune `network` alone for measured `psfs`. Return the kernels."""
        (transfer,), filters = self._compute_transfers_and_filters([psfs])
        self._run_stage(
            network,
            lambda rng, _: self._compute_decoder_loss(rng, network, transfer, filters),
            steps,
            self.task.learning_rate / 2,
        )
        return convert_to_kernels(filters)

    def compute_kernels(self, psfs: Psfs) -> Tensor:
        """Return the filter kernels that are optimal for `psfs`."""
        return convert_to_kernels(self._compute_transfers_and_filters([psfs])[1])

    def _compute_transfers_and_filters(self, samples: Sequence[Psfs]) -> tuple[Tensor, Tensor]:
        transfers = torch.stack([psfs.compute_transfer(TILE_PX) for psfs in samples])
        return transfers, self.task.compute_filters(self.prior, transfers.mean(0))

    def _compute_decoder_loss(
        self, rng: np.random.Generator, network: nn.Module, transfer: Tensor, filters: Tensor
    ) -> tuple[Tensor, Tensor]:
        scenes = self._sample_scenes(
            rng, self._training_images, _BATCH_SIZE, TILE_PX, len(transfer)
        )
        planes = apply_filters(self._simulate_captures(scenes, transfer, rng), filters)
        with self.device.autocast():
            prediction = network(planes)
        score_db = losses.compute_psnr(prediction.clamp(0, 1), scenes.target.clamp(max=1))
        return self.task.compute_loss(prediction, scenes.target), score_db

    @torch.no_grad()
    def evaluate_decoder(self, psfs: Psfs, kernels: Tensor, network: nn.Module) -> EvaluationResult:
        """Evaluate on held-out images, excluding the margins that light from outside reaches."""
        rng = np.random.default_rng(_TEST_SEED)
        depth_count = len(psfs.patches)
        scenes = self._sample_scenes(
            rng, self._test_images, _TEST_SCENE_COUNT, _TEST_PX, depth_count
        )
        if (
            scenes.depth_indices.ndim == 1 and depth_count > 1
        ):  # Use the same four scenes at every depth.
            scenes = SceneBatch(
                scenes.intensity[:4].repeat(depth_count, 1, 1, 1),
                torch.arange(depth_count, device=self.device.torch).repeat_interleave(4),
                scenes.target[:4].repeat(depth_count, 1, 1, 1),
            )
        transfer = psfs.compute_transfer(_TEST_PX)
        margin = TILE_PX // 4
        captures = self._simulate_captures(scenes, transfer, rng)
        with self.device.autocast():
            prediction = torch.cat(
                [decode_in_blocks(batch, kernels, network.eval()) for batch in captures.split(4)]
            )
        interior = ..., slice(margin, -margin), slice(margin, -margin)
        scenes = scenes._replace(target=scenes.target[interior])
        metrics = self.task.compute_metrics(prediction[interior], scenes)
        return EvaluationResult(metrics, psfs, scenes, captures[interior], prediction[interior])

    def _sample_scenes(
        self, rng: np.random.Generator, images: Images, count: int, side: int, depth_count: int
    ) -> SceneBatch:
        scenes = self.task.sample_scenes(rng, images, count, side, depth_count)
        return SceneBatch(*(tensor.to(self.device.torch) for tensor in scenes))

    def _simulate_captures(
        self, scenes: SceneBatch, transfer: Tensor, rng: np.random.Generator
    ) -> Tensor:
        intensity = apply_blur(
            scenes.intensity, scenes.depth_indices, transfer, self.prior.spectral_response
        )
        return simulate_readout(intensity, self.camera, rng)

    def _run_stage(
        self,
        module: nn.Module,
        compute_loss: LossFunction,
        steps: int,
        learning_rate: float,
        on_resume: Callable[[int], None] | None = None,
    ) -> None:
        task = TrainingTask(module, compute_loss, learning_rate)
        trainer = Trainer(task, self.device.torch, steps, self._seed, self._stages.metadata)
        self._stages.complete_run(trainer, on_resume)
