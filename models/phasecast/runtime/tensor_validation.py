"""Validation of the tensors that callers pass to the library."""

import torch
from torch import Tensor

from phasecast.errors import DeviceError, ImageError


def validate_tensor(
    name: str, tensor: object, shape: tuple[int, ...], device: torch.device | None = None
) -> None:
    """Raise unless `tensor` is a tensor on `device` whose last dimensions are `shape`."""
    if not isinstance(tensor, Tensor):
        raise ImageError(f"{name} must be a torch.Tensor, not {type(tensor).__name__}.")
    if tensor.shape[-len(shape) :] != shape or not tensor.numel():
        raise ImageError(
            f"{name} has shape {tuple(tensor.shape)}, but this bench needs "
            f"(..., {', '.join(map(str, shape))})."
        )
    if device is not None and tensor.device != device:
        raise DeviceError(f"{name} is on {tensor.device}, but must be on {device}.")


def validate_real_tensor(
    name: str, tensor: Tensor, shape: tuple[int, ...], device: torch.device | None = None
) -> Tensor:
    """Check `tensor` as `validate_tensor` does and for a real float dtype. Return it as float32."""
    validate_tensor(name, tensor, shape, device)
    if not tensor.is_floating_point():
        raise ImageError(f"{name} must have a real floating-point dtype, not {tensor.dtype}.")
    return tensor.float()
