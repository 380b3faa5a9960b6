import hashlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import hadamard
from scipy.ndimage import label

from phasecast import PhasecastError, make_mask, simulate_signals, speed_limits
from phasecast.ghost.masks.hadamard import list_walsh_index_pairs, make_walsh_matrix
from phasecast.ghost.masks.validation import expand_patterns
from support.ghost import DIGITS, simulate_reference_signals


@given(st.sampled_from(["heuristic", "random-condensed", "random"]), st.integers(2, 128), st.data())
def test_mask_of_any_size_is_binary_and_deterministic(kind, size, data):
    count = data.draw(st.integers(2, min(size**2, 300)))
    mask = make_mask(kind, size, count)
    assert (mask.shape, mask.dtype, mask.max() <= 1) == ((size, count + size - 1), "uint8", True)
    assert np.array_equal(mask, make_mask(kind, size, count))


def test_printable_masks_match_pinned_hash():
    kinds = "heuristic", "random-condensed", "random", "learned"
    data = b"".join(
        make_mask(kind, 32, count).tobytes() for kind in kinds for count in (64, 128, 256)
    )
    assert hashlib.sha256(data).hexdigest()[:16] == "6c93fedfbadfbe22"


def test_heuristic_order_correlates_better_with_hadamard_patterns_than_random_order():
    vertical, horizontal = make_walsh_matrix(32)[
        list_walsh_index_pairs(32, "sequency")[:256].T
    ].astype(float)
    hadamard_patterns = (vertical[:, :, None] * horizontal[:, None]).reshape(256, -1)
    heuristic, random = (
        ((2 * expand_patterns(make_mask(kind, 32, 256)).reshape(256, -1) - 1) @ hadamard_patterns.T)
        .max(1)
        .mean()
        for kind in ("heuristic", "random-condensed")
    )
    assert heuristic > 1.3 * random


def test_hadamard_sets_are_three_orderings_of_sylvester_matrix():
    sets = {
        kind: make_mask(f"hadamard-{kind}", 8, 64)
        for kind in ("natural", "sequency", "cake-cutting")
    }
    assert np.array_equal(2 * sets["natural"].reshape(64, 64).astype(int) - 1, hadamard(64))
    assert (
        len({frozenset(pattern.tobytes() for pattern in patterns) for patterns in sets.values()})
        == 1
    )
    region_counts = [label(pattern)[1] + label(1 - pattern)[1] for pattern in sets["cake-cutting"]]
    sign_changes = [
        (np.diff(pattern[0]) != 0).sum() + (np.diff(pattern[:, 0]) != 0).sum()
        for pattern in sets["sequency"]
    ]
    assert (region_counts, sign_changes) == (sorted(region_counts), sorted(sign_changes))


@pytest.mark.parametrize("size", [5, 8])
def test_complete_paired_fourier_set_is_orthogonal_basis(size):
    patterns = make_mask("fourier", size, size**2, paired=True).reshape(-1, size**2)
    gram = (patterns[::2] - patterns[1::2]) @ (patterns[::2] - patterns[1::2]).T
    assert np.allclose(gram, np.diag(gram.diagonal()), atol=1e-3)
    assert (gram.diagonal().min() > size, patterns.min() >= 0) == (True, True)


def test_simulated_signal_matches_cross_correlation_with_mask():
    mask = make_mask("heuristic")
    assert np.allclose(
        simulate_signals(DIGITS, mask, noise=0), simulate_reference_signals(DIGITS, mask, noise=0)
    )


def test_speed_limits_match_published_formulas():
    limits = speed_limits(wavelength_nm=500, distance_mm=100, sample_rate_hz=1e6, pixel_um=50)
    assert limits.coherence_limit_m_s == pytest.approx(500e-9 * 0.1 * 1e6 / (50e-6 * 128))
    assert limits.imaging_time_ms == pytest.approx(1e3 * 159 * 50e-6 / limits.speed_m_s)
    assert limits.without_overlap_ms / limits.imaging_time_ms == pytest.approx(128 * 32 / 159)


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (("random", 129, 10), "size must be from 2 to 128"),
        (("heuristic", 8, 65), "to size squared"),
        (("learned", 32, 100), "--learn-mask"),
        (("hadamard-natural", 12, 10), "power of 2"),
        (("speckle",), "no kind"),
    ],
)
def test_invalid_mask_parameters_are_rejected(options, expected_message):
    with pytest.raises(PhasecastError, match=expected_message):
        make_mask(*options)
