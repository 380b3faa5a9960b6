"""`multiplex`: its time to one quality against Adam, or with --video its frame rate and quality."""

import argparse
import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from gpu import measure_graph_ms
from phasecast import Bench, Hologram, Renderer, read_depth, read_picture
from phasecast.methods.exposure import ExposureMeter
from phasecast.methods.multiplex_solvers import STILL_OVERSAMPLING
from phasecast.methods.plane_targets import make_random_phase
from phasecast.optics.camera import compute_intensity_sweep
from phasecast.optics.complex_fields import make_phasor
from phasecast.optics.incoherent_stack import MAX_FOCUS_INDEX, IncoherentStack
from phasecast.optics.plane_subsets import PlaneSubsets
from phasecast.optics.quantisation import Quantiser
from phasecast.optics.spectrum_models import build_ideal_spectrum
from phasecast.optics.subpixel_models import average_intensity
from phasecast.scenes.rgbd_image import RgbdImage, fit_rgbd
from phasecast.scenes.target import compute_target_amplitude
from phasecast_server.cli.demo.sample_scene import draw_sample_scene
from workloads import RGB_NM

STILL_BENCH = Bench(512, 440, 8.0, (520.0,), 50.0, 400, 328, 0.7, 12.0, subframe_count=8)
VIDEO_BENCH = Bench(1280, 800, 10.8, RGB_NM, 32.0, 1120, 700, 0.7, 11.0, subframe_count=8)
TARGET_DB = 35
STEP_COUNTS = (12, 16, 20, 24, 28, 32, 40, 48, 60, 80, 120)
# Adam gets the best of these learning rates and first moments.
ADAM_SETTINGS = (0.1, 0.9), (0.3, 0.9), (0.3, 0.7)
MAX_ADAM_STEPS = 200
SCORED_FOCI = (0, 5, 10, 15, 20, 25, 30)  # Odd indices lie between the scene's layers.
PAN_PX = 4  # in each frame of the video


class StackScorer:
    """Scores holograms of one scene against its incoherent focal stack, at the best gain."""

    def __init__(
        self, bench: Bench, rgbd: RgbdImage, device: torch.device, foci: Sequence[int] = SCORED_FOCI
    ) -> None:
        self._bench = bench
        self._distances_mm = [bench.get_plane_distance_mm(x / MAX_FOCUS_INDEX) for x in foci]
        self._expected = render_stack(bench, rgbd, torch.tensor(foci, device=device)).sqrt()

    def score_planes(self, hologram: Hologram) -> Tensor:
        """Return the mean square error of the amplitude at each focus."""
        device = self._expected.device
        phase = Quantiser(self._bench, device).to_phase(
            torch.tensor(hologram.subframes, device=device)
        )
        sweep = compute_intensity_sweep(self._bench, make_phasor(phase), self._distances_mm)
        actual = torch.stack([subframes.mean(0) for subframes in sweep]).sqrt()
        overlap, power = ((actual * x).sum((0, 2, 3), True) for x in (self._expected, actual))
        return (actual * overlap / power - self._expected).square().mean((1, 2, 3))

    def score_hologram(self, hologram: Hologram) -> float:
        """Return the PSNR over all foci, in dB."""
        return -10 * math.log10(self.score_planes(hologram).mean())


def render_stack(bench: Bench, rgbd: RgbdImage, foci: Tensor) -> Tensor:
    """Return the intensity of `rgbd` at `foci`, on their device."""
    assert rgbd.depth
    amplitude = compute_target_amplitude(rgbd.pixels, bench.colour_count, foci.device)
    nearness = torch.tensor(rgbd.depth.nearness, device=foci.device)[None]
    return IncoherentStack(bench, foci.device)(amplitude.square(), nearness, foci)


def time_multiplex_s(rgbd: RgbdImage, scorer: StackScorer, device: str) -> float:
    """Return the time of `multiplex` with the fewest steps whose levels reach TARGET_DB."""
    for step_count in STEP_COUNTS:
        renderer = Renderer(STILL_BENCH, f"multiplex:{step_count}", device)
        renderer._get_render_function("depth")  # Adam's time has no preparation either.
        start = time.perf_counter()
        hologram = renderer.render(*rgbd)
        elapsed_s = time.perf_counter() - start
        score_db = scorer.score_hologram(hologram)
        print(f"multiplex:{step_count}: {score_db:.1f} dB in {elapsed_s:.1f} s", flush=True)
        if score_db >= TARGET_DB:
            return elapsed_s
    return math.inf


def iterate_adam(
    rgbd: RgbdImage, device: torch.device, learning_rate: float, momentum: float
) -> Iterator[Tensor]:
    """Yield the phase once prepared, and after each step. The model is that of `multiplex`."""
    bench = STILL_BENCH
    planes = PlaneSubsets(bench, device, STILL_OVERSAMPLING)
    models = planes.build_models(build_ideal_spectrum(bench, device))
    phase = make_random_phase(bench.levels_shape, device)
    optimiser = torch.optim.Adam([phase], learning_rate, (momentum, 0.999), eps=1e-12)
    white_level = ExposureMeter(bench).measure_frame(rgbd).white_level
    yield phase
    targets = planes.compute_amplitudes(
        white_level * render_stack(bench, rgbd, planes.focus_indices)
    )
    while True:
        phase.grad = torch.zeros_like(phase)
        for model, target in zip(models, targets, strict=True):
            samples, pull_back = model.linearise(phase)
            phase.grad += pull_back(
                samples * (1 - target * (average_intensity(samples) + 1e-5).rsqrt())
            )
        optimiser.step()
        yield phase


