"""The renderer, which computes holograms of images and other scenes."""

import threading
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import repeat
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from phasecast.alignment import Alignment
from phasecast.errors import BenchError, DepthError, MethodError
from phasecast.hologram import Hologram
from phasecast.methods.exposure import Exposure, ExposureMeter
from phasecast.methods.registry import DEFAULT_METHOD, RGBD_KINDS, Method, find_method
from phasecast.optics.bench import Bench
from phasecast.rendering.level_solver import build_level_solver
from phasecast.rendering.pipeline import build_frame, build_phase_function
from phasecast.runtime.cuda_graph import CudaRunner
from phasecast.runtime.device import Device
from phasecast.runtime.process_tuning import configure_malloc
from phasecast.runtime.tensor_validation import validate_real_tensor
from phasecast.scenes.base import Scene
from phasecast.scenes.depth.normalisation import Depth
from phasecast.scenes.depth.stream_limits import DepthStream
from phasecast.scenes.geometry import Cloud, Mesh
from phasecast.scenes.image_sets import FoveatedImage, Stack, Views, attach_eye_position
from phasecast.scenes.rgbd_image import downscale_rgbd, fit_rgbd
from phasecast.scenes.spots import Spots

if TYPE_CHECKING:
    from phasecast.onnx_models.model import Model
    from phasecast.optics.calibrated.calibration import Calibration

    MethodChoice = str | Path | Method | Model

# Starts rendering a frame's arrays or scene, and returns a function that waits for its levels.
type RenderFunction = Callable[..., Callable[[], np.ndarray]]

_SCENE_TYPES = {
    scene_type.kind: scene_type for scene_type in (Stack, Views, FoveatedImage, Cloud, Mesh, Spots)
}


