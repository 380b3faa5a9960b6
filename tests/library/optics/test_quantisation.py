import math
import tomllib
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from phasecast import Bench, Hologram, Pattern
from phasecast.errors import BenchError, ImageError
from phasecast.optics.quantisation import Quantiser
from support.sample_data import COLOUR_BENCH
from support.subframes import IDEAL_BENCH, PLM_BENCH, PLM_LEVELS, PLM_TURNS

CPU = torch.device("cpu")
PHASE = torch.linspace(-10, 10, 80 * 112).view(1, 80, 112)
COLOUR_TURNS = [[0, 0.3, 0.6], [0, 0.4, 0.8], [0, 0.5, 1.2]]


def wrap_phase(phase):
    return (phase + math.pi) % math.tau - math.pi


def test_a_bench_without_the_keys_is_stored_without_them():
    keys = {"subframe_count", "phase_levels_turns", "eyepiece_focal_length_mm"}
    assert not keys & IDEAL_BENCH.to_dict().keys()
    assert repr(PLM_BENCH) == repr(IDEAL_BENCH)  # A calibration's checkpoint stores it.


@pytest.mark.parametrize("turns", [PLM_TURNS, COLOUR_TURNS])
def test_the_keys_survive_a_bench_file(turns):
    bench = replace(COLOUR_BENCH, subframe_count=24, phase_levels_turns=turns)
    assert Bench.parse(tomllib.loads(bench.to_toml())) == bench
    assert Bench.parse(bench.to_dict()) == bench


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"subframe_count": 0}, "from 1 to 32"),
        ({"subframe_count": 33}, "from 1 to 32"),
        ({"subframe_count": 2.5}, "subframe_count"),
        ({"subframe_count": 8, "width": 4096, "height": 2400}, "from 1 to 6 for a panel"),
        ({"phase_levels_turns": [0, 1]}, "1 differ modulo 1"),
        ({"phase_levels_turns": [0, 90, 180]}, "contains 90"),
        ({"phase_levels_turns": [0, math.nan]}, "contains nan"),
        ({"phase_levels_turns": "plm"}, "phase_levels_turns"),
        ({"phase_levels_turns": COLOUR_TURNS}, "has 3 lists"),
        ({"phase_levels_turns": PLM_TURNS, "bits": 4}, "set bits = 8"),
        ({"phase_levels_turns": [0, 0.5], "modulation": "binary"}, "needs a phase panel"),
    ],
)
def test_invalid_keys_are_rejected(keys, message):
    with pytest.raises(BenchError, match=message):
        Bench.parse(IDEAL_BENCH.to_dict() | keys)


@settings(max_examples=8, derandomize=True, deadline=None)
@given(st.sets(st.integers(0, 99), min_size=2, max_size=20), st.sampled_from([8, 10]))
def test_rounding_selects_the_nearest_of_the_panels_phases(hundredths, bits):
    turns = [value / 100 - 2 for value in hundredths]
    quantiser = Quantiser(replace(IDEAL_BENCH, phase_levels_turns=turns, bits=bits), CPU)
    distances = wrap_phase(PHASE[..., None] - math.tau * torch.tensor(turns)).abs()
    errors = wrap_phase(quantiser.round_phase(PHASE) - PHASE).abs()
    torch.testing.assert_close(errors, distances.amin(-1), atol=2e-3, rtol=0)
    expected_levels = {round(turn * 2**bits) % 2**bits for turn in turns}
    assert set(quantiser.to_levels(PHASE).numpy().flat) == expected_levels


def test_each_colour_is_rounded_to_its_own_phases():
    bench = replace(COLOUR_BENCH, phase_levels_turns=COLOUR_TURNS, subframe_count=2)
    phase = torch.linspace(0, 7, bench.width).expand(3, *bench.shape)
    for hologram in (Hologram.from_phase(phase, bench), Pattern("grating").hologram(bench)):
        levels = [set(hologram.levels[:, colour].flat) for colour in range(3)]
        assert levels == [{0, 77, 154}, {0, 102, 205}, {0, 128, 51}]


def test_the_errors_of_subframes_cancel_better_than_those_of_the_nearest_levels():
    quantiser = Quantiser(PLM_BENCH, CPU)
    targets = PHASE + math.tau * torch.arange(8)[:, None, None, None] / 8
    joint, separate = (
        wrap_phase(rounded - targets).mean(0).std()
        for rounded in (quantiser.round_subframes(PHASE), quantiser.round_phase(targets))
    )
    assert joint < 0.5 * separate
    assert set(quantiser.to_subframe_levels(PHASE).numpy().flat) == PLM_LEVELS


@pytest.mark.parametrize("bits", [8, 10])
def test_subframes_survive_a_png(bits):
    bench = replace(COLOUR_BENCH, subframe_count=3, bits=bits)
    phase = torch.rand(bench.levels_shape, generator=torch.Generator().manual_seed(0)) * 7
    hologram = Hologram.from_phase(phase, bench)
    np.testing.assert_array_equal(Hologram.load(hologram.to_png(), bench).levels, hologram.levels)
    for subframe_count in (1, 2):
        with pytest.raises(ImageError, match=r"\(3, 3, 96, 160\)"):
            Hologram.load(hologram.to_png(), replace(bench, subframe_count=subframe_count))


def test_a_file_of_one_frame_is_shown_in_every_subframe():
    single = Hologram.from_phase(PHASE, IDEAL_BENCH)
    levels = Hologram.load(single.to_png(), PLM_BENCH).levels
    assert levels.shape == PLM_BENCH.levels_shape
    assert (levels == single.levels).all()
