"""The server's job supervision: starting a worker, and running the steps that need a display."""

import asyncio
import os
import subprocess
import time
from contextlib import suppress

from phasecast.errors import PhasecastError
from phasecast_server.displays.manager import DisplayManager
from phasecast_server.errors import (
    ConflictError,
    MisdirectedRequestError,
    OutOfMemoryError,
    StoreError,
)
from phasecast_server.jobs import display_steps
from phasecast_server.jobs.options import CalibrateOptions
from phasecast_server.processes.allocation_errors import is_out_of_memory
from phasecast_server.processes.launcher import build_command
from phasecast_server.processes.memory_budget import require_memory_for_process
from phasecast_server.settings import Settings
from phasecast_server.storage.repositories.jobs import (
    STOPPED_STATES,
    UNFINISHED_STATES,
    WORKER_STATES,
    Job,
    JobRepository,
    JobStoppedError,
)
from phasecast_server.storage.repositories.nodes import list_live_nodes
from phasecast_server.storage.store import Store

_POLL_INTERVAL_S = 0.5
_SHARED_POLL_INTERVAL_S = 1
_RESTART_DELAY_S = 2
_DISPLAY_STEPS = {
    "capturing": display_steps.capture_patterns,
    "activating": display_steps.activate_calibration,
}
_WORKER_EXTRA_BYTES = 200 * 2**20  # for DBOS, torch's optimisers and the smallest job
_OUT_OF_MEMORY_MESSAGE = (
    "The server is out of memory, and cannot start a worker. Raise PHASECAST_MAX_MEMORY_GB or "
    "delete a display, and resume the job."
)