class Renderer:
    """One method, prepared for one bench on one device. Build it once and render many images.

    `method` is a name, the path of an .onnx file, a Model or a Method. With a `calibration`, or
    the path of one, the holograms contain drive levels for the calibrated bench. Without one, the
    sign, carrier and Zernike terms of `alignment` are added before the phase is rounded.
    """

    def __init__(
        self,
        bench: Bench,
        method: MethodChoice = DEFAULT_METHOD,
        device: str = "auto",
        calibration: Calibration | str | Path | None = None,
        alignment: Alignment | None = None,
    ) -> None:
        if not isinstance(bench, Bench):
            raise BenchError(
                f"bench must be a Bench, not {type(bench).__name__}. Bench.load(path) reads a "
                "file, and Bench.parse(keys) a dict."
            )
        self.bench = bench
        self.method = _resolve_method(method)
        self.device = Device.from_name(device)
        if isinstance(calibration, str | Path):
            from phasecast.optics.calibrated.calibration import Calibration

            calibration = Calibration.load(calibration)
        self.calibration = calibration
        self._fits = calibration.select_fits(bench) if calibration else []
        self.alignment = None
        if alignment and alignment.has_phase_corrections and not calibration:
            alignment.compute_offset_phase(bench)  # It raises if the bench cannot show them.
            self.alignment = alignment
        self._meter = ExposureMeter(bench) if self.method.is_metered else None
        configure_malloc()
        self._render_functions: dict[tuple[str, bool, str | None], RenderFunction] = {}
        self._phase_functions: dict[str, Callable[[Tensor, Tensor | None], Tensor]] = {}
        self._cuda_runners: list[CudaRunner] = []
        self._build_lock = threading.Lock()
        self._get_render_function(self.method.select_input_kind("picture", bench))

    def render(
        self,
        picture: ArrayLike | Scene,
        depth: ArrayLike | Depth | None = None,
        gaze: tuple[float, float] | None = None,
        pupil_mm: tuple[float, float] | None = None,
    ) -> Hologram:
        """Render an sRGB image of any size, grey, RGB or RGBA, or any scene.

        An image is uint8, uint16, floats from 0 to 1, or a Pillow image. `depth` is a result of
        `read_depth`, or an array of nearness from 0 to 1, of any size. `gaze` is x and y in the
        image, from 0 to 1, for the method `foveated`. On a bench with an eyepiece, the light is
        steered to the eye's pupil: at x and y `pupil_mm`, or else where `gaze` turns it.
        """
        if gaze is None and pupil_mm is None:
            return self.start(picture, depth)()
        if isinstance(picture, Scene):
            raise MethodError(
                f"gaze applies only to an image, as does pupil_mm, not to a {picture.kind}."
            )
        pixels, resized_depth = downscale_rgbd(picture, depth, self.bench.roi_shape)
        return self.start(attach_eye_position(pixels, resized_depth, gaze, pupil_mm))()

    def render_each(
        self,
        pictures: Iterable[ArrayLike | Scene],
        depths: Iterable[ArrayLike | Depth] | None = None,
    ) -> Iterator[Hologram]:
        """Yield holograms in order, reading one image ahead so that a GPU never waits for a copy.

        The images are one video: results of `read_depth` reuse the direction and limits of the
        first, `fast` keeps its noise steady, and `gradient` and `multiplex` start from the
        previous hologram.
        """
        pending: Callable[[], Hologram] | None = None
        exhausted = object()
        depth_maps = repeat(None) if depths is None else map(DepthStream().apply_limits, depths)
        try:
            for image in pictures:
                if (depth := next(depth_maps, exhausted)) is exhausted:
                    raise DepthError("There are fewer depth maps than images. Give one per image.")
                previous = pending
                hologram = previous() if previous and self.method.uses_previous else None
                pending = self.start(image, depth, hologram, is_video=True)  # type: ignore[arg-type]
                if previous:
                    yield previous()
        except Exception:
            if pending:  # An invalid image must not discard the valid one before it.
                yield pending()
            raise
        if pending:
            yield pending()

    def render_phase(self, amplitude: Tensor, nearness: Tensor | None = None) -> Tensor:
        """Return the phase in radians, (..., colours, height, width), on the renderer's device.

        `amplitude` is (..., colours, roi height, roi width), the root of linear intensity, from 0
        to 1. `nearness` is (..., 1, roi height, roi width), or one such map for the whole batch.
        The result is differentiable in `amplitude`, unless the method is iterative or ONNX.

        With subframes, they are an axis before the colours. With those or `phase_levels_turns`,
        the phase is rounded as in `render`, and the gradient passes straight through the rounding.
        """
        bench = self.bench
        device = self.device.torch
        amplitude = validate_real_tensor(
            "amplitude", amplitude, (bench.colour_count, *bench.roi_shape), device
        )
        batch_shape = amplitude.shape[:-3]
        images = amplitude.reshape(-1, *amplitude.shape[-3:])
        depth_maps: Iterable[Tensor | None] = repeat(None, len(images))
        if nearness is not None:
            nearness = validate_real_tensor("nearness", nearness, bench.roi_shape, device)
            depth_maps = nearness.detach().clamp(0, 1).reshape(-1, 1, *bench.roi_shape)
            if len(depth_maps) not in (1, len(images)):
                raise DepthError(
                    f"nearness has shape {tuple(nearness.shape)}, but amplitude needs "
                    f"{(*batch_shape, 1, *bench.roi_shape)} or one map."
                )
            depth_maps = depth_maps.expand(len(images), -1, -1, -1)
        compute_phase = self._get_phase_function("picture" if nearness is None else "depth")
        is_differentiable = not (self.method.is_iterative or self.method.is_onnx)
        with torch.set_grad_enabled(is_differentiable and torch.is_grad_enabled()):
            phase = torch.stack(list(map(compute_phase, images, depth_maps, strict=True)))
        return phase.reshape(*batch_shape, *phase.shape[1:])

    @torch.inference_mode(False)  # Autograd cannot save a tensor that was made in inference mode.
    @torch.no_grad()
    def _get_phase_function(self, kind: str) -> Callable[[Tensor, Tensor | None], Tensor]:
        self.bench.require_lensless_phase_panel("render_phase")
        if self._fits:
            raise MethodError(
                "render_phase gives ideal phase, and takes no calibration. Use render."
            )
        if self.method.select_input_kind(kind, self.bench) != kind:
            raise MethodError(
                f"render_phase needs a method for images, and here {self.method.name} is not one. "
                "Use fast, fine or gradient."
            )
        with self._build_lock:
            if kind not in self._phase_functions:
                device = Device(self.device.torch, torch.float32)  # Gradients underflow in half.
                self._phase_functions[kind] = build_phase_function(
                    self.bench, self.method, device, kind == "depth"
                )
            return self._phase_functions[kind]

    def compile(self) -> bool:
        """Compile the frame for each type of input rendered so far, and wait for it.

        A renderer on a GPU does so in the background after a few frames. Returns whether its
        frames are now compiled, which on a CPU they never are.
        """
        results = [runner.compile() for runner in self._cuda_runners]
        return bool(results) and all(results)

    @torch.inference_mode()
    def start(
        self,
        source: ArrayLike | Scene,
        depth: ArrayLike | Depth | None = None,
        previous: Hologram | None = None,
        *,
        is_video: bool = False,
    ) -> Callable[[], Hologram]:
        """Start rendering `source`, and return a function that waits for the hologram.

        The arguments are those of `render`, and this renderer's `previous` hologram in a video,
        from which an iterative method may start. With `is_video`, `fast` keeps its noise steady, as
        in `render_each`. Rendering is asynchronous only on a GPU.
        """
        bench = self.bench
        pupil_mm = source.locate_pupil_mm(bench) if isinstance(source, FoveatedImage) else None
        steering_inputs = self._make_steering_inputs(pupil_mm)
        is_steered = bool(steering_inputs)
        if not isinstance(source, Scene):
            rgbd = fit_rgbd(source, depth, bench.roi_shape)
        elif depth is not None:
            raise DepthError(f"A {source.kind} takes no depth map.")
        elif scene_kind := self._find_scene_kind(source, pupil_mm is not None):
            get_levels = self._get_render_function(scene_kind, is_steered)(source, *steering_inputs)
            exposure = self._meter.measure_frame(source.to_rgbd(bench)) if self._meter else None
            return self._make_hologram_getter(get_levels, source.depth_reading, exposure)
        else:
            rgbd = source.to_rgbd(bench)
        kind = self.method.select_input_kind("depth" if rgbd.depth else "picture", bench)
        exposure = self._meter.measure_frame(rgbd, previous) if self._meter else None
        if kind in RGBD_KINDS:
            inputs: list[object] = [rgbd.pixels]
            if rgbd.depth:
                inputs.append(rgbd.depth.nearness[None])
            inputs += steering_inputs
            is_continued = bench.modulation == "phase"
            if exposure:
                inputs.append(np.float32([exposure.white_level / bench.nominal_white_level]) ** 0.5)
                is_continued = exposure.is_continued
            if previous and is_continued and self.method.uses_previous:
                inputs.append(previous.levels)
        else:
            inputs = [_SCENE_TYPES[kind].from_rgbd(rgbd, bench), *steering_inputs]
        get_levels = self._get_render_function(kind, is_steered, is_video)(*inputs)
        depth_reading = rgbd.depth.reading if rgbd.depth else None
        return self._make_hologram_getter(get_levels, depth_reading, exposure)

    def _find_scene_kind(self, scene: Scene, has_pupil: bool) -> str | None:
        """Return the kind as which the method takes `scene`, or None if it takes its RGB-D view."""
        kind = FoveatedImage.kind if has_pupil else scene.kind
        if has_pupil and kind not in self.method.takes:  # The eye then only steers the light.
            return None
        return kind if self.method.select_input_kind(kind, self.bench) == kind else None

    def _make_steering_inputs(self, pupil_mm: tuple[float, float] | None) -> list[np.ndarray]:
        """Return the render function's inputs for `pupil_mm`: none if it needs no steering."""
        if pupil_mm is None or self.method.fills_eyebox:
            return []
        self.bench.require_lensless_phase_panel("Steering to a pupil")
        if self._fits:
            raise MethodError(
                "Steering to a pupil wraps the phase, which a calibration's drive levels cannot. "
                "Remove the calibration or eyepiece_focal_length_mm, or use multiplex."
            )
        return [np.array(pupil_mm, np.float32)]

    def _make_hologram_getter(
        self,
        get_levels: Callable[[], np.ndarray],
        depth_reading: str | None,
        exposure: Exposure | None,
    ) -> Callable[[], Hologram]:
        return lambda: Hologram(
            get_levels(),
            self.bench,
            depth_reading,
            bool(self._fits),
            self.calibration,
            self.alignment,
            exposure.white_level if exposure else 0,
            exposure.thumbnail if exposure else None,
        )

    @torch.inference_mode()
    def _get_render_function(
        self, kind: str, is_steered: bool = False, is_video: bool = False
    ) -> RenderFunction:
        """Return the render function for the scene type `kind`, building it on first use."""
        method = self.method
        if is_video and kind == "picture" and not self._fits:
            method = method.select_for_video(self.bench)
        with self._build_lock:
            if (key := (kind, is_steered, method.preset)) not in self._render_functions:
                self._render_functions[key] = self._build_render_function(kind, is_steered, method)
            return self._render_functions[key]

    def _build_render_function(self, kind: str, is_steered: bool, method: Method) -> RenderFunction:
        device = self.device.torch  # Capturing `self` would create a reference cycle.
        setup = self.bench, method, self.device
        if kind not in RGBD_KINDS:
            solve = build_level_solver(*setup, kind, self._fits, self.alignment)

            def start_scene(scene: Scene, pupil_mm: object = None) -> Callable[[], np.ndarray]:
                pupil = torch.as_tensor(pupil_mm, device=device) if is_steered else None
                return solve(scene, pupil, None).contiguous().cpu().numpy

            return start_scene
        build = partial(
            build_frame,
            *setup,
            kind == "depth",
            self._fits,
            self.alignment,
            is_steered,
            self.method.is_metered,
        )
        if self.device.is_cuda and self.method.is_built_in and not self.method.is_onnx:
            runner = CudaRunner(build, device)
            self._cuda_runners.append(runner)
            return runner.start
        render_frame = build()

        def start_frame(*arrays: np.ndarray) -> Callable[[], np.ndarray]:
            inputs = (torch.from_numpy(np.array(x, order="C")).to(device) for x in arrays)
            return render_frame(*inputs).cpu().numpy

        return start_frame


def _resolve_method(method: MethodChoice) -> Method:
    if isinstance(method, Method):
        return method
    if str(method).lower().endswith(".safetensors"):
        raise MethodError(f"{method} is a weights file. Convert it with `phasecast export`.")
    if isinstance(method, str) and not method.lower().endswith(".onnx"):
        return find_method(method)
    from phasecast.onnx_models.model import Model

    return Method.from_model(method if isinstance(method, Model) else Model.load(method))
