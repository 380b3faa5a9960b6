"""What a job does between steps: recording progress, detecting cancellation and throttling."""

import math
import time
from contextlib import suppress
from pathlib import Path
from statistics import fmean

from phasecast_server.engine.priority import MAX_THROTTLE_S, THROTTLE_RATIO
from phasecast_server.storage.repositories.jobs import Job, JobRepository

_MAX_CURVE_POINTS = 300
_WRITE_INTERVAL_S = 0.5
_LIVE_FLAG_MAX_AGE_S = 2


class JobThrottle:
    """Call it between steps: it sleeps while a display on this machine is receiving frames."""

    def __init__(self, jobs: JobRepository) -> None:
        self._live_flag_path = jobs.live_flag_path
        self._resumed_at = time.monotonic()

    def __call__(self) -> None:
        with suppress(FileNotFoundError):
            if time.time() - self._live_flag_path.stat().st_mtime < _LIVE_FLAG_MAX_AGE_S:
                time.sleep(
                    min(THROTTLE_RATIO * (time.monotonic() - self._resumed_at), MAX_THROTTLE_S)
                )
        self._resumed_at = time.monotonic()


class ProgressReporter:
    """A per-step callback that records a job's training curve and uploads its checkpoints.

    A checkpoint appears in the local `job_directory` every `checkpoint_interval` steps.
    """

    def __init__(
        self,
        jobs: JobRepository,
        job: Job,
        step_count: int,
        checkpoint_interval: int,
        job_directory: Path,
    ) -> None:
        self._jobs = jobs
        self._job = job
        self._step_count = step_count
        self._checkpoint_interval = checkpoint_interval
        self._job_directory = job_directory
        self.curve = job.curve
        self._pending_samples: list[tuple[float, float]] = []
        self._throttle = JobThrottle(jobs)
        self._written_at = 0.0
        self._uploaded_mtimes_ns: dict[Path, int] = {}

    def __call__(self, step: int, loss: float, psnr_db: float) -> None:
        """Record one step. Raises JobStoppedError once the job is cancelled."""
        self._update_curve(step, loss, psnr_db)
        now = time.monotonic()
        is_write_due = now - self._written_at > _WRITE_INTERVAL_S
        is_checkpoint = step % self._checkpoint_interval == 0
        if is_write_due or is_checkpoint or step == self._step_count:
            self._jobs.advance(self._job, step=step, steps=self._step_count, curve=self.curve)
            self._written_at = now
        if is_checkpoint:
            self._upload_checkpoints()
        self._throttle()

    def _update_curve(self, step: int, loss: float, psnr_db: float) -> None:
        if self.curve and self.curve[-1]["step"] >= step:  # The job resumed from a checkpoint.
            self.curve = [point for point in self.curve if point["step"] < step]
        self._pending_samples.append((loss, psnr_db))
        steps_per_point = math.ceil(self._step_count / _MAX_CURVE_POINTS)
        if step % steps_per_point == 0 or step == self._step_count:
            # The means are clamped because JSON has no infinity and no NaN.
            mean_loss, mean_psnr_db = (
                min(1e9, max(-1e9, fmean(values)))
                for values in zip(*self._pending_samples, strict=True)
            )
            point = {"step": step, "loss": round(mean_loss, 6), "db": round(mean_psnr_db, 2)}
            self.curve.append(point)
            self._pending_samples.clear()

    def _upload_checkpoints(self) -> None:
        for path in self._job_directory.glob("*.checkpoint"):
            mtime_ns = path.stat().st_mtime_ns
            if self._uploaded_mtimes_ns.get(path) != mtime_ns:
                self._jobs.file_store.upload_file(self._job.prefix, path)
                self._uploaded_mtimes_ns[path] = mtime_ns