class JobSupervisor:
    """Polls unfinished jobs, and starts a child worker if no worker is running."""

    def __init__(self, store: Store, displays: DisplayManager, settings: Settings) -> None:
        self.repository = JobRepository(store)
        self._store = store
        self._displays = displays
        self._settings = settings
        self._worker: subprocess.Popen[bytes] | None = None
        self._step_tasks: dict[str, asyncio.Task[None]] = {}
        self._changed = asyncio.Event()
        self._earliest_worker_start = 0.0
        self._defer_worker_start()

    def _defer_worker_start(self) -> None:
        """Give a cluster's workers time to renew their leases after a start or an outage."""
        if self._store.is_shared:
            self._earliest_worker_start = time.monotonic() + self._settings.lease_s / 2

    def notify_change(self) -> None:
        """Make `run` poll immediately, after a job was added or changed."""
        self._changed.set()

    async def run(self) -> None:
        """Supervise until cancelled. Without unfinished jobs, it polls only a shared store."""
        try:
            while True:
                self._changed.clear()
                timeout_s: float | None = _POLL_INTERVAL_S
                try:
                    if not await self._poll_jobs():
                        timeout_s = _SHARED_POLL_INTERVAL_S if self._store.is_shared else None
                except StoreError, OSError:
                    self._defer_worker_start()
                except (MemoryError, RuntimeError) as error:
                    if not is_out_of_memory(error):
                        raise
                with suppress(TimeoutError):
                    async with asyncio.timeout(timeout_s):
                        await self._changed.wait()
        finally:
            for task in self._step_tasks.values():
                task.cancel()
            if self._worker:
                self._worker.terminate()  # Jobs are recovered after an interruption.
                with suppress(subprocess.TimeoutExpired):
                    self._worker.wait(2)
                self._worker.kill()
                self._worker.communicate()

    async def _poll_jobs(self) -> bool:
        """Start what the unfinished jobs need, and return whether there are any."""
        self._step_tasks = {
            job_id: task for job_id, task in self._step_tasks.items() if not task.done()
        }
        jobs = await asyncio.to_thread(self.repository.list_jobs, UNFINISHED_STATES)
        for job in jobs:
            if job.state in _DISPLAY_STEPS and job.id not in self._step_tasks:
                self._step_tasks[job.id] = asyncio.create_task(self._run_display_step(job))
        if any(job.state in WORKER_STATES for job in jobs):
            if await self._is_worker_needed() and await asyncio.to_thread(self._check_memory, jobs):
                self._start_worker()
            displays = self._displays.list_displays()
            if any(
                display.frame_rate.events_per_s and not display.reserved_for for display in displays
            ):
                self.repository.live_flag_path.touch()
        return bool(jobs)

    async def _is_worker_needed(self) -> bool:
        if time.monotonic() <= self._earliest_worker_start or (
            self._worker and self._worker.poll() is None
        ):
            return False
        nodes = (
            await asyncio.to_thread(list_live_nodes, self._store) if self._store.is_shared else []
        )
        return not any(node.role == "worker" for node in nodes)

    def _check_memory(self, jobs: list[Job]) -> bool:
        """Return whether the memory budget holds a worker. If not, fail the jobs that need one."""
        try:
            require_memory_for_process(_WORKER_EXTRA_BYTES)
        except OutOfMemoryError:
            for job in jobs:
                with suppress(JobStoppedError):
                    self.repository.update_job(
                        job, WORKER_STATES, state="failed", error=_OUT_OF_MEMORY_MESSAGE
                    )
            return False
        return True

    def _start_worker(self) -> None:
        if self._worker:
            self._worker.communicate()
        # The data directory identifies the process in `ps`. The settings may contain a password,
        # so they go through standard input.
        argv = build_command(
            "phasecast_server.jobs.worker", str(self._settings.data), str(os.getpid())
        )
        self._earliest_worker_start = time.monotonic() + _RESTART_DELAY_S
        self._worker = subprocess.Popen(argv, bufsize=0, stdin=subprocess.PIPE)
        assert self._worker.stdin
        self._worker.stdin.write(self._settings.serialise_for_worker().encode() + b"\n")

    async def _run_display_step(self, job: Job) -> None:
        with suppress(JobStoppedError, StoreError):
            try:
                await _DISPLAY_STEPS[job.state](job, self.repository, self._displays)
            except MisdirectedRequestError:  # The display's server runs this step.
                await asyncio.sleep(_SHARED_POLL_INTERVAL_S)
            except PhasecastError as error:
                await asyncio.to_thread(
                    self.repository.update_job, job, [job.state], state="failed", error=str(error)
                )

    async def cancel(self, job_id: str) -> Job:
        """Cancel a job, and keep its checkpoint. A job that is activating cannot be cancelled."""
        job = await self._transition_job(job_id, ("capturing", *WORKER_STATES), "cancelled")
        if task := self._step_tasks.pop(job_id, None):
            task.cancel()
            await asyncio.wait([task])
        return job

    async def resume(self, job_id: str) -> Job:
        """Resume a cancelled or failed job from its last checkpoint, as a new attempt."""
        job = await asyncio.to_thread(self.repository.get, job_id)
        state = "queued"
        if job.kind == "calibrate":
            options = CalibrateOptions.from_job(job)
            await self._displays.get(options.display)
            if options.live:
                state = "capturing"
        if "version" in job.result:
            state = "activating"
        return await self._transition_job(
            job_id, STOPPED_STATES, state, attempt=job.attempt + 1, error=None
        )

    async def _transition_job(
        self, job_id: str, from_states: tuple[str, ...], state: str, **values: object
    ) -> Job:
        def update_state() -> Job:
            job = self.repository.get(job_id)
            try:
                self.repository.update_job(job, from_states, state=state, **values)
            except JobStoppedError:
                current_state = self.repository.get(job_id).state
                verb = "cancelled" if state == "cancelled" else "resumed"
                raise ConflictError(f"The job is {current_state}, and cannot be {verb}.") from None
            return self.repository.get(job_id)

        job = await asyncio.to_thread(update_state)
        self.notify_change()
        return job
