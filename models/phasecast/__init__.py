"""Phase-only holograms for spatial light modulators.

Exports are imported lazily, so that the command line starts without importing torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from phasecast.alignment import Alignment
    from phasecast.calibration.patterns import write_patterns
    from phasecast.calibration.procedure import calibrate
    from phasecast.calibration.refinement import refine
    from phasecast.calibration.virtual_bench import VirtualBench
    from phasecast.errors import PhasecastError
    from phasecast.evaluation.comparison import compare
    from phasecast.evaluation.eye_view import map_eyebox
    from phasecast.evaluation.metrics import measure_spots
    from phasecast.evaluation.simulation import focal_stack, simulate
    from phasecast.ghost.evaluation import evaluate_ghost
    from phasecast.ghost.masks.generation import make_mask
    from phasecast.ghost.readers.recordings import read_mask, read_recording
    from phasecast.ghost.reconstructor import Reconstructor
    from phasecast.ghost.simulation import simulate_signals, simulate_trace
    from phasecast.ghost.speed_limit import speed_limits
    from phasecast.hologram import Hologram
    from phasecast.io.images import read_picture
    from phasecast.io.pixel_formats import convert_to_rgb
    from phasecast.lenses.decoder import Decoder
    from phasecast.lenses.design import LensDesign
    from phasecast.lenses.lens import Lens
    from phasecast.lenses.tuning import LensTuning
    from phasecast.methods.registry import Method
    from phasecast.onnx_models.depth_estimator import DepthEstimator
    from phasecast.onnx_models.export import export
    from phasecast.onnx_models.model import Model
    from phasecast.optics.bench import Bench
    from phasecast.optics.calibrated.calibration import Calibration
    from phasecast.optics.eye import Eye
    from phasecast.optics.propagation import Propagation
    from phasecast.rendering.alignment_patterns import Pattern
    from phasecast.rendering.renderer import Renderer
    from phasecast.rendering.tensors import optimise_phase, simulate_intensity
    from phasecast.scenes.depth.normalisation import Depth
    from phasecast.scenes.geometry import Cloud, Mesh
    from phasecast.scenes.image_sets import Stack, Views
    from phasecast.scenes.readers.dispatch import read_subject
    from phasecast.scenes.readers.rgbd import read_depth, read_side_by_side
    from phasecast.scenes.splats import Splats
    from phasecast.scenes.spots import Spots
    from phasecast.training.run import Training

__all__ = [
    "Alignment",
    "Bench",
    "Calibration",
    "Cloud",
    "Decoder",
    "Depth",
    "DepthEstimator",
    "Eye",
    "Hologram",
    "Lens",
    "LensDesign",
    "LensTuning",
    "Mesh",
    "Method",
    "Model",
    "Pattern",
    "PhasecastError",
    "Propagation",
    "Reconstructor",
    "Renderer",
    "Splats",
    "Spots",
    "Stack",
    "Training",
    "Views",
    "VirtualBench",
    "calibrate",
    "compare",
    "convert_to_rgb",
    "evaluate_ghost",
    "export",
    "focal_stack",
    "make_mask",
    "map_eyebox",
    "measure_spots",
    "optimise_phase",
    "read_depth",
    "read_mask",
    "read_picture",
    "read_recording",
    "read_side_by_side",
    "read_subject",
    "refine",
    "simulate",
    "simulate_intensity",
    "simulate_signals",
    "simulate_trace",
    "speed_limits",
    "write_patterns",
]

_EXPORT_MODULES = {
    "Alignment": "alignment",
    "Bench": "optics.bench",
    "Calibration": "optics.calibrated.calibration",
    "Cloud": "scenes.geometry",
    "Decoder": "lenses.decoder",
    "Depth": "scenes.depth.normalisation",
    "DepthEstimator": "onnx_models.depth_estimator",
    "Eye": "optics.eye",
    "Hologram": "hologram",
    "Lens": "lenses.lens",
    "LensDesign": "lenses.design",
    "LensTuning": "lenses.tuning",
    "Mesh": "scenes.geometry",
    "Method": "methods.registry",
    "Model": "onnx_models.model",
    "Pattern": "rendering.alignment_patterns",
    "PhasecastError": "errors",
    "Propagation": "optics.propagation",
    "Reconstructor": "ghost.reconstructor",
    "Renderer": "rendering.renderer",
    "Splats": "scenes.splats",
    "Spots": "scenes.spots",
    "Stack": "scenes.image_sets",
    "Training": "training.run",
    "Views": "scenes.image_sets",
    "VirtualBench": "calibration.virtual_bench",
    "calibrate": "calibration.procedure",
    "compare": "evaluation.comparison",
    "evaluate_ghost": "ghost.evaluation",
    "export": "onnx_models.export",
    "focal_stack": "evaluation.simulation",
    "make_mask": "ghost.masks.generation",
    "map_eyebox": "evaluation.eye_view",
    "measure_spots": "evaluation.metrics",
    "optimise_phase": "rendering.tensors",
    "read_depth": "scenes.readers.rgbd",
    "read_mask": "ghost.readers.recordings",
    "read_picture": "io.images",
    "convert_to_rgb": "io.pixel_formats",
    "read_recording": "ghost.readers.recordings",
    "read_side_by_side": "scenes.readers.rgbd",
    "read_subject": "scenes.readers.dispatch",
    "refine": "calibration.refinement",
    "simulate": "evaluation.simulation",
    "simulate_intensity": "rendering.tensors",
    "simulate_signals": "ghost.simulation",
    "simulate_trace": "ghost.simulation",
    "speed_limits": "ghost.speed_limit",
    "write_patterns": "calibration.patterns",
}


def __getattr__(name: str) -> Any:
    if name not in _EXPORT_MODULES:
        raise AttributeError(f"module 'phasecast' has no attribute {name!r}")
    return getattr(import_module(f"phasecast.{_EXPORT_MODULES[name]}"), name)
