"""The exports of both packages, the documented deep paths and the extension contracts.

Members are listed by name, because only the documented ones are public.
"""

import dataclasses
import inspect
from annotationlib import Format

import phasecast
import phasecast_client
from phasecast.evaluation.comparison import Comparison, ComparisonRow
from phasecast.evaluation.metrics import SpotQuality
from phasecast.ghost.constants import (
    CLASSICAL_METHODS,
    MASK_KINDS,
    NETWORK_METHODS,
    PATTERN_SET_KINDS,
)
from phasecast.ghost.result import Reconstruction
from phasecast.lenses.tasks import SURFACE_NAMES, TASKS
from phasecast.methods.layers import build, build_stack
from phasecast.methods.registry import METHODS
from phasecast.networks.phasenet.network import PhaseNet
from phasecast.networks.registry import DESIGNS
from phasecast.optics.forward_model import ForwardModel
from phasecast.optics.propagation import Propagation
from phasecast.scenes.depth.options import DepthOptions
from phasecast.training.losses import compute_psnr
from phasecast.training.recipes.deepcgh import pupil
from phasecast.training.shapes import random_scene
from phasecast_client.api.ghost import ReconstructionResult, StreamedReconstruction, TraceStream
from phasecast_client.api.responses import Lens
from phasecast_client.api.uploads import DepthOptions as DepthKeywords
from phasecast_client.cameras import CAMERAS, Camera
from phasecast_client.driver import drive
from phasecast_client.panels.presets import PANELS
from phasecast_client.screens import SCREENS
from phasecast_client.screens.interface import Screen, Traits
from phasecast_server.jobs.context import JobContext
from phasecast_server.jobs.dispatcher import KINDS
from phasecast_server.jobs.handlers.train import run
from phasecast_server.storage.repositories.jobs import JobRepository

LIBRARY_MEMBERS = {
    "Alignment": "apply focused oriented",
    "Bench": "load parse to_dict",
    "Calibration": "load reports save",
    "Cloud": "oriented",
    "Decoder": "__call__ load",
    "DepthEstimator": "estimate_depth estimate_each",
    "Hologram": "load save to_png",
    "Lens": "decoder height_um hologram load save",
    "LensDesign": "run",
    "LensTuning": "run",
    "Mesh": "oriented",
    "Splats": "oriented",
    "Model": "load",
    "Pattern": "hologram",
    "Reconstructor": "__call__",
    "Renderer": "compile render render_each",
    "Spots": "oriented",
    "Stack": "oriented",
    "Training": "run",
    "Views": "of_sheet oriented",
    "VirtualBench": "capture",
}
CLIENT_MEMBERS = {
    "Client": """
        add_to_sequence align backup clear_sequence close compare delete_display delete_model
        display displays doctor download_model feed hologram load_sequence methods models nodes
        play_sequence put_display reset_alignment sequence set_method show show_levels show_pattern
        simulate status stream upload_model
    """,
    "Feed": "close finish send send_levels",
    "Stream": "acknowledge close receive refuse",
}
SUB_CLIENT_MEMBERS = {
    "calibrations": """
        activate all capture deactivate delete download fit frames refine report roll_back upload
    """,
    "datasets": "all delete upload",
    "ghost": "evaluate limits mask reconstruct simulate stream",
    "jobs": "all calibrate cancel delete download get render resume train wait watch",
    "lenses": "all decode delete design files get show tune upload",
    "tokens": "all create revoke",
}


def format_signature(function):
    """Format the parameters without annotations, `self`, or the names of *args and **kwargs."""
    parameters = []
    for parameter in inspect.signature(
        function, annotation_format=Format.STRING
    ).parameters.values():
        if parameter.kind is parameter.VAR_POSITIONAL:
            parameter = parameter.replace(name="args")
        elif parameter.kind is parameter.VAR_KEYWORD:
            parameter = parameter.replace(name="kwargs")
        if parameter.name != "self":
            parameters.append(parameter.replace(annotation=parameter.empty))
    return str(inspect.Signature(parameters))


def describe_members(owner, name, member_names):
    lines = []
    for member_name in member_names.split():
        member = getattr(owner, member_name)
        lines.append(f"{name}.{member_name}{format_signature(member) if callable(member) else ''}")
    return lines


