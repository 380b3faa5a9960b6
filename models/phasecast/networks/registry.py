"""The registry of network architectures. Listing them does not import torch."""

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from phasecast.errors import MethodError
from phasecast.networks.ghost_decoders.limits import PRETRAINED_MEASUREMENT_COUNTS

if TYPE_CHECKING:
    import numpy as np
    from torch import nn

SIZE_SCALES = {"shipped": 1, "large": 2}  # the factor on the number of channels


@dataclass(frozen=True)
class NetworkSpec:
    """A registered network architecture."""

    name: str
    builder: str  # "module:callable", called with (name, scale), and a decoder's mask
    default_mask_kind: str = ""  # a ghost decoder's default mask kind; empty for other networks

    def build_network(self, size: str, mask: np.ndarray | None = None) -> nn.Module:
        """Build the untrained network. `size` is a key of SIZE_SCALES; a decoder needs `mask`."""
        if size not in SIZE_SCALES:
            raise MethodError(f"Unknown size {size[:40]!r}. Use {' or '.join(SIZE_SCALES)}.")
        mask_arguments = (mask,) if self.default_mask_kind else ()
        return resolve_name(self.builder)(self.name, SIZE_SCALES[size], *mask_arguments)


_PHASENET = "phasecast.networks.phasenet.network:PhaseNet"
_PUBLISHED = "phasecast.networks.published.builders"
DESIGNS = (
    NetworkSpec("fast", _PHASENET),
    NetworkSpec("fast-video", _PHASENET),
    NetworkSpec("fine", _PHASENET),
    NetworkSpec("fine-depth", _PHASENET),
    NetworkSpec("near", "phasecast.networks.near_net:NearNet"),
    NetworkSpec("tensor-holography", f"{_PUBLISHED}:build_tensor_holography"),
    NetworkSpec("holo-encoder", f"{_PUBLISHED}:build_holo_encoder"),
    NetworkSpec("gan-holo", f"{_PUBLISHED}:build_gan_holo"),
    NetworkSpec("aberration-net", f"{_PUBLISHED}:build_aberration_net"),
    NetworkSpec("deepcgh", f"{_PUBLISHED}:build_deepcgh"),
    NetworkSpec("mdhgn", f"{_PUBLISHED}:build_mdhgn"),
    NetworkSpec("speckle-resnet", f"{_PUBLISHED}:build_speckle_resnet"),
    NetworkSpec("volume-unet", f"{_PUBLISHED}:build_volume_unet"),
    NetworkSpec("binary-unet", f"{_PUBLISHED}:build_binary_unet"),
    NetworkSpec("fringe-gan", f"{_PUBLISHED}:build_fringe_gan"),
    NetworkSpec(
        "unrolled",
        "phasecast.networks.ghost_decoders.unrolled:build_unrolled",
        default_mask_kind="random",
    ),
    NetworkSpec(
        "dlgi", "phasecast.networks.ghost_decoders.dlgi:build_dlgi", default_mask_kind="heuristic"
    ),
)


def find_network_spec(name: str) -> NetworkSpec:
    """Return the spec of the network `name`, ignoring case, or raise MethodError."""
    for spec in DESIGNS:
        if spec.name == name.strip().lower():
            return spec
    names = ", ".join(spec.name for spec in DESIGNS)
    raise MethodError(f"There is no network {name[:40]!r}. Use one of {names}.")


def resolve_pretrained_name(name: str) -> str:
    """Return the file stem of pretrained weights. A decoder's is NAME-M, by default NAME-128."""
    prefix, _, count = name.strip().rpartition("-")
    if not count.isdecimal():
        prefix = name
        count = "128"
    spec = find_network_spec(prefix)
    if prefix != name and (
        not spec.default_mask_kind or count not in map(str, PRETRAINED_MEASUREMENT_COUNTS)
    ):
        raise MethodError(f"There are no pretrained weights named {name[:40]!r}.")
    return f"{spec.name}-{count}" if spec.default_mask_kind else spec.name
