"""Display of a DOE's phase on a panel."""

import numpy as np

from phasecast.errors import BenchError, LensError
from phasecast.hologram import Hologram
from phasecast.lenses.camera import Camera
from phasecast.lenses.psf import Doe
from phasecast.optics.bench import Bench


def convert_to_hologram(doe: Doe, camera: Camera, bench: Bench) -> Hologram:
    """Return the DOE's phase at true size, for each of the bench's wavelengths.

    Opaque areas become a checkerboard, which diffracts the light away.
    """
    panel_mm = min(bench.shape) * bench.pitch_um / 1e3
    if bench.modulation != "phase":
        raise BenchError(f"A lens needs a phase panel, not modulation = {bench.modulation!r}.")
    if camera.aperture_mm > panel_mm or bench.pitch_um > camera.feature_um:
        raise LensError(
            f"The DOE is {camera.aperture_mm:g} mm wide with {camera.feature_um:g} µm features, "
            f"and the panel {panel_mm:g} mm with {bench.pitch_um:g} µm pixels. Design it with an "
            "aperture_mm no larger, and a feature_um no smaller."
        )

    def compute_feature_indices(side: int) -> np.ndarray:
        """Map each pixel along one axis to a feature of the DOE, which is padded by one."""
        offsets = (np.arange(side) + 0.5 - side / 2) * bench.pitch_um / camera.feature_um
        return (offsets + camera.sample_count / 2 + 1).clip(0, camera.sample_count + 1).astype(int)

    rows, columns = (compute_feature_indices(side) for side in bench.shape)
    height_um, opening = (np.pad(x.numpy(), 1)[np.ix_(rows, columns)] for x in doe[:2])
    checkerboard = np.indices(bench.shape).sum(0) % 2 / 2
    turns = (
        np.where(opening < 0.5, checkerboard, height_um / camera.compute_wave_height_um(nm))
        for nm in bench.wavelengths_nm
    )
    return Hologram.from_turns(turns, bench)
