"""Trainable DOE parameterisations, and the classical surfaces that serve as baselines."""

import numpy as np
import torch
from numpy.polynomial.polynomial import polygrid2d
from torch import Tensor, nn
from torch.nn import functional

from phasecast.lenses.camera import Camera
from phasecast.lenses.psf import Doe, compute_pupil_axis, make_aperture
from phasecast.optics import zernike

_CELLS_PER_SIDE = 11  # of a coded aperture
# The height of a parameter of 1. With the learning rate, it sets how fast a surface changes.
_UNIT_UM = 2.0


class Surface(nn.Module):
    """A fixed surface, and the base class of trainable ones. Calling it returns a DOE."""

    start_um: Tensor
    opening: Tensor

    def __init__(self, start_um: Tensor, opening: Tensor, is_etched: bool = False) -> None:
        super().__init__()
        self.register_buffer("start_um", start_um.float())
        self.register_buffer("opening", opening)
        self.is_etched = is_etched

    def forward(self) -> Doe:
        return Doe(self.start_um, self.opening, self.is_etched)


class ScaledSurface(Surface):
    """A classical shape with one trainable scale factor."""

    def __init__(self, start_um: Tensor, opening: Tensor) -> None:
        super().__init__(start_um, opening)
        self.growth = nn.Parameter(torch.zeros(()))

    def forward(self) -> Doe:
        return Doe(self.start_um * (3 * self.growth).exp(), self.opening)


class RadialSurface(Surface):
    """Concentric rings, each one feature wide, with trainable heights."""

    rings: Tensor

    def __init__(self, camera: Camera, start_um: Tensor) -> None:
        axis = compute_pupil_axis(camera)
        rings = (torch.hypot(axis[:, None], axis) / (axis[1] - axis[0])).long()
        is_symmetric = torch.allclose(start_um, start_um.rot90(), atol=1e-3)
        super().__init__(start_um * is_symmetric, make_aperture(camera), True)
        self.register_buffer("rings", rings)
        self.heights = nn.Parameter(0.01 * torch.randn(int(rings.max()) + 1))

    def forward(self) -> Doe:
        return Doe(self.start_um + _UNIT_UM * self.heights[self.rings], self.opening, True)


class ZernikeSurface(Surface):
    """A trainable sum of Zernike polynomials."""

    terms: Tensor

    def __init__(self, camera: Camera, start_um: Tensor) -> None:
        super().__init__(start_um, make_aperture(camera), True)
        axis = compute_pupil_axis(camera).numpy()
        term_indices = range(2, zernike.MAX_NOLL_INDEX + 1)
        terms = np.array(
            [polygrid2d(axis, axis, zernike.compute_coefficients(j)) for j in term_indices]
        )
        self.register_buffer("terms", torch.tensor(terms).float() * (self.opening > 0))
        self.amounts = nn.Parameter(0.002 * torch.randn(len(terms)))

    def forward(self) -> Doe:
        change_um = _UNIT_UM / 3 * torch.tensordot(self.amounts, self.terms, 1)
        return Doe(self.start_um + change_um, self.opening, True)


class FreeFormSurface(Surface):
    """A trainable height per feature. Added coarser grids let broad changes converge as fast."""

    def __init__(self, camera: Camera, start_um: Tensor) -> None:
        super().__init__(start_um, make_aperture(camera), True)
        sides = camera.sample_count, camera.sample_count // 4, camera.sample_count // 16 + 2
        self.grids = nn.ParameterList(0.002 * torch.randn(side, side) for side in sides)

    def forward(self) -> Doe:
        shape = self.start_um.shape
        grids = (functional.interpolate(g[None, None], shape, mode="bicubic") for g in self.grids)
        change = sum(weight * grid[0, 0] for weight, grid in zip((0.2, 0.5, 1), grids, strict=True))
        return Doe(self.start_um + _UNIT_UM * change, self.opening, True)


class CodedAperture(Surface):
    """A binary coded aperture, with a straight-through gradient from a sigmoid."""

    def __init__(self, camera: Camera, _: Tensor | None = None) -> None:
        super().__init__(0 * make_aperture(camera), make_aperture(camera))
        self.cells = nn.Parameter(0.1 * torch.randn(_CELLS_PER_SIDE, _CELLS_PER_SIDE))

    def forward(self) -> Doe:
        soft_cells = (10 * self.cells).sigmoid()
        cells = (self.cells > 0) + (soft_cells - soft_cells.detach())
        mask = functional.interpolate(cells[None, None], self.opening.shape, mode="nearest-exact")
        return Doe(self.start_um, self.opening * mask[0, 0])


SURFACES = {
    "radial": RadialSurface,
    "zernike": ZernikeSurface,
    "free-form": FreeFormSurface,
    "coded": CodedAperture,
}


def compute_pupil_grid(camera: Camera) -> tuple[Tensor, Tensor]:
    """Return the y and x of each feature, in aperture radii."""
    y, x = torch.meshgrid(compute_pupil_axis(camera), compute_pupil_axis(camera), indexing="ij")
    return y, x


def compute_defocus_sag_um(camera: Camera) -> float:
    """Return the sag at the rim that moves the focus from the middle of the range to one end."""
    far, near = camera.range_dioptres
    path_um = camera.aperture_mm**2 * (near - far) / 16
    return path_um / (camera.compute_refractive_index(camera.centre_wavelength_nm) - 1)


def compute_lens_height_um(camera: Camera) -> Tensor:
    """Return the smooth lens that focuses the centre wavelength; zero if the camera has a lens."""
    y, x = compute_pupil_grid(camera)
    path_um = 0.0
    if camera.lens == "none":
        path_um = 1e3 * camera.aperture_mm**2 / 8 / camera.focal_length_mm
    return (
        -path_um
        / (camera.compute_refractive_index(camera.centre_wavelength_nm) - 1)
        * (y * y + x * x)
    )


def make_plain_lens(camera: Camera, radius: float = 1) -> Surface:
    """Return a conventional lens, stopped down to `radius` aperture radii."""
    return Surface(compute_lens_height_um(camera), make_aperture(camera, radius))
