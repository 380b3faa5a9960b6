"""A complete training run, from data directories to a weights file."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from phasecast.datasets.directories import read_images, read_pairs
from phasecast.errors import PhasecastError
from phasecast.ghost.masks.generation import make_mask
from phasecast.ghost.masks.validation import validate_mask
from phasecast.io.files import require_writable, write_atomically
from phasecast.networks.loading import load_trained_network
from phasecast.networks.model_card import ModelCard
from phasecast.networks.registry import NetworkSpec
from phasecast.networks.weight_files import load_weights, read_weights_metadata
from phasecast.optics.bench import Bench
from phasecast.runtime.device import Device
from phasecast.runtime.process_tuning import configure_malloc, limit_onednn_cache
from phasecast.training.recipes.registry import find_recipe
from phasecast.training.task import TrainingConfig
from phasecast.training.trainer import Trainer

type File = str | Path


class Training:
    """A training run. The constructor validates the options and reads the data; `run` trains.

    docs/guides/training.md describes the options. An `output` that ends in .onnx is exported.
    """

    def __init__(
        self,
        name: str,
        output: File,
        bench: Bench | None = None,
        *,
        pictures: File | None = None,
        scenes: File | None = None,
        polish: File | None = None,
        mask: np.ndarray | None = None,
        learn_mask: bool = False,
        size: str | None = None,
        steps: int | None = None,
        seed: int = 0,
        perceptual: bool = False,
        resume: bool = False,
        device: str = "auto",
    ) -> None:
        recipe = find_recipe(name)
        spec = recipe.network_spec
        self.output = require_writable(Path(output))
        self.checkpoint = Path(f"{output}.checkpoint")
        if self.checkpoint.exists() and not resume:
            raise PhasecastError(
                f"{self.checkpoint} holds an unfinished run. Resume it with --resume, or delete it."
            )
        if scenes and not recipe.takes_scenes:
            raise PhasecastError(f"{spec.name} trains on flat images, and takes no scenes.")
        mask = resolve_mask(spec, mask, learn_mask, bench, polish)
        self.config = TrainingConfig(
            Device.from_name(device),
            bench,
            read_images(Path(pictures)) if pictures else (),
            read_pairs(Path(scenes)) if scenes else (),
            bool(polish),
            perceptual and recipe.supports_perceptual_loss,
            learn_mask,
        )
        initial_metadata = read_weights_metadata(Path(polish)) if polish else {}
        size = (size or initial_metadata.get("size", "shipped")).strip().lower()
        configure_malloc()
        limit_onednn_cache()
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            network = recipe.build_network(size, mask)
            if polish:
                load_weights(network, spec.name, Path(polish))
            task = recipe.build_task(network, self.config)
        metadata = {"preset": spec.name, "size": size, **self.config.to_metadata()}
        self._trainer = Trainer(
            task, self.config.device.torch, steps or recipe.default_steps, seed, metadata
        )
        if resume:
            self._trainer.resume(self.checkpoint)
        self.steps = self._trainer.steps
        self.first_step = self._trainer.completed_steps

    @property
    def loss(self) -> float:
        """The loss of the last step."""
        return self._trainer.loss

    def run(
        self, report: Callable[[int, float], None] | None = None, checkpoint_every: int = 200
    ) -> None:
        """Train and write the output. `report` receives each step's number and score in dB."""
        for score_db in self._trainer:
            if (
                self._trainer.completed_steps % checkpoint_every == 0
                or self._trainer.completed_steps == self.steps
            ):
                write_atomically(self.checkpoint, self._trainer.serialise_checkpoint())
            if report:
                report(self._trainer.completed_steps, score_db)
        if self.output.suffix.lower() == ".onnx":
            from phasecast.onnx_models.export import serialise_network

            write_atomically(self.output, serialise_network(*self._trainer.finalise_network()))
        else:
            write_atomically(self.output, self._trainer.serialise_weights())
        self.checkpoint.unlink()


def resolve_mask(
    spec: NetworkSpec,
    mask: np.ndarray | None,
    learn_mask: bool,
    bench: Bench | None,
    initial_weights: File | None,
) -> np.ndarray | None:
    """Validate the mask options, and return the initial mask, or None for a hologram network."""
    if not spec.default_mask_kind:
        if mask is not None or learn_mask:
            raise PhasecastError(f"{spec.name} computes holograms, and takes no mask.")
        return None
    if bench:
        raise PhasecastError(f"{spec.name} decodes a ghost signal, and takes no bench.")
    if mask is not None:
        mask = validate_mask(mask)
        if mask.ndim != 2:
            raise PhasecastError(f"{spec.name} takes a sliding mask, not a pattern set.")
    if initial_weights:
        initial_card = load_trained_network(Path(initial_weights))[1]
        if initial_card.mask:
            if mask is not None and not initial_card.has_same_mask(mask):
                raise PhasecastError("The initial weights are for another mask. Omit the mask.")
            return initial_card.get_mask_array()
    if mask is None:
        mask = make_mask(spec.default_mask_kind)
    return ModelCard.from_mask(mask).get_mask_array()
