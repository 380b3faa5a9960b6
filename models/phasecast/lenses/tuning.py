"""Fine-tuning of a lens's decoder for the PSFs measured on the fabricated lens."""

import copy
import hashlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from phasecast.errors import LensError
from phasecast.io.images import Source
from phasecast.lenses.captures import read_psfs
from phasecast.lenses.lens import Lens
from phasecast.lenses.plots import encode_capture_png, plot_report
from phasecast.lenses.psf import Psfs
from phasecast.lenses.run import LensRun
from phasecast.lenses.stages import ProgressCallback


class LensTuning(LensRun):
    """Refits a lens's filters to measured PSFs, and fine-tunes its network with them."""

    def __init__(
        self,
        lens: Lens,
        psf: Source | np.ndarray,
        *,
        pictures: str | Path | None = None,
        steps: int | None = None,
        seed: int = 0,
        device: str = "auto",
    ) -> None:
        self._lens = lens
        self._psfs = read_measured_psfs(lens, psf)
        psf_digest = hashlib.sha256(self._psfs.patches.numpy().tobytes()).hexdigest()
        super().__init__(lens.task, pictures, seed, device, psf_digest)
        self.steps = steps or lens.task.steps // 2

    def run(
        self, report: ProgressCallback | None = None, checkpoint_directory: str | Path | None = None
    ) -> Lens:
        """Fine-tune, writing checkpoints to `checkpoint_directory` and resuming from them."""
        self._stages.start(report, checkpoint_directory)
        lens = self._lens
        trainer = self._trainer
        device = trainer.device.torch
        network = copy.deepcopy(lens.network).to(device)
        designed_psfs = Psfs(*(tensor.to(device) for tensor in lens.psfs))
        psfs = Psfs(*(tensor.to(device) for tensor in self._psfs))
        designed_kernels = lens.kernels.to(device)
        results = {
            "designed": trainer.evaluate_decoder(designed_psfs, designed_kernels, network),
            "untuned": trainer.evaluate_decoder(psfs, designed_kernels, network),
        }
        kernels = trainer.tune_decoder(psfs, network, self.steps)
        results["learned"] = trainer.evaluate_decoder(psfs, kernels, network)
        lens_report = self._build_report(results) | {
            "surface": lens.report.get("surface"),
            "steps": self.steps,
        }
        sheet = plot_report(self.task, lens.plate, lens_report, results)
        return replace(
            lens,
            psfs=self._psfs,
            kernels=kernels.cpu(),
            network=network.cpu(),
            report=lens_report,
            sheet=sheet,
            capture=encode_capture_png(results["learned"]),
        )


def read_measured_psfs(lens: Lens, psf: Source | np.ndarray) -> Psfs:
    """Read measured PSFs. Throughput and veil come from the design, since `psf` shows neither."""
    patches = read_psfs(psf, lens.camera).patches
    depth_count = len(lens.psfs.patches)
    if len(patches) != depth_count and (
        lens.task.name == "depth" or 1 in (len(patches), depth_count)
    ):
        raise LensError(
            f"The lens needs PSFs at {depth_count} depths from far to near, not at {len(patches)}."
        )
    nearest_indices = torch.linspace(0, depth_count - 1, len(patches)).round().long()
    return Psfs(
        patches * lens.psfs.patches.sum((2, 3), True)[nearest_indices],
        lens.psfs.veil[nearest_indices],
    )
