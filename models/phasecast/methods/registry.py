"""The registry of hologram methods. To add one, add a module here and an entry in METHODS."""

import logging
import re
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from functools import cache
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Literal

from phasecast.errors import MethodError
from phasecast.optics.stray_light import has_clearance

if TYPE_CHECKING:
    from torch import Tensor

    from phasecast.networks.model_card import ModelCard
    from phasecast.onnx_models.model import Model
    from phasecast.optics.bench import Bench
    from phasecast.runtime.device import Device

    # Maps a Target or a Scene to phase, levels or a complex field, (colours, height, width),
    # or with the bench's subframes as a first axis.
    Solver = Callable[[Any], Tensor]

ENTRY_POINT_GROUP = "phasecast.methods"
MAX_STEPS = 500
_MAX_VIDEO_PRESET_SIDE_PX = 600
_MIN_VIDEO_PRESET_CLEARANCE = 1.15  # the distance, over the least at which stray light misses

# Input kinds: "picture" is a flat image, "depth" an image with depth, and any other a Scene.kind.
FLAT_KINDS = ("picture",)
RGBD_KINDS = ("picture", "depth")
_KIND_LABELS = {"cloud": "point cloud", "views": "grid of views", "spots": "list of spots"}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Method:
    """A hologram algorithm and its declared capabilities."""

    name: str
    summary: str
    # A function of the bench and the device that returns the solver. A built-in method names its
    # module in this package instead, so that listing needs no torch.
    builder: str | Callable[..., Solver]
    takes: tuple[str, ...] = FLAT_KINDS  # `build` serves images, and `build_KIND` other kinds
    _: KW_ONLY
    # Those of these three that are set are passed to `build`, after the bench and the device.
    steps: int | None = None  # the iteration count, which NAME:STEPS overrides
    preset: str | None = None  # the name of a PhaseNet
    model: str | Model | None = None  # an ONNX model, or the name of a pretrained one
    video_preset: str | None = None  # replaces `preset` where `select_for_video` says
    supports_fourier: bool = False  # whether it renders stacks or spots on a Fourier bench
    supports_near: bool = False  # whether it uses all the light, and so needs no clearance
    uses_previous: bool = False  # whether it starts from a video's previous frame
    fills_eyebox: bool = False  # whether its light fills the iris, so that it needs no steering
    # Whether it sets its white level by `ExposureMeter`, which also finds the cuts in a video.
    is_metered: bool = False
    # Whether it solves its input as a stack if the bench has no clearance for stray light.
    has_stack_fallback: bool = False
    # On a calibrated bench, "reencode" encodes the field that the method's ideal hologram makes.
    # "predict" encodes PhaseNet's field instead, and "refine" follows that with gradient descent.
    # "solve" runs the method's own `build_calibrated`.
    calibration_mode: Literal["reencode", "predict", "refine", "solve"] = "reencode"

    @classmethod
    def from_model(cls, model: Model) -> Method:
        """Build a method that runs `model`, with the capabilities in its model card."""
        card = model.card
        if card.mask:
            raise MethodError(f"{model.name} decodes a ghost signal, and makes no hologram.")
        if card.estimates_depth:
            raise MethodError("A depth model makes no hologram. Give it as --depth-model instead.")
        takes = RGBD_KINDS if card.takes_depth else (card.kind,)
        supports_fourier = takes == _STACK_KINDS and (not card.bench or card.bench.is_fourier)
        method = _make_onnx_method(model.name, "An ONNX model.", takes, supports_fourier)
        return replace(method, model=model, supports_near=card.network == "near")

    @property
    def takes_depth(self) -> bool:
        """Whether it accepts more than flat images."""
        return self.takes != FLAT_KINDS

    @property
    def is_iterative(self) -> bool:
        """Whether it has a step count."""
        return self.steps is not None

    @property
    def is_onnx(self) -> bool:
        """Whether it runs in ONNX Runtime, which a CUDA graph cannot capture."""
        return self.model is not None

    @property
    def is_built_in(self) -> bool:
        """Whether its solver is this package's. A plug-in's may do anything on the host."""
        return isinstance(self.builder, str)

    @property
    def card(self) -> ModelCard | None:
        """The model card of an ONNX method, or None."""
        if not self.is_onnx:
            return None
        from phasecast.onnx_models.model import resolve_model

        return resolve_model(self.model).card

    @property
    def is_colour_separable(self) -> bool:
        """Whether each colour of an image can be solved separately. A model may need all three."""
        return self.is_built_in and (not self.card or self.card.is_staged)

    def build(self, bench: Bench, device: Device, kind: str = "picture") -> Solver:
        """Build a solver for inputs of `kind`, precomputing all that is independent of them."""
        arguments = [value for value in (self.steps, self.preset, self.model) if value is not None]
        if callable(self.builder):
            from phasecast.methods.plug_ins import validate_solver

            return validate_solver(self.name, self.builder(bench, device, *arguments), bench)
        name = "build" if kind in RGBD_KINDS else f"build_{kind}"
        return resolve_name(f"phasecast.methods.{self.builder}:{name}")(bench, device, *arguments)

    def select_for_video(self, bench: Bench) -> Method:
        """Return the form of this method for the flat frames of a video on `bench`.

        It trades about 1 dB for steady noise, which only a small panel with no iris needs. Near the
        least distance for clearance, it would cost several times that.
        """
        is_small = min(bench.shape) <= _MAX_VIDEO_PRESET_SIDE_PX and min(bench.irises) == 1
        closer_bench = bench.map_distances(lambda mm: mm / _MIN_VIDEO_PRESET_CLEARANCE)
        if (
            self.video_preset
            and is_small
            and has_clearance(replace(closer_bench, depth_range_mm=0))
        ):
            return replace(self, preset=self.video_preset)
        return self

    def select_input_kind(self, source_kind: str, bench: Bench) -> str:
        """Return the kind to which an input of `source_kind` is converted for this method.

        Raises MethodError if there is none, including where a conversion would lose the depth.
        """
        if kind := self._find_input_kind(source_kind, bench):
            return kind
        alternatives = ", ".join(
            method.name for method in METHODS if method._find_input_kind(source_kind, bench)
        )
        hint = f"Use one of {alternatives}."
        label = _KIND_LABELS.get(source_kind, source_kind)
        if self._find_input_kind("picture", bench) and alternatives:
            raise MethodError(f"{self.name} takes no {label}. {hint}")
        if not bench.is_fourier:
            raise MethodError("Spots need a Fourier bench. Set the bench's focal_length_mm.")
        if not alternatives:
            raise MethodError(f"No method takes a {label} on a Fourier bench.")
        raise MethodError(f"{self.name} does not work on a Fourier bench. {hint}")

    def _find_input_kind(self, source_kind: str, bench: Bench) -> str | None:
        kinds = [kind for kind in self.takes if kind != "spots" or bench.is_fourier]
        scene_bench = replace(bench, depth_range_mm=0) if source_kind == "picture" else bench
        if self.has_stack_fallback and (bench.is_in_line or not has_clearance(scene_bench)):
            kinds = ["stack"]
        if bench.is_fourier:
            kinds = [kind for kind in kinds if kind in ("stack", "spots") and self.supports_fourier]
        if source_kind in kinds:
            return source_kind
        # A cloud or a mesh rasterises to an RGB-D image, which converts to any kind.
        conversions = [kind for kind in kinds if kind != "picture"]
        return (
            conversions[0]
            if conversions and source_kind in (*RGBD_KINDS, "cloud", "mesh")
            else None
        )


