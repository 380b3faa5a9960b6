"""Rewrite a graph's complex tensors as pairs of real planes, which Inductor can fuse.

Inductor runs each complex operation as a kernel of its own. After this pass only the operations
that need interleaved values, such as FFTs, see a complex tensor.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx
from torch.fx.node import map_aggregate

aten = torch.ops.aten

# Operations that act on the real and imaginary parts alike, with the positions of the arguments
# that carry the values. The other arguments are indices, masks, sizes or real factors.
_LINEAR_OPERANDS: dict[Any, tuple[int, ...]] = {
    **dict.fromkeys(
        (
            *(aten.alias, aten.cat, aten.clone, aten.constant_pad_nd, aten.expand, aten.flip),
            *(aten.gather, aten.index, aten.mean, aten.neg, aten.permute, aten.select),
            *(aten.slice, aten.split_with_sizes, aten.squeeze, aten.sum, aten.unsqueeze, aten.view),
        ),
        (0,),
    ),
    **dict.fromkeys((aten.add, aten.copy, aten.slice_scatter, aten.sub), (0, 1)),
    aten.where: (1, 2),
}


@dataclass(frozen=True)
class _Planes:
    real: Any
    imag: Any
    packed: Tensor | None = None  # the complex tensor that they are views of, if there is one


class ComplexLowering(fx.Interpreter):
    """Runs a functional core ATen graph on real planes. Trace `run` to get the rewritten graph.

    A complex input is passed as `torch.view_as_real` of it.
    """

    def run_node(self, node: fx.Node) -> Any:
        example: Any = node.meta.get("val")
        is_complex = isinstance(example, Tensor) and example.is_complex()
        if node.op == "placeholder" and is_complex:
            return _Planes(*super().run_node(node).unbind(-1))
        if node.op != "call_function" or not hasattr(node.target, "overloadpacket"):
            return super().run_node(node)
        operation: Any = node.target
        packet = operation.overloadpacket
        args, kwargs = self.fetch_args_kwargs_from_env(node)
        if packet is aten._assert_tensor_metadata:
            return None
        if packet is aten.complex:
            return _Planes(*torch.broadcast_tensors(*args))
        if packet is aten.select and (planes := self._find_viewed_planes(node)):
            return (planes.real, planes.imag)[args[2]]
        if packet in (aten._conj, aten._conj_physical, aten.conj_physical) and is_complex:
            return _Planes(args[0].real, -args[0].imag)
        if packet is aten.mul and is_complex:
            return _multiply_planes(*args)
        if packet is aten._to_copy and is_complex and not isinstance(args[0], _Planes):
            return _to_planes(operation(*args, **kwargs | {"dtype": example.dtype.to_real()}))
        if packet is aten.full and is_complex:
            kwargs = kwargs | {"dtype": example.dtype.to_real()}
            value = _to_planes(args[1])
            return _Planes(*(operation(args[0], x, **kwargs) for x in (value.real, value.imag)))
        returns_planes = is_complex or (
            packet is aten.split_with_sizes and isinstance(args[0], _Planes)
        )
        if packet in _LINEAR_OPERANDS and returns_planes:
            return _apply_linear(operation, args, kwargs)
        result = operation(*map_aggregate(args, _to_complex), **kwargs)
        return _Planes(result.real, result.imag, result) if is_complex else result

    def _find_viewed_planes(self, select: fx.Node) -> _Planes | None:
        """Return the planes if `select` is `.real` or `.imag`, which ATen spells as two views."""
        view: Any = select.args[0]
        if view.target is not aten.view_as_real.default:
            return None
        if select.args[1] not in (-1, view.meta["val"].ndim - 1):
            return None
        return self.env[view.args[0]]


def _to_planes(value: Any) -> _Planes:
    if isinstance(value, _Planes):
        return value
    if isinstance(value, Tensor):
        return _Planes(value, torch.zeros_like(value))
    return _Planes(value.real, value.imag)


def _to_complex(value: Any) -> Any:
    if not isinstance(value, _Planes):
        return value
    if value.packed is not None:
        return value.packed
    return torch.view_as_complex(torch.stack([value.real, value.imag], -1))


def _multiply_planes(left: Any, right: Any) -> _Planes:
    for planes, factor in ((left, right), (right, left)):
        if not isinstance(factor, _Planes | complex):
            return _Planes(planes.real * factor, planes.imag * factor)
    return _Planes(
        left.real * right.real - left.imag * right.imag,
        left.real * right.imag + left.imag * right.real,
    )


def _apply_linear(operation: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    operands = _LINEAR_OPERANDS[operation.overloadpacket]
    if operation.overloadpacket is aten.view:
        operation = aten.reshape  # The planes' strides are not those of the complex tensor.

    def apply_to_part(part: str) -> Any:
        part_args = list(args)
        for index in operands:
            part_args[index] = map_aggregate(args[index], lambda x: getattr(_to_planes(x), part))
        return operation(*part_args, **kwargs)

    real, imag = apply_to_part("real"), apply_to_part("imag")
    if isinstance(real, list):
        return [_Planes(*pair) for pair in zip(real, imag, strict=True)]
    return _Planes(real, imag)
