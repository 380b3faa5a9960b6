"""The time that `gradient` and Adam from a random phase take to reach one quality."""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import numpy as np
import torch

from phasecast import Bench, Hologram, Renderer, simulate_intensity
from phasecast.training.losses import apply_optimal_gain
from render import compute_amplitude, score_hologram
from workloads import BENCHES, load_test_images

TARGET_DB = 40
# Adam gets the best of these learning rates and first moments, for each image.
ADAM_SETTINGS = (0.1, 0.9), (0.3, 0.9), (0.3, 0.7)
MAX_STEPS = 300


def time_adam_s(bench: Bench, image: np.ndarray, learning_rate: float, momentum: float) -> float:
    """Return the time to TARGET_DB at the best gain, before quantisation; infinity if never."""
    target = torch.from_numpy(compute_amplitude(image))
    noise = torch.rand(1, *bench.shape, generator=torch.Generator().manual_seed(0))
    phase = (noise - 0.5).requires_grad_()
    optimiser = torch.optim.Adam([phase], learning_rate, (momentum, 0.999), eps=1e-12)
    simulate_intensity(phase, bench)  # Builds the kernels.
    start = time.perf_counter()
    for _ in range(MAX_STEPS):
        amplitude = apply_optimal_gain((simulate_intensity(phase, bench) + 1e-8).sqrt(), target)
        loss = (amplitude - target).square().mean()
        if -10 * loss.detach().log10() >= TARGET_DB:
            return time.perf_counter() - start
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    return float("inf")


def time_gradient_s(bench: Bench, image: np.ndarray) -> float:
    """Return the time of `gradient` with the fewest steps whose levels reach TARGET_DB."""
    for step_count in (*range(2, 40, 2), 60, 100):
        render: Callable[..., Hologram] = Renderer(bench, f"gradient:{step_count}", "cpu").render
        start = time.perf_counter()
        hologram = render(image)
        elapsed_s = time.perf_counter() - start
        if score_hologram(hologram, image)[0] >= TARGET_DB:
            return elapsed_s
    return float("inf")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pictures", type=Path)
    bench = BENCHES["unfiltered"]
    times_s = []
    for image in load_test_images(bench, parser.parse_args().pictures):
        adam_s = [time_adam_s(bench, image, *settings) for settings in ADAM_SETTINGS]
        times_s.append((time_gradient_s(bench, image), adam_s[0], min(adam_s)))
    gradient_s, default_s, best_s = map(median, zip(*times_s, strict=True))
    print(f"Median time to {TARGET_DB} dB: gradient {gradient_s:.2f} s")
    print(f"Adam at {ADAM_SETTINGS[0]}: {default_s:.2f} s; at its best settings: {best_s:.2f} s")


if __name__ == "__main__":
    main()