_ONNX_MODULES = {"picture": "onnx_image", "stack": "onnx_stack", "cloud": "onnx_point_cloud"}


def _make_onnx_method(
    name: str, summary: str, takes: tuple[str, ...] = FLAT_KINDS, supports_fourier: bool = False
) -> Method:
    module = _ONNX_MODULES[takes[0]]
    return Method(name, summary, module, takes, model=name, supports_fourier=supports_fourier)


DEFAULT_METHOD = "fast"
_STACK_KINDS = ("stack",)
_CLOUD_KINDS = ("cloud",)
METHODS = (
    Method(
        "fast",
        "PhaseNet with one propagation, for live video.",
        "phasenet",
        RGBD_KINDS,
        preset="fast",
        video_preset="fast-video",
        supports_near=True,
        calibration_mode="predict",
    ),
    Method(
        "fine",
        "PhaseNet with learned refinement, for sharp still images.",
        "phasenet",
        RGBD_KINDS,
        preset="fine",
        supports_near=True,
        calibration_mode="refine",
    ),
    Method("double-phase", "Double-phase encoding, with no network.", "double_phase"),
    Method(
        "layers",
        "Depth layers with occlusion, with no network.",
        "layers",
        RGBD_KINDS + _STACK_KINDS,
    ),
    Method(
        "gradient",
        "Optimisation from fast's phase. gradient:50 takes 50 steps.",
        "gradient",
        RGBD_KINDS,
        steps=20,
        supports_near=True,
        uses_previous=True,
        calibration_mode="refine",
    ),
    Method(
        "multiplex",
        "Random-phase subframes, for natural defocus and a wide eyebox.",
        "multiplex",
        (*RGBD_KINDS, "views"),
        steps=120,
        uses_previous=True,
        fills_eyebox=True,
        is_metered=True,
        calibration_mode="solve",
    ),
    Method(
        "gerchberg-saxton",
        "Alternating projections, for one plane or a stack.",
        "gerchberg_saxton",
        FLAT_KINDS + _STACK_KINDS,
        steps=50,
        supports_fourier=True,
        has_stack_fallback=True,
    ),
    Method(
        "novo-cgh",
        "Non-convex optimisation for a stack of planes.",
        "novo_cgh",
        _STACK_KINDS,
        steps=30,
        supports_fourier=True,
        has_stack_fallback=True,
    ),
    Method(
        "ping-pong",
        "The Fresnel iteration from plane to plane.",
        "ping_pong",
        _STACK_KINDS,
        steps=30,
        supports_fourier=True,
        has_stack_fallback=True,
    ),
    Method("points", "The waves of a point cloud, from lookup tables.", "points", _CLOUD_KINDS),
    Method("polygons", "The angular spectra of a mesh's triangles.", "polygons", ("mesh",)),
    Method(
        "stereogram",
        "Rays towards each of a grid of views.",
        "stereogram",
        ("views",),
        fills_eyebox=True,
    ),
    Method("foveated", "Layers that are sharp only around the gaze.", "foveated", ("gaze",)),
    Method(
        "spots",
        "Weighted Gerchberg-Saxton for foci on a Fourier bench.",
        "spots",
        ("spots",),
        steps=40,
        supports_fourier=True,
    ),
    _make_onnx_method("tensor-holography", "Shi and others' network for RGB-D.", RGBD_KINDS),
    _make_onnx_method("holo-encoder", "Wu and others' U-Net, for one 1080p colour bench."),
    _make_onnx_method("gan-holo", "Khan and others' generator, for digits on one small bench."),
    _make_onnx_method(
        "aberration-net", "Yoo and others' U-Net, for aberration that varies over the field."
    ),
    _make_onnx_method(
        "deepcgh",
        "Eybposh and others' U-Net, for three planes on a Fourier bench.",
        _STACK_KINDS,
        supports_fourier=True,
    ),
    _make_onnx_method("mdhgn", "Lee and others' ResNet, for five planes.", _STACK_KINDS),
    _make_onnx_method(
        "speckle-resnet", "Horisaki and others' ResNet, trained on speckle; one small bench."
    ),
    _make_onnx_method(
        "volume-unet", "Horisaki and others' U-Net, for digits on three planes.", _STACK_KINDS
    ),
    _make_onnx_method("binary-unet", "Goi and others' U-Net, for one small binary panel."),
    _make_onnx_method(
        "fringe-gan", "Kang and others' generator of each point's fringe.", _CLOUD_KINDS
    ),
)
_DEFAULT_METHODS = {
    "stack": "novo-cgh",
    "views": "stereogram",
    "gaze": "foveated",
    "spots": "spots",
}


