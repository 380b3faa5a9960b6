"""Trace a frame to one graph of real tensors, ready for Inductor."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, fx, nn
from torch.fx.experimental.proxy_tensor import make_fx

from phasecast.runtime.complex_lowering import ComplexLowering


class _FrameModule(nn.Module):
    def __init__(self, frame: Callable[..., Tensor]) -> None:
        super().__init__()
        self._frame = frame

    def forward(self, *inputs: Tensor) -> Tensor:
        return self._frame(*inputs)


@torch.no_grad()
def trace_frame(
    frame: Callable[..., Tensor], inputs: Sequence[Tensor]
) -> tuple[fx.GraphModule, list[Tensor]]:
    """Return a graph of `frame` and its constants. Call it as `graph(*constants, *inputs)[0]`."""
    frame(*inputs)  # Whatever it caches on first use must be real tensors, not traced ones.
    program = torch.export.export(_FrameModule(frame), tuple(inputs)).run_decompositions()
    targets = [spec.target for spec in program.graph_signature.input_specs if spec.target]
    constants = [
        torch.view_as_real(x.resolve_conj()) if x.is_complex() else x.detach()
        for x in (program.constants[target] for target in targets)
    ]
    lowering = ComplexLowering(program.graph_module, garbage_collect_values=False)
    graph = make_fx(lambda *args: lowering.run(*args), tracing_mode="fake")(*constants, *inputs)
    graph.graph.eliminate_dead_code()
    graph.recompile()
    return graph, constants
