"""An ONNX model that predicts the fringe of one point, as a method for point clouds."""

from collections.abc import Callable

import torch
from torch import Tensor

from phasecast.errors import ModelError
from phasecast.methods.point_weights import compute_point_amplitudes
from phasecast.methods.weak_fields import encode_if_weak
from phasecast.onnx_models.bench_compatibility import match_colours
from phasecast.onnx_models.model import Model, resolve_model
from phasecast.onnx_models.session import Session
from phasecast.optics.bench import Bench
from phasecast.optics.point_fringes import PATCH_PX, add_patches
from phasecast.optics.propagation import Propagation
from phasecast.optics.volume import Volume
from phasecast.runtime.device import Device
from phasecast.scenes.geometry import Cloud

_BATCH_SIZE = 512


def build_cloud(bench: Bench, device: Device, model: Model | str) -> Callable[[Cloud], Tensor]:
    """Build a solver that sums the fringes at the middle depth, and back-propagates the sum."""
    model = resolve_model(model)
    volume = Volume(bench, device.torch)
    depth_scales = [
        mapping.depth_scale for mapping in match_colours(model, bench, is_three_colour=False)
    ]
    session = Session(model.data, device, model.name, model.limit_s)
    propagation = Propagation(bench, device.torch, square_pixels=False, region=volume.shape)
    patch_offset = torch.tensor(volume.padding[2::-2], device=device.torch) - PATCH_PX // 2

    def predict_fringes(points: Tensor) -> Tensor:
        """Map (points, 3) sub-pixel offsets and depths to (points, PATCH_PX, PATCH_PX) fields."""
        output = session(points)[0] if len(session.inputs) == 1 else points
        if output.shape != (len(points), 2, PATCH_PX, PATCH_PX) or not output.sum().isfinite():
            raise ModelError(
                f"{model.name} must return finite values of shape (2, {PATCH_PX}, {PATCH_PX}) "
                "for each point."
            )
        return torch.complex(*output.unbind(1))

    def solve_cloud(cloud: Cloud) -> Tensor:
        cloud = cloud.to_points(bench)
        positions = cloud.compute_grid_positions(bench)
        coordinates = torch.tensor(positions, device=device.torch)
        order = coordinates[:, 0].argsort()  # by row, for cache locality
        coordinates = coordinates[order]
        pixels = coordinates[:, :2].round()
        points = torch.cat([coordinates[:, :2] - pixels, coordinates[:, 2:] - 0.5], 1).float()
        amplitudes = compute_point_amplitudes(cloud, positions, bench, device.torch)[:, order]
        field = torch.zeros(
            bench.colour_count, *volume.shape, dtype=torch.cfloat, device=device.torch
        )
        for colour_field, amplitude, scale in zip(field, amplitudes, depth_scales, strict=True):
            batches = zip(
                (points * points.new_tensor([1, 1, scale])).split(_BATCH_SIZE),
                (pixels.long() + patch_offset).split(_BATCH_SIZE),
                amplitude.split(_BATCH_SIZE),
                strict=True,
            )
            for inputs, corners, weights in batches:
                add_patches(colour_field, corners, predict_fringes(inputs) * weights[:, None, None])
        return encode_if_weak(propagation.adjoint(field), bench)

    return solve_cloud
