"""Time of the methods for each scene type at 1080p, in propagations."""

import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch
import trimesh
from scipy.spatial.transform import Rotation

from phasecast import Bench, Cloud, Mesh, Renderer, Splats, Stack, Views
from phasecast.optics.propagation import Propagation
from phasecast.training.multiplane import sample_shape_stack
from phasecast_server.cli.demo.sample_scene import draw_sample_scene
from timing import time_interleaved_ms

BENCH = Bench(1920, 1080, 8.0, (532.0,), 270.0, 1600, 900, depth_range_mm=6.0)


def sample_splats(rng: np.random.Generator, positions: np.ndarray, sigma: float) -> Splats:
    """Return randomly rotated splats, with log-normal standard deviations around `sigma`."""
    splat_count = len(positions)
    scales = sigma * rng.lognormal(0, 0.6, (splat_count, 1, 3))
    vectors = Rotation.random(splat_count, rng=rng).as_matrix() * scales
    colours = rng.random((splat_count, 3))
    return Splats(
        positions, colours, covariances=vectors @ vectors.mT, opacities=rng.random(splat_count)
    )


def main() -> None:
    rng = np.random.default_rng(0)
    image, nearness = draw_sample_scene(*BENCH.roi_shape)
    ring = trimesh.creation.torus(1, 0.4, 100, 72)
    ring.apply_transform(trimesh.transformations.rotation_matrix(0.9, (1, 0.4, 0)))
    cloud = Cloud(rng.random((100_000, 3)) * (16, 9, 1))
    mesh = Mesh(ring.vertices, ring.faces)
    stack = Stack(sample_shape_stack(rng, 3, BENCH.roi_shape))
    views = Views(np.stack([image[k::4, k::4] for k in range(4)] * 4), columns=4)
    # The standard deviations are about 1 and 3 pixels. In the volume, few splats are hidden.
    splat_volume = sample_splats(rng, rng.random((1_000_000, 3)) * (16, 9, 1), 0.011)
    splat_surface = sample_splats(rng, np.asarray(ring.sample(1_000_000)), 0.01)
    cases = {
        "100,000 points": ("points", BENCH, cloud),
        "the same over 12 mm": ("points", replace(BENCH, depth_range_mm=12), cloud),
        "the same, by a network": ("fringe-gan", BENCH, cloud),
        f"{len(mesh.faces):,} triangles": ("polygons", BENCH, mesh),
        "the same, as RGB-D": ("fast", BENCH, mesh),
        "1,000,000 splats in a volume": ("fast", BENCH, splat_volume),
        "1,000,000 splats on a surface": ("fast", BENCH, splat_surface),
        "4 x 4 views": ("stereogram", BENCH, views),
        "3 planes": ("layers", BENCH, stack),
        "3 planes, 30 steps": ("gerchberg-saxton:30", BENCH, stack),
        "3 planes, 30 sweeps": ("ping-pong", BENCH, stack),
        "3 planes, 30 iterations": ("novo-cgh", BENCH, stack),
        "RGB-D": ("layers", BENCH, image, nearness),
        "the same with a gaze": ("foveated", BENCH, image, nearness),
    }
    propagate = partial(Propagation(BENCH), torch.ones(1, *BENCH.shape, dtype=torch.cfloat))
    print("| input | method | ms | propagations |")
    for name, (method, bench, *inputs) in cases.items():
        if sys.argv[1:] and sys.argv[1] not in name:  # An argument selects cases by name.
            continue
        render: Callable[[], object] = partial(Renderer(bench, method).render, *inputs)  # type: ignore[arg-type]
        render()
        ms = time_interleaved_ms({"method": [render], "propagation": [propagate]})
        ratio = ms["method"] / ms["propagation"]
        print(f"| {name} | `{method}` | {ms['method']:.0f} | {ratio:.1f} |")


if __name__ == "__main__":
    main()
