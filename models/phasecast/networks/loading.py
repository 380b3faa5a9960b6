"""Loading of a trained network and its model card from a weights file."""

from dataclasses import replace
from pathlib import Path

import torch
from torch import nn

from phasecast.errors import MethodError
from phasecast.networks.ghost_decoders.sliding_mask import SlidingMask
from phasecast.networks.model_card import ModelCard
from phasecast.networks.registry import find_network_spec, resolve_pretrained_name
from phasecast.networks.weight_files import get_pretrained_path, load_weights, read_weights_metadata


def load_trained_network(source: str | Path) -> tuple[nn.Module, ModelCard]:
    """Load a network in eval mode, from a path or the name of pretrained weights."""
    is_name = isinstance(source, str) and not Path(source).suffix and not Path(source).is_file()
    path = get_pretrained_path(resolve_pretrained_name(str(source))) if is_name else Path(source)
    metadata = read_weights_metadata(path)
    if "preset" not in metadata:
        raise MethodError(f"{path} was not written by `phasecast train`.")
    spec = find_network_spec(metadata["preset"])
    size = metadata.get("size", "shipped")
    card = (
        ModelCard.from_json(metadata["card"])
        if "card" in metadata
        else ModelCard.from_phasenet_preset(spec.name, None)
    )
    with torch.random.fork_rng(devices=[]):
        network = spec.build_network(size, card.get_mask_array() if card.mask else None)
    load_weights(network, spec.name, path)
    return network.eval(), update_card_mask(network, replace(card, network=spec.name, size=size))


def update_card_mask(network: nn.Module, card: ModelCard) -> ModelCard:
    """Return `card` with the network's current mask, which training may have changed."""
    mask = network.get_submodule("mask") if card.mask else None
    if not isinstance(mask, SlidingMask):
        return card
    return replace(card, mask=ModelCard.from_mask(mask.to_array()).mask)
