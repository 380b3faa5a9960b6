"""Half precision for a model on a GPU, where a trial shows that the image does not suffer."""

import logging
import sys
from collections.abc import Callable
from dataclasses import replace

import onnx
import torch
from torch import Tensor
from torch.nn import functional

from phasecast.errors import ModelError
from phasecast.onnx_models.model import Model
from phasecast.optics.bench import Bench
from phasecast.optics.camera import compute_camera_intensity
from phasecast.optics.complex_fields import make_phasor
from phasecast.optics.modulation import Modulator
from phasecast.scenes.target import Target

type Solver = Callable[[Target], Tensor]

MAX_LOSS_DB = 0.1
_PROBE_CELLS_PX = 3, 9, 27, 81
# Phase of many turns needs more digits than half precision has.
_FLOAT32_OPERATORS = "DFT", "Sin", "Cos", "Atan"

log = logging.getLogger(__name__)


def select_precision(
    model: Model, bench: Bench, device: torch.device, build_solver: Callable[[Model], Solver]
) -> Solver:
    """Return the solver of `model` in half precision if that loses under MAX_LOSS_DB."""
    solver = build_solver(model)
    try:
        half_solver = build_solver(replace(model, data=_convert_to_half(model.data)))
        loss_db = max(
            _measure_error_db(half_solver, probe, bench) - _measure_error_db(solver, probe, bench)
            for probe in _make_probes(bench, device)
        )
    except (ModelError, ValueError, RuntimeError) as error:
        log.info("%s keeps its precision, since half fails: %s", model.name, error)
        return solver
    log.info("Half precision costs %s %.2f dB; the limit is %g.", model.name, loss_db, MAX_LOSS_DB)
    return half_solver if loss_db < MAX_LOSS_DB else solver


def _convert_to_half(data: bytes) -> bytes:
    search_path = sys.path.copy()
    from onnxruntime.transformers import float16

    sys.path[:] = search_path  # That package appends its own directories.
    graph = float16.convert_float_to_float16(
        onnx.load_from_string(data),
        keep_io_types=True,
        op_block_list=[*float16.DEFAULT_OP_BLOCK_LIST, *_FLOAT32_OPERATORS],
    )
    return graph.SerializeToString()


def _make_probes(bench: Bench, device: torch.device) -> list[Target]:
    """Return an image with a photograph's spectrum, and one of full white on black."""
    generator = torch.Generator().manual_seed(0)
    image = torch.zeros(1, bench.colour_count, *bench.roi_shape)
    for cell_px in _PROBE_CELLS_PX:
        shape = (side // cell_px + 2 for side in bench.roi_shape)
        noise = torch.randn(1, bench.colour_count, *shape, generator=generator)
        image += cell_px**0.5 * functional.interpolate(noise, bench.roi_shape, mode="bicubic")
    amplitude = (image[0] / image.std()).sigmoid().to(device)
    nearness = amplitude[:1] if bench.depth_range_mm else None
    return [Target(amplitude, nearness), Target(amplitude.round(), nearness)]


def _measure_error_db(solver: Solver, probe: Target, bench: Bench) -> float:
    """Return the squared error of the simulated amplitude, at each colour's best gain."""
    phase = Modulator(bench, probe.amplitude.device).to_phase(solver(probe))
    actual = compute_camera_intensity(bench, make_phasor(phase), probe.nearness).sqrt()
    gain = (actual * probe.amplitude).sum((1, 2), True) / actual.square().sum((1, 2), True)
    return 10 * float((gain * actual - probe.amplitude).square().mean().log10())
