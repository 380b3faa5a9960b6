"""Simulation of a DOE's fabrication."""

import numpy as np
import torch

from phasecast.lenses.camera import Camera
from phasecast.lenses.psf import Doe


def etch_doe(doe: Doe, camera: Camera, levels: int | None) -> Doe:
    """Wrap the heights at `max_height_um`, and quantise them to `levels` unless it is None.

    The gradient passes straight through both operations.
    """
    if not doe.is_etched:
        return doe
    height_um = doe.height_um.detach()
    if levels:
        step_um = camera.max_height_um / levels
        height_um = (height_um / step_um).round() % levels * step_um
    else:
        height_um = height_um % camera.max_height_um
    return doe._replace(height_um=height_um + (doe.height_um - doe.height_um.detach()))


def add_height_errors(doe: Doe, error_nm: float, rng: np.random.Generator) -> Doe:
    """Add Gaussian noise with a standard deviation of `error_nm` to each feature's height."""
    if not doe.is_etched:
        return doe
    errors = torch.from_numpy(rng.standard_normal(doe.height_um.shape, np.float32))
    return doe._replace(height_um=doe.height_um + errors.to(doe.height_um) * error_nm / 1e3)


def fabricate_doe(doe: Doe, camera: Camera, rng: np.random.Generator) -> Doe:
    """Sample one fabricated DOE, with the camera's level count and height error."""
    return add_height_errors(etch_doe(doe, camera, camera.levels), camera.height_error_nm, rng)