@cache
def load_methods() -> tuple[Method, ...]:
    """Return METHODS, and then those that installed packages name in ENTRY_POINT_GROUP."""
    from importlib.metadata import entry_points

    methods = {method.name: method for method in METHODS}
    for entry_point in entry_points(group=ENTRY_POINT_GROUP):
        try:
            method = entry_point.load()
            if not isinstance(method, Method):
                raise TypeError(f"it is a {type(method).__name__}, not a phasecast.Method")
            if method.name in methods or not re.fullmatch("[a-z0-9][a-z0-9_-]*", method.name):
                raise ValueError(f"the name {method.name!r} is taken, or is not a lower-case word")
        except Exception as error:  # One broken package must not disable the other methods.
            log.warning("The method %s is ignored: %s", entry_point.value, error)
        else:
            methods[method.name] = method
    return tuple(methods.values())


def select_default_method(scene: object, bench: Bench) -> str:
    """Return the name of the default method on `bench` for `scene`: an image, a Scene or None."""
    if bench.is_in_line:
        return "ping-pong"
    fallback = "novo-cgh" if bench.is_fourier else DEFAULT_METHOD
    return _DEFAULT_METHODS.get(getattr(scene, "kind", ""), fallback)


def find_method(name: str) -> Method:
    """Look up a method by NAME, or by NAME:STEPS if it is iterative. Raises MethodError."""
    base_name, colon, steps = (part.strip() for part in name.lower().partition(":"))
    # Plug-ins are imported only for a name that is not built in.
    methods = METHODS if any(method.name == base_name for method in METHODS) else load_methods()
    method = next((method for method in methods if method.name == base_name), None)
    if not method or (colon and not method.is_iterative):
        names = ", ".join(method.name for method in methods)
        raise MethodError(f"There is no method {name[:40]!r}. Use one of {names}.")
    if not colon:
        return method
    if not re.fullmatch("[0-9]{1,3}", steps) or not 1 <= int(steps) <= MAX_STEPS:
        raise MethodError(f"{method.name} takes from 1 to {MAX_STEPS} steps, not {steps[:40]!r}.")
    return replace(method, name=f"{method.name}:{int(steps)}", steps=int(steps))
