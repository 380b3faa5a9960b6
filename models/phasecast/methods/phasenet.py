"""`fast` and `fine`: PhaseNet without and with its refiners, or on a near bench NearNet."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from phasecast.networks.near_net import STEP_COUNTS, NearNet
from phasecast.networks.phasenet.network import PhaseNet, build_ideal_model
from phasecast.optics.bench import Bench
from phasecast.optics.quantisation import estimate_veil, subtract_veil
from phasecast.optics.separable import PHASE_ONLY_TOLERANCE, SMOOTH_FIELD_TOLERANCE
from phasecast.optics.stray_light import is_near_bench
from phasecast.optics.volume import Volume
from phasecast.runtime.device import Device
from phasecast.scenes.target import Target

# Maps the amplitude and the nearness to the phase, on the canonical bench.
type _CanonicalSolver = Callable[[Tensor, Tensor | None], Tensor]


def build(bench: Bench, device: Device, preset: str) -> Callable[[Target], Tensor]:
    """Build a solver from the pretrained network for `preset` on `bench`."""
    solve = _build_pretrained_solver(bench, device, preset)
    if not bench.has_coarse_levels:
        return solve
    veils = [estimate_veil(colour) for colour in bench.split_by_colour()]
    veil = torch.tensor(veils, device=device.torch)[:, None, None]
    return lambda target: solve(replace(target, amplitude=subtract_veil(target.amplitude, veil)))


def _build_pretrained_solver(
    bench: Bench, device: Device, preset: str
) -> Callable[[Target], Tensor]:
    if is_near_bench(bench):
        return build_network_solver(NearNet.load(), bench, device, STEP_COUNTS[preset])
    # Refinement costs more with depth, so `fine` then uses separate weights with one refiner fewer.
    if preset == "fine" and bench.depth_range_mm:
        preset = "fine-depth"
    return build_network_solver(PhaseNet.load(preset), bench, device)


def build_network_solver(
    network: PhaseNet | NearNet,
    bench: Bench,
    device: Device,
    near_step_count: int = STEP_COUNTS["fine"],
) -> Callable[[Target], Tensor]:
    """Build a solver that runs `network` and returns phase in radians, (colours, height, width)."""
    if not bench.is_uniform:  # A network's plan has one iris, and one sign of the distance.
        solvers = [
            build_network_solver(network, colour, device, near_step_count)
            for colour in bench.split_by_colour()
        ]
        return lambda target: torch.cat(
            [solve(colour) for solve, colour in zip(solvers, target.split_by_colour(), strict=True)]
        )
    network.to(device.torch).requires_grad_(False)
    if isinstance(network, NearNet):
        solve = _prepare_near_net(network, bench, device, near_step_count)
    else:
        solve = _prepare_phasenet(network, bench, device)

    # Two exact symmetries reduce any bench to the form that the network was trained on: transposing
    # rows and columns, and negating both the distance and the phase.
    def solve_target(target: Target) -> Tensor:
        if bench.is_portrait:
            nearness = None if target.nearness is None else target.nearness.mT.contiguous()
            phase = solve(target.amplitude.mT.contiguous(), nearness).mT
        else:
            phase = solve(target.amplitude, target.nearness)
        return -phase if bench.common_distance_mm < 0 else phase

    return solve_target


def _prepare_phasenet(network: PhaseNet, bench: Bench, device: Device) -> _CanonicalSolver:
    canonical_bench = bench.to_canonical()
    volume = None
    if bench.depth_range_mm:
        volume = Volume(
            canonical_bench,
            device.torch,
            is_mirrored=bench.common_distance_mm < 0,
            allows_half=device.has_tensor_cores,
        )
    tolerance = PHASE_ONLY_TOLERANCE if network.refiners else SMOOTH_FIELD_TOLERANCE
    # Separable FFTs pay only with refiners, and would change the levels of version 1's weights.
    if not (device.has_tensor_cores or (network.refiners and network.encoder.version > 1)):
        tolerance = 0
    model = build_ideal_model(
        canonical_bench, device.torch, volume, tolerance, device.has_tensor_cores
    )
    plan = network.prepare(canonical_bench, model, device.dtype, volume=volume)
    return lambda amplitude, nearness: network(amplitude, plan, nearness)


def _prepare_near_net(
    network: NearNet, bench: Bench, device: Device, step_count: int
) -> _CanonicalSolver:
    plan = network.prepare(bench.to_canonical(), device.dtype, step_count)

    def solve(amplitude: Tensor, nearness: Tensor | None) -> Tensor:
        if nearness is not None and bench.common_distance_mm < 0:
            nearness = 1 - nearness
        return network(amplitude, plan, nearness)

    return solve
