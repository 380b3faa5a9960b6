from dataclasses import replace

import pytest
import torch
from torch.fft import fft2, ifft2

from phasecast import Bench
from phasecast.optics.banded_convolution import BandedConvolution
from phasecast.optics.layer_compositing import LayerCompositor
from phasecast.optics.volume import Volume, to_plane_indices
from phasecast.runtime.tracing import trace_frame

BENCH = Bench(
    height=300,
    width=420,
    pitch_um=8.0,
    wavelengths_nm=(638.0, 520.0, 450.0),
    distance_mm=30.0,
    depth_range_mm=6.0,
)
VOLUME = Volume(BENCH, torch.device("cpu"))


def make_smooth_field(shape):
    """Return noise of amplitude near 1 in the lower half of the band, like an image."""
    generator = torch.Generator().manual_seed(0)
    noise = torch.randn(3, *shape, dtype=torch.complex64, generator=generator)
    fy, fx = (torch.fft.fftfreq(length).abs() for length in shape)
    return 2 * ifft2(fft2(noise) * ((fy[:, None] < 0.25) & (fx < 0.25)))


def compute_relative_error(actual, expected):
    return float((actual - expected).norm() / expected.norm())


@pytest.mark.parametrize("nearness_offset", [1 / 15, -2 / 15, 0.5])
def test_banded_product_matches_the_fft_across_the_periodic_edges(nearness_offset):
    transfer = VOLUME.make_transfer(nearness_offset)
    field = make_smooth_field(VOLUME.shape)
    banded = BandedConvolution.from_transfer(transfer / transfer[0].numel())
    assert compute_relative_error(banded.apply(field), ifft2(fft2(field) * transfer)) < 0.005


def test_long_impulse_response_is_rejected():
    transfer = VOLUME.make_transfer(5.0)
    assert BandedConvolution.from_transfer(transfer / transfer[0].numel()) is None


def test_circular_aperture_is_rejected_as_not_separable():
    fy, fx = (torch.fft.fftfreq(length) for length in VOLUME.shape)
    transfer = VOLUME.make_transfer(1 / 15) * (fy[:, None] ** 2 + fx**2 < 0.2**2)
    assert BandedConvolution.from_transfer(transfer / transfer[0].numel()) is None


@pytest.mark.parametrize("group_size", [1, 2])
@pytest.mark.large
def test_half_precision_compositing_matches_the_ffts(group_size):
    surface = make_smooth_field(VOLUME.shape)
    plane_indices = to_plane_indices(torch.linspace(0, 1, VOLUME.shape[1]).expand(1, *VOLUME.shape))
    expected, actual = (
        LayerCompositor(replace(VOLUME, allows_half=allows_half), group_size)(
            surface, plane_indices
        )
        for allows_half in (False, True)
    )
    assert 0 < compute_relative_error(actual, expected) < 0.05


@pytest.mark.large
@torch.no_grad()
def test_half_precision_compositing_traces_without_ffts():
    compositor = LayerCompositor(replace(VOLUME, allows_half=True), group_size=2)
    plane_indices = to_plane_indices(torch.linspace(0, 1, VOLUME.shape[1]).expand(1, *VOLUME.shape))
    inputs = list(torch.view_as_real(make_smooth_field(VOLUME.shape)).movedim(-1, 0).contiguous())

    def composite_layers(real, imag):
        return compositor(torch.complex(real, imag), plane_indices).real

    graph, constants = trace_frame(composite_layers, inputs)
    assert "fft" not in graph.code
    torch.testing.assert_close(graph(*constants, *inputs)[0], composite_layers(*inputs))
