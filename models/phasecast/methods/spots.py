"""`spots`: weighted Gerchberg-Saxton between the panel and a list of foci, with no FFT.

Each spot's wave is separable, so propagation in either direction is one matrix product, and a spot
need not lie on a grid. The spots' phases are optimised on a subsample of the rows and columns. They
are then fixed, and the weights are equalised on the whole panel.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from phasecast.methods.plane_targets import make_random_phase
from phasecast.optics.bench import Bench
from phasecast.optics.complex_fields import make_phasor, split_complex, to_unit_phasor
from phasecast.optics.fourier_lens import compute_pixel_envelope, make_focusing_wave
from phasecast.runtime.device import Device
from phasecast.scenes.spots import Spots

_TARGET_UNIFORMITY = 0.996
_MAX_WEIGHT_ITERATIONS = 30
_ANDERSON_HISTORY_SIZE = 4
_CPU_BLOCK_VALUES = 2**17


class SpotBasis(NamedTuple):
    """The wave that focuses at each spot, as the outer product of a y factor and an x factor."""

    y_waves: Tensor  # (groups, height); a group is all the spots with the same y and z
    x_waves: Tensor  # (spots, width)
    group_indices: Tensor  # (spots,)

    @classmethod
    def from_spots(cls, spots: Spots, bench: Bench, device: torch.device) -> SpotBasis:
        """Compute the waves of `spots` at the panel of `bench`."""
        positions = torch.tensor(spots.positions_um)
        group_positions, group_indices = positions[:, 1:].unique(dim=0, return_inverse=True)
        y_waves = make_focusing_wave(bench, bench.height, *group_positions.T)
        x_waves = make_focusing_wave(bench, bench.width, *positions[:, ::2].T)
        return cls(y_waves.to(device), x_waves.to(device), group_indices.to(device))

    def sum_groups(self, coefficients: Tensor) -> Tensor:
        """Return each group's weighted sum of x waves. `y_waves.T` times it is the panel's field.

        `coefficients` is (spots,), and the result is (groups, width).
        """
        rows = coefficients.new_zeros(len(self.y_waves), self.x_waves.shape[1])
        return rows.index_add_(0, self.group_indices, coefficients[:, None] * self.x_waves)

    def project_field(self, field: Tensor) -> Tensor:
        """Project `field`, (height, width), onto each spot's wave. The whole beam gives 1."""
        return self._project_rows(self.y_waves.conj() @ field)

    def simulate_phase_only(self, coefficients: Tensor) -> Tensor:
        """Return each spot's complex amplitude from the phase of the waves' weighted sum.

        On a CPU the panel is processed in blocks that fit the cache.
        """
        rows = self.sum_groups(coefficients)
        projected_rows = torch.zeros_like(rows)
        block_height = max(_CPU_BLOCK_VALUES // rows.shape[1], 1)
        blocks = [self.y_waves] if coefficients.is_cuda else self.y_waves.split(block_height, 1)
        for block in blocks:
            projected_rows.addmm_(block.conj_physical(), to_unit_phasor(block.T @ rows))
        return self._project_rows(projected_rows)

    def _project_rows(self, rows: Tensor) -> Tensor:
        return (rows[self.group_indices] * self.x_waves.conj()).mean(1) / self.y_waves.shape[1]

    def compute_gram_matrix(self) -> Tensor:
        """Return the normalised inner products of the waves, (spots, spots)."""
        y_gram = self.y_waves.conj() @ self.y_waves.T / self.y_waves.shape[1]
        x_gram = self.x_waves.conj() @ self.x_waves.T / self.x_waves.shape[1]
        return y_gram[self.group_indices][:, self.group_indices] * x_gram


def compute_spot_envelope(spots: Spots, bench: Bench) -> Tensor:
    """Return the fraction of each spot's amplitude that the square pixels' sinc envelope passes."""
    return compute_pixel_envelope(bench, torch.tensor(spots.positions_um[:, :2])).prod(1)


def compute_uniformity(powers: Tensor) -> float:
    """Return 1 - (max - min) / (max + min) of `powers`."""
    return float(2 * powers.min() / (powers.max() + powers.min()))


def build_spots(bench: Bench, device: Device, steps: int) -> Callable[[Spots], Tensor]:
    """Build a solver that returns phase in radians, (1, height, width)."""

    def solve_spots(spots: Spots) -> Tensor:
        spots.check_within_field(bench)
        basis = SpotBasis.from_spots(spots, bench, device.torch)
        target = torch.tensor(spots.weights).sqrt() / compute_spot_envelope(spots, bench)
        target = target.float().to(device.torch)
        min_samples = 13 * math.sqrt(max(len(target), 100))
        sampled_basis = SpotBasis(
            _subsample_waves(basis.y_waves, min_samples),
            _subsample_waves(basis.x_waves, min_samples),
            basis.group_indices,
        )
        weights = target
        phasors = make_phasor(make_random_phase(target.shape, device.torch))
        extrapolated_phasors = phasors
        for _ in range(steps):
            amplitudes = sampled_basis.simulate_phase_only(weights * extrapolated_phasors)
            weights = weights * (0.5 * _compute_log_error(amplitudes, target)).exp()
            extrapolated_phasors = (1.4 * amplitudes.sgn() - 0.4 * phasors).sgn()
            phasors = amplitudes.sgn()
        coefficients = _equalise_weights(basis, weights, phasors, target) * phasors
        real, imag = split_complex(basis.y_waves.T @ basis.sum_groups(coefficients))
        return torch.atan2(imag, real)[None]

    return solve_spots


def _subsample_waves(waves: Tensor, min_samples: float) -> Tensor:
    """Subsample the pixels, with the stride at which the waves and their harmonics alias least."""

    def compute_overlaps(samples: Tensor) -> Tensor:
        harmonics = samples, samples * samples
        return torch.cat([harmonic @ harmonic.mH for harmonic in harmonics]) / samples.shape[1]

    def compute_aliasing(samples: Tensor) -> float:
        return float((compute_overlaps(samples) - exact_overlaps).norm())

    max_stride = int(waves.shape[1] / min_samples)
    if max_stride < 2:
        return waves
    exact_overlaps = compute_overlaps(waves)
    strides = range(max_stride // 2 + 1, max_stride + 1)
    candidates = (waves[:, stride // 2 :: stride] for stride in strides)
    return min(candidates, key=compute_aliasing).contiguous()


def _compute_log_error(amplitudes: Tensor, target: Tensor) -> Tensor:
    """Return log(target / |amplitudes|), less its mean, clamped to ±1."""
    log_ratios = (target / (amplitudes.abs() + 1e-9)).log()
    return (log_ratios - log_ratios.mean()).clamp(-1, 1)


class _WeightIteration(NamedTuple):
    score: float  # the uniformity
    log_weights: Tensor
    log_error: Tensor


def _equalise_weights(basis: SpotBasis, weights: Tensor, phasors: Tensor, target: Tensor) -> Tensor:
    """Return the most uniform weights found by Anderson mixing of the last few iterations."""
    history: list[_WeightIteration] = []
    log_weights = weights.log()
    for _ in range(_MAX_WEIGHT_ITERATIONS):
        amplitudes = basis.simulate_phase_only(log_weights.exp() * phasors)
        score = compute_uniformity((amplitudes.abs() / target) ** 2)
        history.append(_WeightIteration(score, log_weights, _compute_log_error(amplitudes, target)))
        if score >= _TARGET_UNIFORMITY:
            break
        recent = history[-_ANDERSON_HISTORY_SIZE:]
        iterates = torch.stack([iteration.log_weights for iteration in recent]).double()
        errors = torch.stack([iteration.log_error for iteration in recent]).double()
        gram = errors @ errors.T
        ridge = (1e-6 * gram.trace() + 1e-20) * torch.eye(len(gram), device=gram.device)
        mixing = torch.linalg.solve(gram + ridge, torch.ones_like(gram[0]))
        log_weights = (mixing / mixing.sum() @ (iterates + 0.8 * errors)).float().clamp(-20, 20)
    return max(history, key=lambda iteration: iteration.score).log_weights.exp()