def describe_object(value, name, member_names=""):
    """Describe a function or a class. A dataclass's constructor lists its fields."""
    is_exception = inspect.isclass(value) and issubclass(value, Exception)
    lines = []
    if is_exception:
        lines.append(f"{name} extends {value.__base__.__name__}")
    if not is_exception or "__init__" in vars(value):
        lines.append(name + format_signature(value))
    return lines + describe_members(value, name, member_names)


def describe_exports(package, members):
    assert members.keys() <= set(package.__all__)
    return [
        line
        for name in sorted(package.__all__)
        for line in describe_object(getattr(package, name), name, members.get(name, ""))
    ]


def get_field_names(record_type):
    return [field.name for field in dataclasses.fields(record_type)]


def test_library_exports(assert_snapshot):
    lines = describe_exports(phasecast, LIBRARY_MEMBERS)
    lines += describe_object(Comparison, "result of compare", "table")
    lines += describe_object(ComparisonRow, "entry of compare")
    lines += describe_object(SpotQuality, "result of measure_spots")
    lines += describe_object(DepthOptions, "Depth.options")
    lines += describe_members(Reconstruction, "result of Reconstructor", "findings")
    assert "pictures" in get_field_names(Reconstruction)
    assert_snapshot("library_exports", lines)


def test_client_exports(assert_snapshot):
    lines = describe_exports(phasecast_client, CLIENT_MEMBERS)
    with phasecast_client.Client("http://127.0.0.1:8000", "unused-token") as client:
        for name, member_names in SUB_CLIENT_MEMBERS.items():
            lines += describe_members(getattr(client, name), f"Client.{name}", member_names)
    lines += describe_members(TraceStream, "ghost stream", "finish receive send")
    lines += describe_object(StreamedReconstruction, "result of ghost stream.receive")
    lines += describe_object(ReconstructionResult, "result of Client.ghost.reconstruct")
    lines += describe_object(Lens, "result of Client.lenses.get")
    lines.append(f"depth keywords: {' '.join(sorted(DepthKeywords.__optional_keys__))}")
    assert_snapshot("client_exports", lines)


def test_documented_instance_attributes(server):
    error = phasecast_client.RefusedError(409, b'{"detail": "text", "outcome": "timeout"}')
    assert hasattr(error, "status")
    assert hasattr(error, "outcome")
    bench = phasecast.Bench(64, 48, 8.0, (520.0,), 0.0, iris=0.7)
    server.client.put_display("surface-feed", bench.to_dict(), "double-phase")
    try:
        with server.client.feed("surface-feed") as feed:
            assert hasattr(feed, "rendered")
            assert hasattr(feed, "dropped")
    finally:
        server.client.delete_display("surface-feed")


def test_deep_paths(assert_snapshot):
    lines = [f"{ForwardModel.__module__}.{ForwardModel.__name__}"]
    for value in (Propagation, random_scene, Traits, drive):
        lines += describe_object(value, f"{value.__module__}.{value.__name__}")
    lines += describe_members(Propagation, "Propagation", "adjoint")
    lines += describe_members(PhaseNet, PhaseNet.__name__, "prepare")
    lines.append(compute_psnr.__module__)
    assert_snapshot("deep_paths", lines)


def test_extension_contracts(assert_snapshot):
    lines = []
    for function in (build, build_stack, pupil, run):
        argument_count = function.__code__.co_argcount  # They are passed by position.
        lines.append(f"{function.__name__} takes {argument_count} arguments")
    lines += describe_members(Screen, "screen", "close show tend")
    lines += describe_members(Camera, "camera", "capture close")
    assert "traits" in inspect.get_annotations(Screen)
    assert "board" in get_field_names(JobContext)
    assert all(hasattr(JobRepository, name) for name in ("add", "advance"))
    assert_snapshot("extension_contracts", lines)


def test_registered_names(assert_snapshot):
    registries = {
        "CAMERAS": sorted(CAMERAS),
        "DESIGNS": sorted(design.name for design in DESIGNS),
        "KINDS": sorted(KINDS),
        "METHODS": sorted(method.name for method in METHODS),
        "PANELS": sorted(panel.name for panel in PANELS),
        "SCREENS": sorted(SCREENS),
        "TASKS": sorted(TASKS),
    }
    assert registries.keys() <= globals().keys(), "A documented registry was renamed."
    choices = {
        "ghost masks": sorted([*MASK_KINDS, *PATTERN_SET_KINDS]),
        "ghost methods": sorted([*CLASSICAL_METHODS, *NETWORK_METHODS]),
        "lens surfaces": sorted(SURFACE_NAMES),
    }
    assert_snapshot("registered_names", registries | choices)
