"""The fitted bench parameters, scaled so that one learning rate suits them all."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from phasecast.optics.aberration import PUPIL_TERMS
from phasecast.optics.bench import Bench
from phasecast.optics.calibrated.imperfections import Imperfections
from phasecast.optics.complex_fields import make_phasor
from phasecast.optics.volume import compute_max_frequency

_POLYNOMIAL_COUNT = 7
_MAX_MODES = 192
_NEAR_SPREAD_PX = 100
_RESPONSE_KNOTS = 256
_RESPONSE_MODES = 12


def compute_mode_basis(length: int, count: int) -> Tensor:
    """Return an orthogonal basis, (length, count), of unit RMS: polynomials, then cosines."""
    position = torch.linspace(-1, 1, length, dtype=torch.float64)[:, None]
    order = torch.arange(min(count, length))
    cosines = (math.pi / 2 * order * (position + 1)).cos()
    basis, triangular = torch.linalg.qr(
        torch.where(order < _POLYNOMIAL_COUNT, position**order, cosines)
    )
    return (basis * triangular.diag().sign() * length**0.5).float()


class SmoothMap(nn.Module):
    """A smooth 2-D map over the panel, as a sum of separable modes."""

    rows: Tensor
    columns: Tensor
    order: Tensor
    mode_scales: Tensor

    def __init__(
        self, shape: tuple[int, int], counts: tuple[int, int], scale: float, min_degree: int = 0
    ) -> None:
        """Coarse modes are weighted by `scale`, and finer ones by less, so they move more slowly.

        Polynomials of a degree below `min_degree` are excluded.
        """
        super().__init__()
        rows, columns = (
            compute_mode_basis(side, count) for side, count in zip(shape, counts, strict=True)
        )
        row_order = torch.arange(rows.shape[1])[:, None]
        column_order = torch.arange(columns.shape[1])
        order = (row_order**2 + column_order**2) ** 0.5
        mode_scales = scale / (1 + (order / 3) ** 2) * (row_order + column_order >= min_degree)
        self.register_buffer("rows", rows, persistent=False)
        self.register_buffer("columns", columns, persistent=False)
        self.register_buffer("order", order, persistent=False)
        self.register_buffer("mode_scales", mode_scales, persistent=False)
        self.weights = nn.Parameter(torch.zeros_like(order))

    def forward(self, max_order: float) -> Tensor:
        """Return the map, (height, width), from the modes up to `max_order`."""
        coefficients = self.weights * self.mode_scales * (self.order <= max_order)
        return self.rows @ coefficients @ self.columns.T


class BenchParameters(nn.Module):
    """Trainable imperfections, initially an ideal bench whose levels span `turns` of phase.

    A lens term on the panel, the distance and the camera's magnification are not separately
    identifiable, nor are a tilt and the camera's position. The wavefront has neither term.
    """

    slopes: Tensor
    pupil_basis: Tensor

    def __init__(self, bench: Bench, turns: float = 1) -> None:
        super().__init__()
        self.turns = turns
        self.has_variation = False
        self.max_order = math.inf
        self._spread_px = math.copysign(bench.diffraction_spreads_px[0], bench.common_distance_mm)
        self._mm_per_spread_px = bench.pitch_um**2 / bench.wavelengths_nm[0]
        self._fresnel_zone_px = (bench.diffraction_spreads_px[0] + 100) ** 0.5
        rows, columns = (min(side // 4, _MAX_MODES) for side in bench.shape)
        self.log_beam = SmoothMap(bench.shape, (rows, columns), 1)
        self.wavefront = SmoothMap(bench.shape, (rows, columns), 3, min_degree=3)
        # Unmodulated light has the panel's wavefront; the cover glass's reflection does not.
        self.unmodulated = nn.Parameter(torch.zeros(2))
        self.reflected = nn.ModuleList(SmoothMap(bench.shape, (12, 12), 0.1) for _ in range(2))
        self.log_slope = nn.Parameter(torch.zeros(_RESPONSE_MODES))
        self.crosstalk = nn.Parameter(torch.zeros(3, 3))
        self.distance = nn.Parameter(torch.zeros(()))
        self.astigmatism = nn.Parameter(torch.zeros(2))
        self.pupil = nn.Parameter(torch.zeros(len(PUPIL_TERMS) - 3))
        self.variation = nn.Parameter(torch.zeros(3, 5))
        slopes = compute_mode_basis(_RESPONSE_KNOTS - 1, _RESPONSE_MODES) / (
            1 + torch.arange(_RESPONSE_MODES)
        )
        self.register_buffer("slopes", slopes, persistent=False)
        self.register_buffer("pupil_basis", _compute_pupil_basis(bench), persistent=False)

    def forward(self) -> Imperfections:
        """Convert the parameters to physical imperfections."""
        phase_increments = (self.slopes @ self.log_slope).exp() * (2 * math.pi / _RESPONSE_KNOTS)
        response = self.turns * torch.cat(
            [phase_increments.new_zeros(1), phase_increments.cumsum(0)]
        )
        in_pupil, on_panel = self._split_astigmatism()
        y, x = (
            torch.arange(len(basis)).to(basis) + (1 - len(basis)) / 2
            for basis in (self.wavefront.rows, self.wavefront.columns)
        )
        y = y[:, None]
        wavefront = self.wavefront(self.max_order) + math.pi * (
            on_panel[0] * (x * x - y * y) + 2 * on_panel[1] * x * y
        )
        reflected = torch.complex(*(part(self.max_order) for part in self.reflected))
        reflected = reflected * make_phasor(-wavefront)
        tap_scales = self.crosstalk.new_tensor([0.5, 0.2, 0.05])
        crosstalk = self.crosstalk * tap_scales * tap_scales[:, None] * 2
        # The symmetric kernel uses each off-centre tap twice, and must sum to 1.
        tap_counts = tap_scales.new_tensor([1, 2, 2])
        crosstalk[0, 0] += 1 - tap_counts @ crosstalk @ tap_counts
        quadratic_terms = math.pi / 4 * torch.stack([in_pupil[0], 2 * in_pupil[1], -in_pupil[0]])
        return Imperfections(
            beam=self.log_beam(self.max_order).exp(),
            wavefront=wavefront,
            undiffracted=reflected + 0.3 * torch.view_as_complex(self.unmodulated),
            response=response - response[_RESPONSE_KNOTS // 2],
            crosstalk=crosstalk,
            distance_error_mm=self.distance * self._fresnel_zone_px * 2 * self._mm_per_spread_px,
            pupil=self.pupil_basis @ self.pupil
            + functional.pad(quadratic_terms, (0, len(self.pupil))),
            variation=5 * self.variation
            if self.has_variation
            else torch.zeros_like(self.variation),
        )

    def compute_stretch(self) -> Tensor:
        """Return the 2 x 2 matrix by which the panel's astigmatism maps the beam's (x, y)."""
        axial, oblique = self._spread_px * self._split_astigmatism()[1]
        return torch.stack([1 + axial, oblique, oblique, 1 - axial]).view(2, 2)

    def _split_astigmatism(self) -> tuple[Tensor, Tensor]:
        """Return the pupil's part, as a diffraction spread, and the panel's, as an inverse spread.

        A camera cannot distinguish them. Panels are seldom flat, and attributing their astigmatism
        to the pupil would stretch the image, so it goes to the panel unless the distance is short.
        """
        spreads_px = self.astigmatism * 2 * self._fresnel_zone_px
        denominator = self._spread_px**2 + _NEAR_SPREAD_PX**2
        return spreads_px * _NEAR_SPREAD_PX**2 / denominator, spreads_px / denominator


def _compute_pupil_basis(bench: Bench) -> Tensor:
    """Return combinations of pupil terms that are orthogonal in the band that reaches the image."""
    band = torch.linspace(-2, 2, 33, dtype=torch.float64) * compute_max_frequency(bench)
    terms = torch.stack([(band[:, None] ** j * band**i).flatten() for j, i in PUPIL_TERMS], 1)
    free_terms = torch.eye(len(PUPIL_TERMS), dtype=torch.float64)[:, 3:]
    _, triangular = torch.linalg.qr(terms @ free_terms)
    return (free_terms @ torch.linalg.inv(triangular) * len(terms) ** 0.5).float()
