"""NearNet: a few learned steps of gradient descent, for a near bench with no iris.

There a phase panel's unused light cannot miss the image, so no encoding of a field works, and the
phase must instead move the light from dark areas to bright ones.
"""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from phasecast.networks.phasenet.axis_features import AxisGeometry, AxisNet
from phasecast.networks.phasenet.tile_net import Gates, TileNet
from phasecast.networks.weight_files import get_pretrained_path, load_weights
from phasecast.optics.bench import WHITE_LEVEL, Bench
from phasecast.optics.camera import sharpen_amplitude
from phasecast.optics.focus_interpolation import FocusedModel
from phasecast.optics.forward_model import ForwardModel
from phasecast.optics.order_focus import OrderFocuser
from phasecast.optics.propagation import Propagation
from phasecast.optics.subpixel_models import PropagatedSamples, average_intensity
from phasecast.optics.volume import to_plane_indices

# `fast` stops after the first steps, which sample each pixel's centre only.
STEP_COUNTS = {"fast": 8, "fine": 14}


@dataclass(frozen=True)
class NearPlan:
    """The precomputed values that depend on the bench, and not on the image."""

    panel_shape: tuple[int, int]
    gates: Gates
    models: list[PropagatedSamples]  # one for each step
    focuser: OrderFocuser | None


class NearNet(nn.Module):
    """Each step is normalised gradient descent with momentum, plus a convolutional correction."""

    def __init__(self, preset: str = "near", scale: int = 1) -> None:
        super().__init__()
        self.preset = preset
        step_count = STEP_COUNTS["fine"]
        width = 16 * scale
        self.correction = TileNet(7, 1, tile=2, width=width, depth=1)
        self.gating = AxisNet(width, is_on_panel=True)
        self.step_gates = nn.Parameter(torch.zeros(step_count, width))
        # For each step: the rate, momentum, variance decay, epsilon and gain of the target.
        self.coefficients = nn.Parameter(torch.zeros(step_count, 5))
        self.to(memory_format=torch.channels_last)

    @classmethod
    def load(cls) -> Self:
        """Load the pretrained weights, in eval mode."""
        with torch.random.fork_rng(devices=[]):  # preserves the caller's random state
            network = cls()
        load_weights(network, network.preset, get_pretrained_path(network.preset))
        return network.eval()

    def prepare(self, bench: Bench, dtype: torch.dtype, step_count: int) -> NearPlan:
        """Precompute the plan for `step_count` steps on `bench`, with convolutions in `dtype`."""
        device = self.coefficients.device
        gates = self.gating.compute_gates(
            AxisGeometry.from_bench(bench, device), self.correction.tile, dtype
        )
        if bench.depth_range_mm:
            focuser = OrderFocuser(bench, device)
            model = PropagatedSamples.from_bench(bench, device, focuser.region)
            return NearPlan(bench.shape, gates, [model] * step_count, focuser)
        models = [PropagatedSamples([Propagation(bench, device)])] * STEP_COUNTS["fast"]
        if step_count > len(models):  # Later steps alternate between the pixel's two diagonals.
            corners = PropagatedSamples.from_bench(bench, device).propagations
            models += [
                PropagatedSamples(corners[i % 2 :: 2]) for i in range(len(models), step_count)
            ]
        return NearPlan(bench.shape, gates, models, None)

    def forward(self, amplitude: Tensor, plan: NearPlan, nearness: Tensor | None = None) -> Tensor:
        """Return the panel's phase in radians, (colours, height, width).

        `amplitude` is (colours, roi height, roi width), scaled by `scale_to_white_level`. A plan
        with a depth range also takes the scene's `nearness`, (1, roi height, roi width).
        """
        return self.compute_steps(amplitude, plan, nearness)[-1]

    def compute_steps(
        self, amplitude: Tensor, plan: NearPlan, nearness: Tensor | None = None
    ) -> list[Tensor]:
        """Return the phase after each step of `plan` that ends a preset."""
        models: list[ForwardModel] = [*plan.models]
        if plan.focuser and nearness is not None:
            weights = plan.focuser.compute_weights(to_plane_indices(nearness))
            models = [FocusedModel(model, plan.focuser, weights) for model in models]
        target = sharpen_amplitude(amplitude * WHITE_LEVEL**0.5, 0.1)
        phase = step = variance = amplitude.new_zeros(len(amplitude), *plan.panel_shape)
        row_gates, column_gates = plan.gates
        results = []
        for index, model in enumerate(models):
            # The factor lets these few values move as quickly as the convolutions in training.
            rate, momentum, decay, epsilon, gain = 8 * self.coefficients[index]
            samples, pull_back = model.linearise(phase)
            inverse_amplitude = (average_intensity(samples) + 1e-3).rsqrt()
            descent = pull_back(samples * (target * (0.2 * gain).exp() * inverse_amplitude - 1))
            variance = torch.lerp(
                variance, descent * descent, (decay - 1).sigmoid() if index else 1
            )
            normalised = descent * (variance + 1e-3 * (2 * epsilon).exp()).rsqrt()
            planes = [normalised, 4 * descent, 3 * step, *_compute_slope_planes(phase)]
            step_gates = (1 + 4 * self.step_gates[index, :, None, None]).to(row_gates.dtype)
            (learned,) = self.correction(planes, (row_gates * step_gates, column_gates))
            step = 0.3 * rate.exp() * normalised + (0.5 + 0.5 * momentum) * step + 0.2 * learned
            phase = phase + step
            if index + 1 in STEP_COUNTS.values():
                results.append(phase)
        return results


def _compute_slope_planes(phase: Tensor) -> list[Tensor]:
    """Return the cosine and sine of the phase difference to the next row and the next column."""
    differences = (
        functional.pad(phase.diff(dim=-2), (0, 0, 0, 1)),
        functional.pad(phase.diff(dim=-1), (0, 1)),
    )
    return [plane for difference in differences for plane in (difference.cos(), difference.sin())]
