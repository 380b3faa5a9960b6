"""The fields that leave the panel when it shows a hologram."""

from collections.abc import Iterator

import torch
from torch import Tensor

from phasecast.errors import CalibrationError
from phasecast.hologram import Hologram
from phasecast.optics.bench import Bench
from phasecast.optics.complex_fields import make_phasor
from phasecast.optics.modulation import Modulator


def iterate_colour_levels(
    hologram: Hologram, device: torch.device
) -> Iterator[tuple[Bench, Tensor]]:
    """Yield each colour's bench and levels, (subframes, 1, height, width)."""
    for index, bench in enumerate(hologram.bench.split_by_colour()):
        yield bench, torch.tensor(hologram.subframes[:, index : index + 1].copy(), device=device)


def iterate_panel_fields(
    hologram: Hologram, device: torch.device
) -> Iterator[tuple[Bench, Tensor]]:
    """Yield each colour's bench and fields, (subframes, 1, height, width), on an ideal bench.

    That bench has the faults that the renderer's alignment corrects, if it had one.
    """
    if hologram.drive:
        raise CalibrationError(
            "The hologram contains drive levels for one real bench. Give that bench's calibration."
        )
    alignment = hologram.alignment
    for bench, levels in iterate_colour_levels(hologram, device):
        fields = Modulator(bench, device).compute_panel_field(levels)
        if alignment and alignment.sign < 0:
            fields = fields.conj_physical()
        if alignment and (offset := alignment.compute_offset_phase(bench)) is not None:
            fields = fields * make_phasor(-torch.from_numpy(offset).to(device))
        yield bench, fields
