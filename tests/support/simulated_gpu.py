"""A simulated device in CPU memory that enforces a GPU's tensor placement rules."""

from weakref import WeakSet

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

DEVICE = torch.device("xpu")  # the name that its tensors report
CPU = torch.device("cpu")
# These accept tensors of both devices.
MIXING_FUNCTIONS = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "_parse_to"}
INDEXING_FUNCTIONS = {"__getitem__", "__setitem__"}


class SimulatedGpu(TorchFunctionMode):
    """Tracks the storages on DEVICE, and raises when an operation mixes devices."""

    def __init__(self):
        super().__init__()
        self._storages = WeakSet()

    def is_on_device(self, value):
        """Return whether `value` is a tensor on the simulated device."""
        return isinstance(value, Tensor) and value.untyped_storage() in self._storages

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name = function.__name__
        kwargs = kwargs or {}
        leaves = tree_leaves((args, kwargs))
        tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
        has_device_input = any(map(self.is_on_device, tensors))
        if has_device_input and function == Tensor.device.__get__:
            return DEVICE
        if name in MIXING_FUNCTIONS:
            return function(*args, **kwargs)
        if has_device_input and name in ("numpy", "__array__"):
            raise TypeError("A tensor on the device cannot be converted to NumPy.")
        devices = [leaf for leaf in leaves if isinstance(leaf, torch.device)]
        if name == "cpu" or (name == "to" and "cpu" in [x for x in args if isinstance(x, str)]):
            devices = [CPU]
        elif name == "to" and len(tensors) == 2:
            devices = [DEVICE if self.is_on_device(tensors[1]) else CPU]
        if not devices and has_device_input:
            self._check_placement(name, tensors)
        args, kwargs = tree_map(lambda x: CPU if _is_device(x) else x, (args, kwargs))
        result = function(*args, **kwargs)
        is_output_on_device = devices[0] == DEVICE if devices else has_device_input
        is_transfer = devices and isinstance(result, Tensor)
        if is_transfer and self.is_on_device(result) != is_output_on_device:
            result = result.clone()
        if is_output_on_device:
            outputs = (leaf for leaf in tree_leaves(result) if isinstance(leaf, Tensor))
            self._storages.update(output.untyped_storage() for output in outputs)
        return result

    def _check_placement(self, name, tensors):
        if name in INDEXING_FUNCTIONS and self.is_on_device(tensors[0]):
            return
        for tensor in tensors:
            if tensor.ndim and not self.is_on_device(tensor):
                raise RuntimeError(f"{name} got a CPU tensor of shape {tuple(tensor.shape)}.")


def _is_device(value):
    return isinstance(value, torch.device) and value == DEVICE
