"""Compile a frame in a subprocess, and load the result.

Tracing holds the interpreter for many seconds and patches torch for every thread, so it must not
run beside live frames. Inductor caches its kernels in TORCHINDUCTOR_CACHE_DIR.
"""

import atexit
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch import Tensor

type Frame = Callable[..., Tensor]

# An iterative method is unrolled, so its graph and the time to compile it grow with its steps.
MAX_GRAPH_NODES = 12_000
TIMEOUT_S = 900


class CompileError(RuntimeError):
    """A frame that cannot be compiled here. It still runs uncompiled."""


def compile_frame(build: Callable[[], Frame], inputs: Sequence[Tensor]) -> Frame:
    """Return a fused equivalent of `build()`, for tensors of the shapes and types of `inputs`.

    `build` must be picklable.
    """
    from torch._inductor import CompiledArtifact

    with TemporaryDirectory(prefix="phasecast-compile-") as directory:
        _run_subprocess(pickle.dumps((build, inputs)), directory)
        graph = CompiledArtifact.load(path=f"{directory}/graph")
        constants = torch.load(f"{directory}/constants", weights_only=True)
    return lambda *tensors: graph(*constants, *tensors)[0]


def _run_subprocess(request: bytes, directory: str) -> None:
    command = [sys.executable, "-P", "-m", __name__, directory]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    ) as process:
        atexit.register(process.kill)
        try:
            errors = process.communicate(request, TIMEOUT_S)[1]
        except subprocess.TimeoutExpired:
            raise CompileError(f"compilation took more than {TIMEOUT_S} s") from None
        finally:
            process.kill()
            atexit.unregister(process.kill)
    if not threading.main_thread().is_alive():
        raise SystemExit  # The program is ending, and this thread has nothing to report.
    if process.returncode:
        lines = errors.decode(errors="replace").splitlines()
        raise CompileError(lines[-1] if lines else f"exit status {process.returncode}")


@torch.no_grad()
def _write_compiled_frame(request: bytes, directory: Path) -> None:
    from torch._inductor import ir, lowering, standalone_compile

    from phasecast.runtime.tracing import trace_frame

    # Inductor would inline each input of a concatenation under a mask. That is slower for a frame's
    # stacked planes, and fails in SymPy if an input has a replicated padding.
    lowering.pointwise_cat = lambda inputs, dim=0: ir.TensorBox(ir.ConcatKernel.create(inputs, dim))
    build, inputs = pickle.loads(request)
    graph, constants = trace_frame(build(), inputs)
    if (node_count := len(graph.graph.nodes)) > MAX_GRAPH_NODES:
        raise CompileError(f"the graph has {node_count} nodes, and the limit is {MAX_GRAPH_NODES}")
    arguments = [*constants, *inputs]
    compiled = standalone_compile(graph, [*arguments], dynamic_shapes="from_example_inputs")
    compiled(*arguments)  # The first run tunes the kernels, and the cache keeps the choice.
    compiled.save(path=str(directory / "graph"))
    torch.save(constants, directory / "constants")


if __name__ == "__main__":
    try:
        _write_compiled_frame(sys.stdin.buffer.read(), Path(sys.argv[1]))
    except Exception as error:
        summary = str(error).strip().partition("\n")[0]
        sys.exit(f"{type(error).__name__}: {summary}")
