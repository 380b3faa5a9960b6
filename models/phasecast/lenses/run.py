"""The base class of lens design and fine-tuning."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from phasecast.datasets.directories import read_images
from phasecast.lenses.stages import StageRunner
from phasecast.lenses.tasks.base import Task
from phasecast.lenses.trainer import EvaluationResult, LensTrainer
from phasecast.runtime.device import Device
from phasecast.runtime.process_tuning import configure_malloc


class LensRun:
    """Reads the images, and holds the trainer and the checkpoints of one run."""

    steps: int  # the total over all stages

    def __init__(
        self, task: Task, image_directory: str | Path | None, seed: int, device: str, origin: str
    ) -> None:
        """`origin` identifies this run's checkpoints: a surface's name, or a digest of PSFs."""
        self.task = task
        images = read_images(Path(image_directory)) if image_directory else ()
        self._report_fields: dict[str, Any] = {"pictures": len(images), "seed": seed}
        configure_malloc()
        self._stages = StageRunner(
            {
                "task": task.name,
                "camera": task.camera.model_dump_json(),
                "origin": origin,
                "photographs": str(len(images)),
            }
        )
        self._trainer = LensTrainer(task, images, Device.from_name(device), seed, self._stages)

    def _build_report(self, results: Mapping[str, EvaluationResult]) -> dict[str, Any]:
        task = self.task
        return {
            "task": task.name,
            "metric": task.metric,
            "higher_is_better": task.higher_is_better,
            "scores": {name: result.metrics[task.metric] for name, result in results.items()},
            "figures": {name: result.metrics for name, result in results.items()},
            "camera": task.camera.model_dump(mode="json"),
            **self._report_fields,
        }
