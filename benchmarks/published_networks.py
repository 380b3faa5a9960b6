"""Six published networks on held-out inputs, each by its paper's metric against its baseline."""

import argparse
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch

from phasecast import Bench, Cloud, Hologram, Renderer, Stack
from phasecast.ghost.readers.objects import read_objects
from phasecast.methods.plane_targets import PlaneTargets
from phasecast.methods.point_weights import compute_point_amplitudes
from phasecast.methods.registry import find_method
from phasecast.optics.camera import compute_intensity_sweep
from phasecast.optics.modulation import Modulator
from phasecast.optics.point_fringes import make_frequency_grid, make_point_spectrum
from phasecast.optics.propagation import Propagation
from phasecast.scenes.resize import fit_image
from phasecast.training import losses
from phasecast.training.multiplane import sample_shape_stack
from timing import time_interleaved_ms

CPU = torch.device("cpu")
INPUT_COUNT = 12


def simulate_planes(hologram: Hologram, render_input: Any) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the simulated and the target intensity, with the planes concatenated vertically."""
    bench = hologram.bench
    stack = render_input if isinstance(render_input, Stack) else Stack(render_input[None])
    target = PlaneTargets.from_stack(stack, bench, CPU).amplitude.square()
    planes = np.linspace(0, 1, len(target)) if len(target) > 1 else [0.5]
    panel_field = Modulator(bench, CPU).compute_panel_field(torch.tensor(hologram.levels))
    simulated = torch.cat(
        [*compute_intensity_sweep(bench, panel_field, [*map(bench.get_plane_distance_mm, planes)])]
    )
    return simulated.flatten(0, 1), target.flatten(0, 2)


def compute_accuracy(hologram: Hologram, render_input: Any) -> float:
    """Compute DeepCGH's accuracy, from 0 to 1."""
    return 1 - float(losses.compute_accuracy_loss(*simulate_planes(hologram, render_input)))


def compute_rmse(hologram: Hologram, render_input: Any) -> float:
    """Compute the RMS intensity error at the least-squares gain."""
    simulated, target = simulate_planes(hologram, render_input)
    return float(losses.compute_rmse(losses.apply_optimal_gain(simulated, target), target))


def compute_psnr(hologram: Hologram, render_input: Any) -> float:
    """Compute the PSNR of the intensity, in dB."""
    return -20 * np.log10(compute_rmse(hologram, render_input))


def compute_fringe_psnr(hologram: Hologram, cloud: Cloud) -> float:
    """Compute the PSNR of the real and imaginary parts against the sum of exact point waves."""
    bench = hologram.bench
    fy, fx = make_frequency_grid(bench.shape)
    y_px, x_px, nearness = torch.tensor(cloud.compute_grid_positions(bench)).T
    curvature = (nearness[:, None] - 0.5) * bench.depth_spreads_px[0] / 2
    rows, columns = (
        (
            2j
            * np.pi
            * (curvature * frequency.flatten() ** 2 - position_px[:, None] * frequency.flatten())
        ).exp()
        for position_px, frequency in ((y_px, fy), (x_px, fx))
    )
    amplitudes = compute_point_amplitudes(
        cloud, cloud.compute_grid_positions(bench), bench, rows.device
    )
    spectrum = rows.T * amplitudes @ columns * make_point_spectrum(bench.shape)
    field = torch.fft.ifft2(spectrum).cfloat()[None]
    exact = torch.view_as_real(Propagation(bench, square_pixels=False).adjoint(field))
    simulated = torch.view_as_real(torch.tensor(hologram.levels))
    value_range = exact.max() - exact.min()
    return float(losses.compute_psnr(simulated / value_range, exact / value_range))


def measure_row(
    name: str, metric: Callable[..., float], baseline: str, make_input: Callable[..., Any]
) -> str:
    """Return the table row that compares the network `name` with `baseline`."""
    card = find_method(name).card
    is_iterative = find_method(baseline).is_iterative
    assert card
    assert card.bench
    bench = card.bench if is_iterative else replace(card.bench, modulation="complex")
    inputs = [make_input(bench) for _ in range(INPUT_COUNT)]

    def evaluate_method(method: str) -> tuple[float, float]:
        render = Renderer(bench, method).render
        score = fmean(metric(render(render_input), render_input) for render_input in inputs)
        calls = [partial(render, render_input) for render_input in inputs]
        return score, time_interleaved_ms({method: calls}, 2)[method]

    network_result = evaluate_method(name)
    default_result = evaluate_method(baseline)
    equal_time_result = default_result
    for steps in range(1, 100) if is_iterative else ():
        if (equal_time_result := evaluate_method(f"{baseline}:{steps}"))[1] >= network_result[1]:
            break
    matches_baseline = (network_result[0] <= equal_time_result[0]) == (metric is compute_rmse)
    cells = [
        f"{score:.3g} in {ms:.1f} ms"
        for score, ms in (network_result, equal_time_result, default_result)
    ]
    cells.insert(1, f"`{baseline}`")
    metric_name = metric.__name__.removeprefix("compute_")
    return (
        f"| `{name}` | {' | '.join([metric_name, *cells, 'yes' if matches_baseline else 'no'])} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--digits", type=Path, help="MNIST's test digits; synthetic digits by default"
    )
    rng = np.random.default_rng(2**40)  # above every training seed
    digits = iter(read_objects(parser.parse_args().digits, (28, 28), binary=False))

    def make_stack(planes: int, bench: Bench) -> Stack:
        return Stack(sample_shape_stack(rng, planes, bench.roi_shape))

    def make_digit(bench: Bench) -> np.ndarray:
        return fit_image(next(digits), bench.roi_shape)

    print("| network | metric | it | baseline | in the same time | at its default | reaches it |")
    for case in (
        ("deepcgh", compute_accuracy, "gerchberg-saxton", partial(make_stack, 3)),
        ("deepcgh", compute_accuracy, "novo-cgh", partial(make_stack, 3)),
        ("mdhgn", compute_psnr, "layers", partial(make_stack, 5)),
        ("speckle-resnet", compute_rmse, "gerchberg-saxton", make_digit),
        (
            "volume-unet",
            compute_rmse,
            "gerchberg-saxton",
            lambda bench: Stack(np.stack([make_digit(bench) for _ in "123"])),
        ),
        ("binary-unet", compute_rmse, "ping-pong", make_digit),
        ("fringe-gan", compute_fringe_psnr, "points", lambda _: Cloud(rng.random((1000, 3)))),
    ):
        print(measure_row(*case), flush=True)


if __name__ == "__main__":
    main()