def time_adam_s(phases: Iterator[Tensor], scorer: StackScorer, timeout_s: float) -> float:
    """Return the time in which `phases` reach TARGET_DB, or infinity after `timeout_s`."""
    next(phases)
    elapsed_s = 0.0
    score_db = 0.0
    for step in range(1, MAX_ADAM_STEPS + 1):
        start = time.perf_counter()
        hologram = Hologram.from_phase(next(phases), STILL_BENCH)
        elapsed_s += time.perf_counter() - start
        if step % (2 if score_db > TARGET_DB - 1 else 6) == 0:  # A score takes longer than a step.
            score_db = scorer.score_hologram(hologram)
        if score_db >= TARGET_DB or elapsed_s > timeout_s:
            break
    print(f"Adam: {score_db:.1f} dB after {step} steps, in {elapsed_s:.1f} s", flush=True)
    return elapsed_s if score_db >= TARGET_DB else math.inf


def compare_with_adam(rgbd: RgbdImage, device: str) -> None:
    """Print both times to TARGET_DB."""
    scorer = StackScorer(STILL_BENCH, rgbd, torch.device(device))
    multiplex_s = time_multiplex_s(rgbd, scorer, device)
    adam_s = math.inf
    for settings in ADAM_SETTINGS:
        phases = iterate_adam(rgbd, torch.device(device), *settings)
        adam_s = min(adam_s, time_adam_s(phases, scorer, adam_s))
    print(f"Time to {TARGET_DB} dB: multiplex {multiplex_s:.1f} s, Adam at its best {adam_s:.1f} s")
    print(f"multiplex is {adam_s / multiplex_s:.1f} times as fast")


def measure_video(bench: Bench, device: str, frame_count: int) -> None:
    """Print the frame rate and the quality of a pan across the sample scene."""
    height, width = bench.roi_shape
    image, nearness = draw_sample_scene(height, width + PAN_PX * frame_count)
    windows = [np.s_[:, x : x + width] for x in range(0, PAN_PX * frame_count, PAN_PX)]
    images, depths = ([planes[x].copy() for x in windows] for planes in (image, nearness))
    renderer = Renderer(bench, "multiplex", device)
    renderer._get_render_function("depth")
    start = time.perf_counter()
    hologram = renderer.render(images[0], depths[0])
    print(f"First frame: {time.perf_counter() - start:.2f} s", flush=True)
    if renderer.device.is_cuda:
        renderer.start(images[0], depths[0], hologram)()
        *_, variant = renderer._cuda_runners[-1].variants.values()
        start = time.perf_counter()
        variant.capture_and_compile()
        print(f"Compiled: {variant.is_compiled}, in {time.perf_counter() - start:.0f} s")
        graph_ms = measure_graph_ms(variant.frame.graph, 20)  # type: ignore[attr-defined]
        print(f"On the device: {1000 / graph_ms:.1f} frames/s, {graph_ms:.1f} ms", flush=True)
    scored = {}
    start = time.perf_counter()
    for index in range(1, frame_count):
        hologram = renderer.start(images[index], depths[index], hologram)()
        if index % (frame_count // 4) == 0:
            scored[index] = hologram
    print(f"In the library: {(frame_count - 1) / (time.perf_counter() - start):.1f} frames/s")
    for index, hologram in scored.items():
        rgbd = fit_rgbd(images[index], depths[index], bench.roi_shape)
        score_db = StackScorer(bench, rgbd, renderer.device.torch).score_hologram(hologram)
        print(f"Frame {index}: {score_db:.1f} dB, white level {hologram.white_level:.3f}")
    if renderer.device.is_cuda:
        print(f"Peak memory: {torch.cuda.max_memory_allocated() / 2**30:.1f} GiB")


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--scene", type=Path, nargs=2, metavar=("IMAGE", "DEPTH"))
    parser.add_argument("--video", action="store_true")
    parser.add_argument("--frames", type=int, default=61, help="of the video")
    parser.add_argument("--scale", type=int, default=1, help="divides the video's panel, for a CPU")
    args = parser.parse_args()
    if args.video:
        keys = "width", "height", "roi_width", "roi_height"
        sides = {key: getattr(VIDEO_BENCH, key) // args.scale for key in keys}
        measure_video(replace(VIDEO_BENCH, **sides), args.device, args.frames)
        return
    shape = STILL_BENCH.roi_shape
    if args.scene:
        scene = fit_rgbd(read_picture(args.scene[0]), read_depth(args.scene[1]), shape)
    else:
        scene = fit_rgbd(*draw_sample_scene(*shape), shape)
    compare_with_adam(scene, args.device)


if __name__ == "__main__":
    main()
