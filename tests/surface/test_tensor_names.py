"""Tensor names, shapes and parameter order.

Checkpoints key the optimiser's state by parameter index, so the order is a stored format too.
"""

import numpy as np
import pytest

from phasecast import make_mask
from phasecast.calibration.camera_model import CameraModel
from phasecast.calibration.parameters import BenchParameters
from phasecast.lenses.design import create_task
from phasecast.lenses.surfaces import SURFACES
from phasecast.lenses.tasks import TASKS
from phasecast.networks.registry import DESIGNS
from phasecast.runtime.device import Device
from phasecast.training.recipes.registry import find_recipe
from phasecast.training.task import TrainingConfig
from support.sample_data import GREY_BENCH


def describe_tensors(module):
    """List the parameters in creation order, and then the persistent buffers by name."""
    parameters = dict(module.named_parameters())
    lines = [f"{name} {list(tensor.shape)}" for name, tensor in parameters.items()]
    for name, tensor in sorted(module.state_dict().items()):
        if name not in parameters:
            lines.append(f"{name} {list(tensor.shape)} buffer")
    return lines


@pytest.mark.parametrize("design", DESIGNS, ids=lambda design: design.name)
def test_network_tensors(design, assert_snapshot):
    network = design.build_network(
        "shipped", make_mask("random") if design.default_mask_kind else None
    )
    modules = {"network": describe_tensors(network)}
    task = find_recipe(design.name).build_task(network, TrainingConfig(Device.from_name("cpu")))
    if critic := task.discriminator:
        modules["discriminator"] = describe_tensors(critic)
    assert_snapshot(f"tensors/{design.name}", modules)


@pytest.mark.parametrize("task_name", TASKS)
def test_lens_decoder_tensors(task_name, assert_snapshot):
    network = create_task(task_name, None).build_network()
    assert_snapshot(f"tensors/lens-{task_name}", describe_tensors(network))


def test_lens_surface_tensors(assert_snapshot):
    task = create_task("edof", {"aperture_mm": 2.5, "psf_px": 31, "feature_um": 60})
    initial_height = task.make_initial_heights()[0]
    surfaces = {
        name: describe_tensors(surface_type(task.camera, initial_height))
        for name, surface_type in sorted(SURFACES.items())
    }
    assert_snapshot("tensors/lens-surfaces", surfaces)


def test_calibration_tensors(assert_snapshot):
    modules = {
        "bench model": describe_tensors(BenchParameters(GREY_BENCH)),
        "camera model": describe_tensors(CameraModel(np.eye(3), GREY_BENCH.roi_shape)),
    }
    assert_snapshot("tensors/calibration", modules)
