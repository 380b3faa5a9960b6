"""The input of a training recipe, and the task that it returns to the trainer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from phasecast.datasets.sampling import sample_crop
from phasecast.networks.model_card import ModelCard
from phasecast.optics.bench import Bench
from phasecast.runtime.device import Device
from phasecast.scenes import srgb
from phasecast.scenes.resize import fit_image
from phasecast.training.shapes import random_scene

# Maps a random generator and the completed fraction of the run to a loss and a score in dB.
type LossFunction = Callable[[np.random.Generator, float], tuple[Tensor, Tensor]]

_PAIR_FRACTION = 0.5


@dataclass(frozen=True)
class TrainingConfig:
    """The device, data and options of a training run."""

    device: Device
    bench: Bench | None = None
    images: Sequence[np.ndarray] = ()  # RGB uint8
    pairs: Sequence[np.ndarray] = ()  # RGB and nearness as four channels of uint8
    is_fine_tuning: bool = False  # whether the run starts from trained weights
    perceptual: bool = False
    learn_mask: bool = False

    def to_metadata(self) -> dict[str, str]:
        """Return the options that identify the run, as weights-file metadata.

        The bench is omitted: the model card has it, in a form that new bench fields do not change.
        """
        metadata = {
            "photographs": str(len(self.images)),
            "pairs": str(len(self.pairs)),
            "polish": str(self.is_fine_tuning),
            "perceptual": str(self.perceptual),
        }
        if self.learn_mask:
            metadata["learn_mask"] = "True"
        return metadata

    def sample_scene(
        self, rng: np.random.Generator, height: int, width: int, supersample: bool = False
    ) -> tuple[Tensor, Tensor]:
        """Sample amplitude, (3, height, width), and nearness, (1, height, width).

        The scene is cropped from `pairs` or synthesised. With `supersample` it is synthesised at
        twice the size, which gives it finer detail and edges like a camera's.
        """
        if self.pairs and rng.random() < _PAIR_FRACTION:
            pair = self.pairs[int(rng.integers(len(self.pairs)))]
            crop = sample_crop(rng, pair, height, width, 0)
            image = crop[..., :3]
            nearness = crop[..., 3] / np.float32(255)
        elif supersample:
            image, nearness = random_scene(rng, 2 * height, 2 * width, self.images)
            image = fit_image(image, (height, width))
            nearness = nearness[::2, ::2]
        else:
            image, nearness = random_scene(rng, height, width, self.images)
        amplitude = srgb.make_amplitude_table(256)[image.transpose(2, 0, 1)]
        return (
            torch.tensor(amplitude).contiguous().to(self.device.torch),
            torch.tensor(nearness[None]).contiguous().to(self.device.torch),
        )


@dataclass(frozen=True)
class TrainingTask:
    """A network with its loss function and optimiser settings."""

    network: nn.Module
    compute_loss: LossFunction
    learning_rate: float
    card: ModelCard | None = None  # set for a hologram network or a ghost decoder
    discriminator: nn.Module | None = (
        None  # trained with the network, and not saved with its weights
    )
    matrices: Sequence[Tensor] = ()  # updated by Muon, like the convolution kernels
    save_as_float16: bool = False  # whether the weights are saved as float16
