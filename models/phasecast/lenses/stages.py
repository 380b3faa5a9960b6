"""The training runs of one lens design, in order, with their checkpoints."""

from collections.abc import Callable
from pathlib import Path

from phasecast.io.files import make_directory, write_atomically
from phasecast.training.trainer import Trainer

# Receives each step's number, its loss and its score in dB.
type ProgressCallback = Callable[[int, float, float], None]

CHECKPOINT_EVERY = 50  # steps


class StageRunner:
    """Numbers the steps of consecutive runs, and keeps one checkpoint for each run.

    A design resumes by starting again: each completed run only loads its last checkpoint.
    """

    def __init__(self, metadata: dict[str, str]) -> None:
        """`metadata` identifies the design, so that another's checkpoints are rejected."""
        self.metadata = metadata
        self.start(None, None)

    def start(
        self, report: ProgressCallback | None, checkpoint_directory: str | Path | None
    ) -> None:
        """Reset to the first stage, and set the progress callback and the checkpoint directory."""
        self._report = report
        self._directory = Path(checkpoint_directory) if checkpoint_directory else None
        self._stage_index = 0
        self._step_offset = 0
        if self._directory:
            make_directory(self._directory)

    def complete_run(self, run: Trainer, on_resume: Callable[[int], None] | None = None) -> None:
        """Take the remaining steps of `run`. `on_resume` gets the number of restored steps."""
        checkpoint = self._directory and self._directory / f"stage-{self._stage_index}.checkpoint"
        if checkpoint and checkpoint.exists():
            run.resume(checkpoint)
            if on_resume:
                on_resume(run.completed_steps)
        for score_db in run:
            step = self._step_offset + run.completed_steps
            if checkpoint and (step % CHECKPOINT_EVERY == 0 or run.completed_steps == run.steps):
                write_atomically(checkpoint, run.serialise_checkpoint())
            if self._report:
                self._report(step, run.loss, score_db)
        self._stage_index += 1
        self._step_offset += run.steps
