"""The registry of training recipes, one for each network. Listing them does not import torch."""

from dataclasses import KW_ONLY, dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from phasecast.networks.registry import NetworkSpec, find_network_spec

if TYPE_CHECKING:
    import numpy as np
    from torch import nn

    from phasecast.training.task import TrainingConfig, TrainingTask

_RECIPE_PACKAGE = "phasecast.training.recipes"


@dataclass(frozen=True)
class Recipe:
    """The training settings of one network."""

    name: str  # of the network in DESIGNS
    module: str  # defines `pupil(network, config)`, which builds the task; imported on first use
    default_steps: int
    _: KW_ONLY
    takes_scenes: bool = False  # whether it trains on RGB-D pairs
    supports_perceptual_loss: bool = False
    # Whether the size "shipped" starts from the module's `initialise_weights(network)`.
    has_warm_start: bool = False

    @property
    def network_spec(self) -> NetworkSpec:
        """The network's entry in the network registry."""
        return find_network_spec(self.name)

    def build_network(self, size: str, mask: np.ndarray | None = None) -> nn.Module:
        """Build the network with the weights that training starts from."""
        network = self.network_spec.build_network(size, mask)
        if self.has_warm_start and size == "shipped":
            resolve_name(f"{_RECIPE_PACKAGE}.{self.module}:initialise_weights")(network)
        return network

    def build_task(self, network: nn.Module, config: TrainingConfig) -> TrainingTask:
        """Build the loss function, learning rate and model card for `network`."""
        return resolve_name(f"{_RECIPE_PACKAGE}.{self.module}:pupil")(network, config)


RECIPES = (
    Recipe("fast", "phasenet_flat", 10_000),
    Recipe("fast-video", "phasenet_flat", 1_500, has_warm_start=True),
    Recipe("fine", "phasenet_flat", 10_000),
    Recipe("fine-depth", "phasenet_depth", 2_000, takes_scenes=True, has_warm_start=True),
    Recipe("near", "near", 2_400),
    Recipe("tensor-holography", "tensor_holography", 10_000, takes_scenes=True),
    Recipe("holo-encoder", "holo_encoder", 4_000, supports_perceptual_loss=True),
    Recipe("gan-holo", "gan_holo", 4_000),
    Recipe("aberration-net", "aberration_net", 6_000),
    Recipe("deepcgh", "deepcgh", 18_000),
    Recipe("mdhgn", "mdhgn", 12_000),
    Recipe("speckle-resnet", "speckle", 8_000),
    Recipe("volume-unet", "volume_unet", 10_000),
    Recipe("binary-unet", "speckle", 8_000),
    Recipe("fringe-gan", "fringe_gan", 10_000),
    Recipe("unrolled", "ghost_decoders", 6_000),
    Recipe("dlgi", "ghost_decoders", 2_500),
)


def find_recipe(name: str) -> Recipe:
    """Return the recipe of the network `name`. Raise MethodError if there is no such network."""
    recipes_by_name = {recipe.name: recipe for recipe in RECIPES}
    return recipes_by_name[find_network_spec(name).name]
