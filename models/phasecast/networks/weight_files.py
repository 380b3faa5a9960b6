"""Weights files: safetensors, with metadata about the training run."""

from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import Tensor, nn

from phasecast.errors import MethodError

FORMAT_VERSION = 1  # of weights and checkpoints. A file without one is version 1.
_WEIGHTS_DIRECTORY = Path(__file__).parents[1] / "weights"


def get_pretrained_path(name: str, suffix: str = ".safetensors") -> Path:
    """Return the path of the bundled file for the network `name`."""
    return _WEIGHTS_DIRECTORY / (name + suffix)


def serialise_weights(tensors: dict[str, Tensor], metadata: dict[str, str]) -> bytes:
    """Serialise `tensors` as safetensors, with `metadata` and the format version."""
    cpu_tensors = {name: value.cpu().contiguous() for name, value in tensors.items()}
    return save(cpu_tensors, metadata | {"format": str(FORMAT_VERSION)})


def read_weights_metadata(path: Path) -> dict[str, str]:
    """Return a weights file's metadata without `format`. Rejects pickles and newer formats."""
    if path.suffix.lower() in (".pt", ".pth", ".ckpt"):
        raise MethodError(
            f"{path} is a pickle, which could run code. Export it to ONNX with torch.onnx.export."
        )
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
    except (OSError, SafetensorError) as error:
        raise MethodError(f"Cannot read {path} as a safetensors file: {error}.") from error
    version = metadata.pop("format", "1")
    if version.isdecimal() and float(version) > FORMAT_VERSION:
        raise MethodError(f"{path} is from a later release. Upgrade Phasecast.")
    return metadata


def load_weights(network: nn.Module, name: str, path: Path) -> None:
    """Load the file at `path` into `network`. `name` identifies the network in errors."""
    try:
        network.load_state_dict(load_file(path))
    except (OSError, SafetensorError, RuntimeError) as error:
        raise MethodError(f"Cannot read {path} as this release's weights for {name}.") from error
