from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from phasecast import Bench
from phasecast.optics.focus_interpolation import FocusInterpolator
from phasecast.optics.layer_compositing import LayerCompositor
from phasecast.optics.propagation import Propagation
from phasecast.optics.volume import Volume, to_plane_indices
from support import reference_optics
from support.sample_data import VOLUME_BENCH

CPU = torch.device("cpu")
GREEN = replace(VOLUME_BENCH, wavelengths_nm=(520.0,))


def make_noise(*shape, seed=0):
    return torch.randn(shape, dtype=torch.complex64, generator=torch.Generator().manual_seed(seed))


@pytest.mark.parametrize("distance_mm", [0, 15, -15])
def test_interpolation_from_few_planes_matches_reference_propagation(distance_mm):
    bench = replace(GREEN, distance_mm=distance_mm)
    volume = Volume(bench, CPU)
    field = make_noise(1, *bench.shape).cumsum(-1).cumsum(-2)
    interpolator = FocusInterpolator(volume, 1e-4)
    grid_field = Propagation(bench, region=volume.shape)(field)
    for nearness in (0, 0.4, 1):
        weights = interpolator.compute_weights(
            to_plane_indices(torch.full(bench.roi_shape, nearness))
        )
        plane_bench = replace(bench, distance_mm=distance_mm + 6 * (nearness - 0.5))
        expected = reference_optics.propagate_field(plane_bench, field[0].numpy(), 520)
        error = interpolator(grid_field, weights)[0].numpy() - expected
        assert np.linalg.norm(error) < 0.01 * np.linalg.norm(expected)
    assert len(weights) < 10


@settings(max_examples=10)
@given(st.floats(0.01, 200), st.booleans())
def test_focus_interpolation_satisfies_the_adjoint_identity(range_mm, is_mirrored):
    bench = Bench(40, 33, 8, (638, 520, 450), 0, iris=0.6, depth_range_mm=range_mm)
    volume = Volume(bench, CPU, is_mirrored)
    interpolator = FocusInterpolator(volume, 1e-3)
    x = make_noise(3, *volume.shape)
    y = make_noise(3, 33, 40, seed=1)
    weights = interpolator.compute_weights(to_plane_indices(make_noise(33, 40).real.sigmoid()))
    forward_product = (interpolator(x, weights) * y.conj()).sum()
    adjoint_product = (x * interpolator.adjoint(y, weights).conj()).sum()
    assert abs(forward_product - adjoint_product) < 1e-3 * abs(forward_product) + 1e-2


def test_nearest_layer_occludes_all_others():
    volume = Volume(GREEN, CPU)
    surface = make_noise(1, *volume.shape)
    nearness = make_noise(1, *volume.shape, seed=1).real.clamp(0, 1)
    field = LayerCompositor(volume)(surface, to_plane_indices(nearness))
    nearest_plane_field = torch.fft.ifft2(torch.fft.fft2(field) * volume.make_transfer(0.5))
    assert torch.allclose(nearest_plane_field[nearness == 1], surface[nearness == 1], atol=1e-4)


@pytest.mark.parametrize("group_size", [1, 2])
@pytest.mark.parametrize("plane_index", [0, 7, 15])
def test_flat_layer_is_in_focus_in_its_plane(group_size, plane_index):
    volume = Volume(GREEN, CPU)
    surface = make_noise(1, *volume.shape)
    plane_indices = torch.full((1, *volume.shape), plane_index)
    spectrum = torch.fft.fft2(LayerCompositor(volume, group_size)(surface, plane_indices))
    assert torch.allclose(
        torch.fft.ifft2(spectrum * volume.make_transfer(plane_index / 15 - 0.5)), surface, atol=1e-4
    )


def test_uniform_surface_has_no_seam_at_depth_edges():
    volume = Volume(GREEN, CPU)
    white = torch.ones(1, *volume.shape) + 0j
    plane_indices = to_plane_indices(make_noise(1, *volume.shape).real.sigmoid())
    assert torch.allclose(LayerCompositor(volume)(white, plane_indices), white, atol=1e-4)
