"""A complete design: the learned DOE, its classical baselines, and the report comparing them."""

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from phasecast.errors import LensError
from phasecast.io.files import read_toml
from phasecast.lenses import fabrication
from phasecast.lenses.camera import Camera
from phasecast.lenses.lens import Lens
from phasecast.lenses.plots import encode_capture_png, plot_report
from phasecast.lenses.psf import Doe, Psfs
from phasecast.lenses.run import LensRun
from phasecast.lenses.stages import ProgressCallback
from phasecast.lenses.surfaces import SURFACES, Surface
from phasecast.lenses.tasks import find_task
from phasecast.lenses.tasks.base import Task

_TOLERANCE_LEVELS = (4, 8, 16, 32, 64)
_TOLERANCE_ERRORS_NM = (0, 10, 20, 40, 80)
_FABRICATION_SEED = 2**34  # for the evaluated DOE's height errors; training never uses it


def create_task(name: str, camera: Mapping[str, Any] | str | Path | None) -> Task:
    """Create the task `name`. `camera`, a mapping or a TOML file, overrides its default camera."""
    task_type = find_task(name)
    overrides = read_toml(camera, "camera", LensError) if isinstance(camera, str | Path) else camera
    return task_type(Camera.parse(task_type.default_camera, overrides or {}))


def resolve_surface_name(task: Task, name: str | None) -> str:
    """Validate and normalise the surface `name`. None selects the task's default."""
    surface = (name or task.default_surface).strip().lower().replace("freeform", "free-form")
    if surface not in SURFACES:
        raise LensError(f"There is no surface {surface[:40]!r}. Use {', '.join(SURFACES)}.")
    if surface == "coded" and task.camera.lens == "none":
        raise LensError("A coded aperture focuses nothing, and this camera has no lens.")
    return surface


class LensDesign(LensRun):
    """A lens design. The constructor validates the options and reads the images; `run` designs.

    `steps` is per network. docs/guides/lens-design.md describes the options.
    """

    def __init__(
        self,
        task: str,
        camera: Mapping[str, Any] | str | Path | None = None,
        *,
        surface: str | None = None,
        pictures: str | Path | None = None,
        steps: int | None = None,
        seed: int = 0,
        device: str = "auto",
    ) -> None:
        lens_task = create_task(task, camera)
        self.surface = resolve_surface_name(lens_task, surface)
        self._steps_per_network = steps or lens_task.steps
        super().__init__(lens_task, pictures, seed, device, self.surface)
        self._shaping_steps = min(lens_task.shaping_steps, self._steps_per_network)
        surface_type = SURFACES[self.surface]
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            learned = [
                surface_type(lens_task.camera, height)
                for height in lens_task.make_initial_heights()
            ]
            self._candidates = lens_task.make_baselines() | {"learned": learned}
            self._network = lens_task.build_network()
        self.steps = self._shaping_steps + self._steps_per_network * len(self._candidates)

    def run(
        self, report: ProgressCallback | None = None, checkpoint_directory: str | Path | None = None
    ) -> Lens:
        """Design the lens, writing checkpoints to `checkpoint_directory` and resuming from them."""
        self._stages.start(report, checkpoint_directory)
        trainer = self._trainer
        camera = self.task.camera
        results = {}
        for name, candidates in self._candidates.items():
            surface = trainer.select_best_surface(candidates)
            network = copy.deepcopy(self._network)
            if name == "learned" and self._shaping_steps:
                trainer.optimise_surface(surface, self._shaping_steps)
            kernels = trainer.train_decoder(surface, network, self._steps_per_network)
            psfs = self._simulate_fabricated_psfs(surface, camera.levels, camera.height_error_nm)
            results[name] = trainer.evaluate_decoder(psfs, kernels, network)
        lens_report: dict[str, Any] = self._build_report(results) | {
            "surface": self.surface,
            "steps": self._steps_per_network,
        }
        if surface.is_etched:
            lens_report["tolerances"] = self._sweep_tolerances(surface, network)
            ideal_score = lens_report["tolerances"][0]["score"]
            score_drop = ideal_score - results["learned"].metrics[self.task.metric]
            lens_report["fabrication_cost"] = (
                score_drop if self.task.higher_is_better else -score_drop
            )
        height_um, opening, is_etched = fabrication.etch_doe(surface(), camera, camera.levels)
        doe = Doe(height_um.detach().cpu(), opening.detach().cpu(), is_etched)
        sheet = plot_report(self.task, doe, lens_report, results)
        psfs = Psfs(*(tensor.cpu() for tensor in psfs))
        return Lens(
            self.task,
            doe,
            psfs,
            kernels.cpu(),
            network.cpu(),
            lens_report,
            sheet,
            encode_capture_png(results["learned"]),
        )

    @torch.no_grad()
    def _simulate_fabricated_psfs(
        self, surface: Surface, levels: int | None, error_nm: float
    ) -> Psfs:
        doe = fabrication.etch_doe(surface(), self.task.camera, levels)
        return self._trainer.compute_psfs(
            fabrication.add_height_errors(doe, error_nm, np.random.default_rng(_FABRICATION_SEED))
        )

    def _sweep_tolerances(self, surface: Surface, network: nn.Module) -> list[dict[str, Any]]:
        """Score each level count and height error, with filters refitted to the resulting PSFs.

        The first row is for ideal fabrication.
        """
        camera = self.task.camera
        rows = []
        cases: list[tuple[int | None, float]] = [(None, 0)]
        cases += [(levels, camera.height_error_nm) for levels in _TOLERANCE_LEVELS]
        cases += [(camera.levels, error_nm) for error_nm in _TOLERANCE_ERRORS_NM]
        for levels, error_nm in dict.fromkeys(cases):
            psfs = self._simulate_fabricated_psfs(surface, levels, error_nm)
            metrics = self._trainer.evaluate_decoder(
                psfs, self._trainer.compute_kernels(psfs), network
            ).metrics
            rows.append(
                {"levels": levels, "height_error_nm": error_nm, "score": metrics[self.task.metric]}
            )
        return rows
