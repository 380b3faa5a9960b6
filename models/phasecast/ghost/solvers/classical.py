"""Solvers that need no training. Each maps (objects, M) signals to (objects, rows, columns).

Signals are in units of one transparent pixel, if the gain is known, and images keep that unit.
"""

import torch
from torch import Tensor

from phasecast.ghost.sensing_matrix import SensingMatrix

_OMP_BATCH_VALUES = 2**23


def solve_correlation(sensing: SensingMatrix, signals: Tensor, _: float) -> Tensor:
    """Compute the classical ghost image: ⟨S·I⟩ − ⟨S⟩⟨I⟩ over the variance of a pixel."""
    patterns = sensing.matrix
    if sensing.is_unsigned:
        patterns = patterns - patterns.mean(0)
        signals = signals - signals.mean(1, keepdim=True)
    return (signals @ patterns / patterns.square().sum(0).mean()).unflatten(1, sensing.image_shape)


def solve_omp(sensing: SensingMatrix, signals: Tensor, noise: float) -> Tensor:
    """Run orthogonal matching pursuit in the pixel basis, to the noise floor or M / 2 atoms."""
    matrix = sensing.matrix
    measurement_count, pixel_count = matrix.shape
    centred = signals
    if sensing.is_unsigned:  # The columns' common mean dominates their differences.
        matrix = matrix - 0.9 * matrix.mean(0)
        centred = signals - 0.9 * signals.mean(1, True)
    noise_floor = measurement_count * (noise * signals.abs().mean(1)).square()
    sparsity_limit = (
        measurement_count // 2 if measurement_count < pixel_count else measurement_count
    )
    max_atoms = min(sparsity_limit, pixel_count, 1024)
    batch_size = max(_OMP_BATCH_VALUES // (max_atoms * measurement_count), 1)
    batches = zip(centred.split(batch_size), noise_floor.split(batch_size), strict=True)
    images = torch.cat([_solve_omp_batch(matrix, *batch, max_atoms) for batch in batches])
    return images.unflatten(1, sensing.image_shape)


def _solve_omp_batch(
    matrix: Tensor, signals: Tensor, noise_floor: Tensor, max_atoms: int
) -> Tensor:
    """Run OMP on one batch, updating the least-squares QR factorisation by Gram-Schmidt."""
    object_count = len(signals)
    atoms = matrix.T.contiguous()
    unit_atoms = atoms / atoms.norm(dim=1, keepdim=True).clamp_min(1e-12)
    basis = signals.new_zeros(object_count, max_atoms, len(matrix))
    r_factor = torch.eye(max_atoms, device=signals.device).repeat(object_count, 1, 1)
    support = torch.zeros(object_count, max_atoms, dtype=torch.long, device=signals.device)
    residual = signals.clone()
    for step in range(max_atoms):
        is_active = residual.square().sum(1) > noise_floor
        if not is_active.any():
            break
        support[:, step] = (residual @ unit_atoms.T).abs().argmax(1)
        atom = atoms[support[:, step]]
        previous_basis = basis[:, :step]
        projections = (previous_basis @ atom[..., None])[..., 0]
        orthogonal = atom - (projections[:, None] @ previous_basis)[:, 0]
        norm = orthogonal.norm(dim=1)
        is_active &= norm > 1e-3 * atom.norm(dim=1)
        r_factor[:, :step, step] = projections
        r_factor[:, step, step] = norm.where(is_active, 1)
        basis[:, step] = orthogonal * (is_active / r_factor[:, step, step])[:, None]
        residual -= basis[:, step] * (basis[:, step] * residual).sum(1, keepdim=True)
    weights = torch.linalg.solve_triangular(r_factor, basis @ signals[..., None], upper=True)
    return signals.new_zeros(object_count, len(atoms)).scatter_add_(1, support, weights[..., 0])
