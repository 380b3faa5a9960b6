"""Training checkpoints: module and optimiser state in one safetensors file."""

from collections.abc import Sequence
from pathlib import Path

from safetensors.torch import load_file
from torch import nn
from torch.optim import Optimizer

from phasecast.errors import PhasecastError
from phasecast.networks.weight_files import read_weights_metadata, serialise_weights


def serialise_checkpoint(
    module: nn.Module, optimisers: Sequence[Optimizer], metadata: dict[str, str], step_count: int
) -> bytes:
    """Serialise the state after `step_count` steps. `metadata` identifies the run."""
    optimiser_tensors = {}
    for optimiser_index, optimiser in enumerate(optimisers):
        for parameter_index, state in optimiser.state_dict()["state"].items():
            for name, tensor in state.items():
                optimiser_tensors[f"{optimiser_index}/{parameter_index}/{name}"] = tensor
    tensors = {**module.state_dict(), **optimiser_tensors}
    return serialise_weights(tensors, {**metadata, "done": str(step_count)})


def restore_checkpoint(
    file: Path, module: nn.Module, optimisers: Sequence[Optimizer], metadata: dict[str, str]
) -> int:
    """Load `file` into `module` and `optimisers`, and return the number of completed steps.

    Raises PhasecastError if the checkpoint's metadata differs from `metadata`.
    """
    stored_metadata = read_weights_metadata(file)
    for key, expected in metadata.items():
        if stored_metadata.get(key) != expected or "done" not in stored_metadata:
            raise PhasecastError(
                f"{file} is from a run with {key} {stored_metadata.get(key)}, not {expected}. "
                "Pass the same options, or delete it to start again."
            )
    tensors = load_file(file)
    module.load_state_dict(
        {name: tensors.pop(name) for name in module.state_dict() if name in tensors}
    )
    states = [optimiser.state_dict() for optimiser in optimisers]
    for key, tensor in tensors.items():
        optimiser_index, parameter_index, name = key.split("/")
        states[int(optimiser_index)]["state"].setdefault(int(parameter_index), {})[name] = tensor
    for optimiser, state in zip(optimisers, states, strict=True):
        optimiser.load_state_dict(state)
    return int(stored_metadata["done"])
