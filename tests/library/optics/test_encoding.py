import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from phasecast.optics.encoding import dequantise_levels, encode_double_phase, quantise_phase


@given(st.floats(0, 1.5), st.floats(-10, 10))
def test_adjacent_phasors_average_to_the_clipped_field(amplitude, phase):
    encoded = encode_double_phase(torch.full((2, 2), amplitude), torch.full((2, 2), phase))
    phasors = (1j * encoded).exp()
    expected = min(amplitude, 1) * complex(math.cos(phase), math.sin(phase))
    assert (phasors.mean(0) - expected).abs().max() < 1e-3
    assert (phasors.mean(1) - expected).abs().max() < 1e-3


@given(st.floats(-50, 50), st.integers(2, 16))
def test_quantisation_error_is_at_most_half_a_level(phase, bits):
    levels = quantise_phase(torch.tensor([phase]), bits)
    error = math.remainder(float(dequantise_levels(levels, bits)) - phase, 2 * math.pi)
    assert abs(error) <= math.pi / 2**bits + 1e-5
    assert levels.dtype == (torch.uint8 if bits <= 8 else torch.uint16)


@pytest.mark.parametrize(("bits", "levels"), [(8, [0, 128, 192, 0]), (10, [0, 512, 768, 0])])
def test_full_turn_wraps_to_level_zero(bits, levels):
    assert quantise_phase(torch.tensor([0, 1, -0.5, 2]) * math.pi, bits).tolist() == levels
