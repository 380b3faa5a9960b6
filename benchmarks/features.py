"""Each feature as a job that the library, the command line and the server can all run."""

import io
import json
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import phasecast
import training_workloads
from feature_workload import Workload
from phasecast import Bench, Renderer
from phasecast.methods.registry import METHODS, find_method
from workloads import make_noise_image

SIZES = {
    "small": Bench(480, 270, 8.0, (532.0,), 70.0, 400, 226, depth_range_mm=6.0),
    "1080p": Bench(1920, 1080, 8.0, (532.0,), 270.0, 1600, 900, depth_range_mm=6.0),
    "4k": Bench(3840, 2160, 8.0, (532.0,), 540.0, 3200, 1800, depth_range_mm=6.0),
}


def _encode_images(*arrays: np.ndarray, format: str = "BMP") -> bytes:
    from PIL import Image

    first, *remaining = map(Image.fromarray, arrays)
    save_options = {"save_all": True, "append_images": remaining} if remaining else {}
    file = io.BytesIO()
    first.save(file, format, **save_options)
    return file.getvalue()


def _make_scene_file(kind: str, bench: Bench) -> bytes:
    import trimesh

    from phasecast.training.multiplane import sample_shape_stack

    rng = np.random.default_rng(7)
    if kind == "cloud":
        positions = rng.normal(size=(bench.width * bench.height // 20, 3)).clip(-2, 2) * (16, 9, 1)
        return trimesh.PointCloud(positions).export(file_type="ply")
    if kind == "mesh":
        sphere = trimesh.creation.uv_sphere(count=[bench.height // 14] * 2)
        return trimesh.exchange.ply.export_ply(sphere)
    if kind == "spots":
        positions_um = rng.uniform(-2000, 2000, (100, 3))
        return json.dumps(positions_um.tolist()).encode()
    return _encode_images(
        *(255 * sample_shape_stack(rng, int(kind), bench.roi_shape)).astype("u1"), format="TIFF"
    )


def make_render_job(
    method: str, size: Bench, has_depth: bool = False, kind: str = "", **bench_overrides: Any
) -> Workload:
    """Create a render job. `kind` is a scene type, a stack's plane count, or empty for an image."""
    bench = _adapt_bench_to_method(method, replace(size, **bench_overrides))
    rng = np.random.default_rng(7)
    image = make_noise_image(rng, *bench.roi_shape)
    nearness = None
    if has_depth:
        nearness = make_noise_image(rng, *bench.roi_shape)[..., 0] // 32 * np.uint8(36)

    def make_library_call(device: str) -> Callable[[], object]:
        renderer = Renderer(bench, method, device)
        render_input = phasecast.read_subject(_make_scene_file(kind, bench)) if kind else image
        return partial(
            renderer.render, render_input, None if nearness is None else nearness / np.float32(255)
        )

    def make_files() -> dict[str, bytes]:
        depth = {} if nearness is None else {"depth": _encode_images(nearness, format="PNG")}
        return {
            "bench": bench.to_toml().encode(),
            "in": _make_scene_file(kind, bench) if kind else _encode_images(image),
            **depth,
        }

    output = "out.npy" if bench.modulation == "complex" else "out.png"
    argv = ["render", "in", "--bench", "bench", "--method", method, "-o", output]
    if has_depth:
        argv += ["--depth", "depth"]
    return Workload(
        make_library_call,
        make_files,
        argv,
        lambda client, input_files: client.hologram(
            input_files["in"], bench.to_dict(), method=method, depth=input_files.get("depth")
        ),
    )


def _adapt_bench_to_method(method: str, bench: Bench) -> Bench:
    """Return the network's training bench, resized to `bench`, or else `bench` itself."""
    card = find_method(method).card
    if not card or not card.bench or (card.portable and not card.planes):
        return bench
    sides = {key: getattr(bench, key) for key in ("width", "height", "roi_width", "roi_height")}
    focal_length_mm = card.bench.focal_length_mm * bench.width / card.bench.width
    return replace(card.bench.split_by_colour()[0], focal_length_mm=focal_length_mm, **sides)


def make_simulation_job(planes: int, bench: Bench) -> Workload:
    """Create a job that simulates one view, or a focal stack if `planes` exceeds 1."""
    image = make_noise_image(np.random.default_rng(7), *bench.roi_shape)
    render_hologram = partial(Renderer(bench, "double-phase", "cpu").render, image)
    argv = (
        ["--stack", "--planes", str(planes), "-o", "out.tif"] if planes > 1 else ["-o", "out.png"]
    )
    view_options = {"view": "stack", "planes": planes} if planes > 1 else {}
    return Workload(
        lambda _: partial(
            phasecast.focal_stack, render_hologram(), planes if planes > 1 else [0.5]
        ),
        lambda: {"bench": bench.to_toml().encode(), "in": render_hologram().to_png()},
        ["simulate", "in", "--bench", "bench", *argv],
        lambda client, input_files: client.simulate(
            input_files["in"], bench.to_dict(), **view_options
        ),
    )


def make_stream_job(bench: Bench) -> Workload:
    """Create a job that runs from an image's POST until a driver has received its frame."""

    def send_request(client: Any, files: dict[str, bytes]) -> bytes:
        client.show("timed", files["in"])
        drivers[0].acknowledge(frame := drivers[0].receive())
        return frame.levels.tobytes()

    def prepare_server(client: Any, _: object) -> None:
        client.put_display("timed", bench.to_dict())
        drivers.append(client.stream("timed"))

    drivers: list[Any] = []
    return replace(
        make_render_job("fast", bench), command=[], request=send_request, prepare=prepare_server
    )


def make_calibrated_job(bench: Bench) -> Workload:
    """Create a job that renders with `fast` and a virtual bench's exact calibration."""
    base_job = make_render_job("fast", bench)
    image = make_noise_image(np.random.default_rng(7), *bench.roi_shape)

    def get_true_calibration() -> phasecast.Calibration:
        return phasecast.VirtualBench(bench).make_true_calibration()

    def prepare_server(client: Any, files: dict[str, bytes]) -> None:
        client.put_display(name, bench.to_dict())
        client.calibrations.upload(name, files["calibration"])

    name = f"timed-{bench.width}"
    return Workload(
        lambda device: partial(
            Renderer(bench, "fast", device, get_true_calibration()).render, image
        ),
        lambda: base_job.build_files() | {"calibration": get_true_calibration().to_bytes()},
        [*base_job.command, "--calibration", "calibration"],
        lambda client, input_files: client.hologram(input_files["in"], display=name),
        prepare_server,
    )


def make_lens_decode_job(bench: Bench) -> Workload:
    """Create a job for a lens decoder, whose run time does not depend on its training."""
    capture = make_noise_image(np.random.default_rng(7), *bench.shape)

    def get_lens_bytes() -> bytes:
        if not (file := Path("lens")).exists():
            camera = {"aperture_mm": 2.5, "psf_px": 31, "feature_um": 60, "depths": 1}
            file.write_bytes(phasecast.LensDesign("edof", camera, steps=1).run().to_bytes())
        return file.read_bytes()

    return Workload(
        lambda device: partial(phasecast.Lens.load(get_lens_bytes()).decoder(device), capture),
        lambda: {"lens": get_lens_bytes(), "in": _encode_images(capture)},
        ["lens", "decode", "lens", "in", "-o", "out.png"],
        lambda client, input_files: client.lenses.decode("timed", input_files["in"]),
        lambda client, input_files: (
            client.lenses.all() or client.lenses.upload("timed", input_files["lens"])
        ),
    )


def make_ghost_job(bench: Bench) -> Workload:
    """Create a job that reconstructs 32 x 32 images with as many pixels in total as the panel."""
    from phasecast.ghost.readers.objects import read_objects
    from phasecast.io.arrays import encode_npy

    mask = phasecast.make_mask("learned", 32, 128)
    objects = read_objects(None, (32, 32), bench.width * bench.height // 1024)
    signals = phasecast.simulate_signals(objects, mask)
    return Workload(
        lambda device: partial(phasecast.Reconstructor(mask, "unrolled", device=device), signals),
        lambda: {"mask": encode_npy(mask), "in": encode_npy(signals)},
        ["ghost", "reconstruct", "in", "--mask", "mask", "--method", "unrolled", "-o", "out.npy"],
        lambda client, input_files: client.ghost.reconstruct(
            input_files["in"], mask, method="unrolled"
        ).pictures.tobytes(),
    )


def _list_method_jobs() -> dict[str, Callable[[Bench], Workload]]:
    jobs: dict[str, Callable[[Bench], Workload]] = {}
    for method in METHODS:
        if method.name == "aberration-net":  # calibration.py times it, with a calibration.
            continue
        name = method.name
        input_kind = method.takes[0]
        if method.is_iterative and input_kind != "spots":
            name += ":5"
        if input_kind == "stack":
            kind = "5" if name == "mdhgn" else "3"
        elif input_kind in ("picture", "views", "gaze"):
            kind = ""
        else:
            kind = input_kind
        lens_overrides = {"focal_length_mm": 200, "distance_mm": 0} if input_kind == "spots" else {}
        if input_kind not in ("views", "gaze"):
            jobs[name] = partial(make_render_job, name, kind=kind, **lens_overrides)  # type: ignore[arg-type]
        if input_kind in ("views", "gaze") or "depth" in method.takes:
            jobs[f"{name}+depth"] = partial(make_render_job, name, has_depth=True)
    return jobs


FEATURES: dict[str, Callable[[Bench], Workload]] = {
    **_list_method_jobs(),
    "fast+colour": partial(make_render_job, "fast", wavelengths_nm=(638.0, 532.0, 500.0)),
    "fast+cloud": partial(make_render_job, "fast", kind="cloud"),
    "fast+mesh": partial(make_render_job, "fast", kind="mesh"),
    **{
        f"fast+{kind}": partial(make_render_job, "fast", modulation=kind, iris=0.5)
        for kind in ("amplitude", "binary", "complex")
    },
    "fast+calibration": make_calibrated_job,
    "fast+driver": make_stream_job,
    "simulate": partial(make_simulation_job, 1),
    "simulate+stack": partial(make_simulation_job, 4),
    "lens-decode": make_lens_decode_job,
    "ghost": make_ghost_job,
    "train": training_workloads.make_training_job,
    "calibrate": training_workloads.make_calibration_job,
    "lens-design": training_workloads.make_lens_design_job,
}
