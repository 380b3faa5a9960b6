"""The parts of the compiled frame that a CPU can run."""

from dataclasses import replace
from functools import partial

import pytest
import torch
from torch.nn import functional

from phasecast import Alignment, VirtualBench
from phasecast.methods.registry import find_method
from phasecast.networks.phasenet import tile_net
from phasecast.rendering.pipeline import build_frame
from phasecast.runtime.compiler import CompileError, compile_frame
from phasecast.runtime.device import Device
from phasecast.runtime.tracing import trace_frame
from support.sample_data import GREY_BENCH, VOLUME_BENCH, make_sample_image, make_sample_scene
from support.subframes import PLM_BENCH, make_smooth_image

CPU = Device(torch.device("cpu"), torch.float32)
GREY_PIXELS = torch.tensor(make_sample_image(GREY_BENCH))[..., None]


def list_complex_operations(graph):
    values = ((node.target, node.meta.get("val")) for node in graph.graph.nodes)
    return {
        target.__name__.partition(".")[0]
        for target, value in values
        if isinstance(value, torch.Tensor) and value.is_complex()
    }


def assert_same_levels(actual, expected):
    """Rounding may move a rare pixel by one level."""
    difference = (actual - expected).to(torch.int8).abs()
    assert difference.max() <= 1
    assert difference.float().mean() < 0.01


@pytest.mark.parametrize("fold_factor", [1, 2, 4])
@pytest.mark.parametrize("arguments", [(2, 2, 4, 32), (4, 1, 2, 16)])
def test_folded_network_equals_the_plain_one(fold_factor, arguments, monkeypatch):
    in_channels, _, tile, width = arguments
    draw_normal = partial(torch.randn, generator=torch.Generator().manual_seed(0))
    network = tile_net.TileNet(*arguments, depth=2).requires_grad_(False)
    network.leave.weight.copy_(0.1 * draw_normal(network.leave.weight.shape))
    planes = draw_normal(in_channels, 3, 5 * tile, 12 * tile).unbind()
    gates = draw_normal(3, width, 5, 1), draw_normal(3, width, 1, 12)
    expected = network(planes, gates)
    monkeypatch.setattr(tile_net, "select_fold_factor", lambda *_: fold_factor)
    torch.testing.assert_close(network(planes, gates), expected, atol=1e-4, rtol=1e-4)


def test_lowering_keeps_complex_values_only_around_ffts():
    generator = torch.Generator().manual_seed(0)
    kernel = torch.randn(8, 10, dtype=torch.complex64, generator=generator)
    phase = torch.randn(6, 8, generator=generator)

    def filter_field(phase):
        field = functional.pad(torch.complex(phase.cos(), phase.sin()) * 0.5j, (1, 1, 1, 1))
        field = torch.fft.ifft2(torch.fft.fft2(field).mul_(kernel.conj()))[1:-1, 1:-1]
        field = torch.where(phase > 0, field - 1, phase.to(torch.complex64)).mT
        return field.real - 2 * field.imag

    graph, constants = trace_frame(filter_field, [phase])
    torch.testing.assert_close(graph(*constants, phase)[0], filter_field(phase))
    assert list_complex_operations(graph) == {"view_as_complex", "_fft_c2c"}


@pytest.mark.large
@pytest.mark.parametrize(("name", "is_calibrated"), [("fine", False), ("gradient:1", True)])
def test_traced_frame_gives_the_eager_levels(name, is_calibrated):
    bench = VOLUME_BENCH.split_by_colour()[1]
    fits = (
        VirtualBench(bench, 3).make_true_calibration().select_fits(bench) if is_calibrated else ()
    )
    image, nearness = make_sample_scene(bench)
    inputs = [torch.tensor(image)[..., None], torch.tensor(nearness)[None]]
    with torch.no_grad():
        frame = build_frame(bench, find_method(name), CPU, True, fits)
        graph, constants = trace_frame(frame, inputs)
        assert_same_levels(graph(*constants, *inputs)[0], frame(*inputs))


@pytest.mark.large
@torch.inference_mode()
def test_frame_compiled_in_a_subprocess_gives_the_eager_levels():
    build = partial(build_frame, GREY_BENCH, find_method("double-phase"), CPU)
    assert_same_levels(compile_frame(build, [GREY_PIXELS])(GREY_PIXELS), build()(GREY_PIXELS))


@pytest.mark.large
@torch.inference_mode()
def test_compiled_steered_subframes_give_the_eager_levels():
    bench = replace(PLM_BENCH, eyepiece_focal_length_mm=50.0)
    options = {"alignment": Alignment(sign=-1, carrier_x_mrad=2), "is_steered": True}
    build = partial(build_frame, bench, find_method("double-phase"), CPU, **options)
    pixels = torch.tensor(make_smooth_image(bench))[..., None]
    compiled = compile_frame(build, [pixels, torch.zeros(2)])
    pupil_mm = torch.tensor([0.3, -0.2])
    assert (compiled(pixels, pupil_mm) == build()(pixels, pupil_mm)).float().mean() > 0.99


@pytest.mark.large
def test_missing_compiler_is_reported(monkeypatch, tmp_path):
    monkeypatch.setenv("CXX", str(tmp_path / "no-compiler"))
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    with pytest.raises(CompileError, match="no-compiler"):
        compile_frame(
            partial(build_frame, GREY_BENCH, find_method("double-phase"), CPU), [GREY_PIXELS]
        )
