"""The training loop that all networks use."""

import json
import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import nn

from phasecast.networks.loading import update_card_mask
from phasecast.networks.model_card import ModelCard
from phasecast.networks.weight_files import serialise_weights
from phasecast.training import checkpoints
from phasecast.training.optimiser import Optimiser
from phasecast.training.task import TrainingTask


class Trainer:
    """Trains a task's network in place.

    A step's random numbers depend only on the seed and the step's index, so a resumed run ends
    with the same weights. `metadata` identifies the network and its data, and is saved with them.
    """

    def __init__(
        self,
        task: TrainingTask,
        device: torch.device,
        steps: int,
        seed: int,
        metadata: dict[str, str] | None = None,
    ) -> None:
        self._task = task
        self._seed = seed
        self.steps = steps
        self.completed_steps = 0
        self.loss = math.nan  # of the last step
        self._metadata = {**(metadata or {}), "steps": str(steps), "seed": str(seed)}
        if task.card and metadata:
            self._card = replace(task.card, network=metadata["preset"], size=metadata["size"])
            self._metadata["card"] = json.dumps(self._card.to_dict())
        self._modules = nn.ModuleList([task.network])
        if task.discriminator:
            self._modules.append(task.discriminator)
        self._modules.train().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._optimiser = Optimiser(
            self._modules.parameters(), steps, task.learning_rate, task.matrices
        )

    def __iter__(self) -> Iterator[float]:
        """Run the remaining steps, and yield each one's score in dB."""
        while self.completed_steps < self.steps:
            rng = np.random.default_rng([self._seed, self.completed_steps])
            loss, score_db = self._task.compute_loss(rng, self.completed_steps / self.steps)
            self._optimiser.step(loss, self.completed_steps)
            self.completed_steps += 1
            self.loss = float(loss.detach())
            yield float(score_db)

    def finalise_network(self) -> tuple[nn.Module, ModelCard]:
        """Return the trained network and its final model card."""
        return self._task.network, update_card_mask(self._task.network, self._card)

    def serialise_weights(self) -> bytes:
        """Serialise the network's weights and the metadata as safetensors."""
        tensors = self._task.network.state_dict()
        if self._task.save_as_float16:
            tensors = {k: x.half() if x.is_floating_point() else x for k, x in tensors.items()}
        return serialise_weights(tensors, self._metadata)

    def serialise_checkpoint(self) -> bytes:
        """Serialise everything that `resume` needs."""
        return checkpoints.serialise_checkpoint(
            self._modules, self._optimiser.optimisers, self._metadata, self.completed_steps
        )

    def resume(self, file: Path) -> None:
        """Restore the state from the checkpoint `file`."""
        self.completed_steps = checkpoints.restore_checkpoint(
            file, self._modules, self._optimiser.optimisers, self._metadata
        )
