"""Dispatching job rows to workers through DBOS, and recovering jobs after a worker crashes."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from contextvars import Context
from dataclasses import replace
from functools import partial
from itertools import count, islice
from pathlib import Path
from pkgutil import resolve_name

from dbos import DBOS, SetWorkflowID, WorkflowHandle
from sqlalchemy.exc import SQLAlchemyError

from phasecast.errors import PhasecastError
from phasecast_server.errors import NotFoundError, OutOfMemoryError, StoreError
from phasecast_server.jobs.context import JobContext
from phasecast_server.jobs.handlers.render import ChunkRenderer
from phasecast_server.observability.logs import make_log_fields
from phasecast_server.processes.allocation_errors import is_out_of_memory
from phasecast_server.storage.repositories.jobs import (
    WORKER_STATES,
    Job,
    JobRepository,
    JobStoppedError,
)
from phasecast_server.storage.repositories.models import ModelRepository
from phasecast_server.storage.repositories.nodes import list_live_nodes
from phasecast_server.storage.store import Store

# Each job kind's module in `handlers`, which has `run(job, context)`. Each kind has its own queue,
# so that a calibration does not wait for hours of training.
KINDS = {
    "train": "train",
    "calibrate": "calibrate",
    "render": "render",
    "lens": "lens",
}

# DBOS recovers only workflows of the same application version. A job's workflow is one step, whose
# state is the job's row and files, so every release can recover the jobs of any other.
_APPLICATION_VERSION = "1"
# Each poll costs the running job milliseconds, so polls are infrequent and enqueuing wakes a queue.
_POLL_INTERVAL_S = 0.4
_QUEUE_POLL_INTERVAL_S = 0.5
_RECOVERY_INTERVAL_S = 1
_WAKE_DELAYS_S = 0.015, 0.1  # DBOS dequeues the next part only after recording this one.
_MAX_PENDING_PARTS = 64
_MAX_TRIES = 5  # for work that a store error interrupted
_FAILED_STATUSES = ("MAX_RECOVERY_ATTEMPTS_EXCEEDED", "ERROR", "CANCELLED")
_CRASH_MESSAGE = "The worker crashed on every attempt to run this job. Check its memory limit."
log = logging.getLogger(__name__)


class JobDispatcher:
    """One worker's connection to the job queues. DBOS is global, so a process has only one."""

    def __init__(
        self,
        store: Store,
        worker_name: str,
        device: str,
        scratch_directory: Path,
        model_timeout_s: float,
    ) -> None:
        self._store = store
        self._worker_name = worker_name
        self._jobs = JobRepository(store)
        models = ModelRepository(store, model_timeout_s)
        self._context = JobContext(
            store, self._jobs, models, device, scratch_directory, self._distribute_parts
        )
        self._chunk_renderer = ChunkRenderer(self._context)
        self._handles: dict[str, WorkflowHandle[None]] = {}

        @DBOS.workflow(name="job")
        def run_job_workflow(job_id: str, attempt: int) -> None:
            DBOS.run_step({"name": "attempt"}, self._run_job, job_id, attempt)

        @DBOS.workflow(name="part")
        def run_part_workflow(job_id: str, attempt: int, start_index: int) -> str:
            # A part may fail the job, regardless of which worker owns the job by then.
            self._run_with_retries(
                lambda: replace(self._jobs.require_running(job_id, attempt), worker=None),
                partial(self._chunk_renderer.render, start_index=start_index),
            )
            for delay_s in _WAKE_DELAYS_S:
                threading.Timer(delay_s, DBOS.wake_queue, ["part"]).start()
            return worker_name

        self._job_workflow = run_job_workflow
        self._part_workflow = run_part_workflow
        # DBOS recovers interrupted workflows during its launch, before the queues are registered.
        self._launched = threading.Event()
        DBOS(
            config={
                "name": "phasecast",
                "system_database_url": store.url.render_as_string(hide_password=False),
                "sys_db_pool_size": 8,
                "application_version": _APPLICATION_VERSION,
                "executor_id": worker_name,
                "log_level": "ERROR",
            }
        )
        DBOS.launch()
        logging.getLogger("dbos").handlers.clear()
        logging.getLogger("dbos").propagate = True
        self._queues = {
            kind: DBOS.register_queue(
                kind,
                worker_concurrency=1,
                # All workers run a render job's parts, so a second job would only slow the first.
                global_concurrency=1 if kind == "render" else None,
                polling_interval_sec=_QUEUE_POLL_INTERVAL_S,
            )
            for kind in (*KINDS, "part")
        }
        self._launched.set()

    def poll_jobs(self, stop_event: threading.Event, idle_timeout_s: float) -> None:
        """Enqueue and recover jobs until `stop_event` is set, or after an idle timeout."""
        last_busy_at = time.monotonic()
        last_recovery_at = last_busy_at
        while time.monotonic() - last_busy_at < idle_timeout_s and not stop_event.is_set():
            try:
                jobs = self._jobs.list_jobs(WORKER_STATES)
                self._enqueue_jobs(jobs)
                self._chunk_renderer.release_finished_job(jobs)
                if jobs:
                    last_busy_at = time.monotonic()
                if last_busy_at - last_recovery_at > _RECOVERY_INTERVAL_S:
                    self._recover_jobs_of_dead_workers()
                    last_recovery_at = last_busy_at
            except (StoreError, SQLAlchemyError) as error:
                log.warning("%s", str(error).splitlines()[0])
                stop_event.wait(2)
            stop_event.wait(_POLL_INTERVAL_S)

    def _enqueue_jobs(self, jobs: list[Job]) -> None:
        """Enqueue a workflow for each job, since a server writes only the row. Idempotent."""
        previous_handles = self._handles
        self._handles = {}
        for job in jobs:
            if job.kind not in KINDS:  # A worker of a later release runs it.
                continue
            workflow_id = f"{job.id}-{job.attempt}"
            if not (handle := previous_handles.get(workflow_id)):
                with SetWorkflowID(workflow_id):
                    handle = self._queues[job.kind].enqueue(self._job_workflow, job.id, job.attempt)
                DBOS.wake_queue(job.kind)
            elif handle.get_status().status in _FAILED_STATUSES:
                with suppress(JobStoppedError):
                    self._jobs.update_job(job, WORKER_STATES, state="failed", error=_CRASH_MESSAGE)
            self._handles[workflow_id] = handle

    def _recover_jobs_of_dead_workers(self) -> None:
        """Recover the pending jobs and parts of workers whose lease has expired."""
        pending = DBOS.list_workflows(status="PENDING", load_input=False, load_output=False)
        live_names = {self._worker_name, *(node.name for node in list_live_nodes(self._store))}
        executors = {workflow.executor_id for workflow in pending if workflow.executor_id}
        if dead_workers := sorted(executors - live_names):
            log.warning(
                "Recovering the jobs of dead workers.", extra=make_log_fields(workers=dead_workers)
            )
            DBOS.recover_workflows(dead_workers)

    def _run_job(self, job_id: str, attempt: int) -> None:
        def begin_attempt() -> Job:
            job = self._jobs.begin_attempt(job_id, attempt, self._worker_name)
            log.info("Running a job.", extra=make_log_fields(job=job_id, kind=job.kind))
            return job

        def run_handler(job: Job) -> None:
            handler = resolve_name(f"phasecast_server.jobs.handlers.{KINDS[job.kind]}:run")
            handler(job, self._context)

        self._run_with_retries(begin_attempt, run_handler)

    def _run_with_retries(self, get_job: Callable[[], Job], work: Callable[[Job], None]) -> None:
        """Run `work` until it ends or the job stops running, retrying after store errors."""
        self._launched.wait()
        for try_number in count(1):
            with suppress(StoreError, SQLAlchemyError):  # Not even a failure can be recorded.
                with suppress(NotFoundError, JobStoppedError):
                    self._run_and_record_failure(
                        get_job(), work, is_last_try=try_number >= _MAX_TRIES
                    )
                return
            time.sleep(2)

    def _run_and_record_failure(
        self, job: Job, work: Callable[[Job], None], is_last_try: bool
    ) -> None:
        try:
            work(job)
        except JobStoppedError:
            raise
        except Exception as error:
            if isinstance(error, StoreError | SQLAlchemyError) and not is_last_try:
                raise
            is_expected = isinstance(error, PhasecastError) or is_out_of_memory(error)
            self._jobs.advance(job, state="failed", error=_describe_error(error))
            log.error(
                "%s",
                _describe_error(error),
                exc_info=not is_expected,
                extra=make_log_fields(job=job.id),
            )

    def _distribute_parts(self, job: Job, start_indices: Iterable[int]) -> Iterator[str]:
        def enqueue_part(start_index: int) -> WorkflowHandle[str]:
            with SetWorkflowID(f"{job.id}-{job.attempt}-{start_index}"):
                return self._queues["part"].enqueue(
                    self._part_workflow, job.id, job.attempt, start_index
                )

        # DBOS would record these calls as the job's steps, which must repeat exactly on recovery.
        run_outside_workflow = Context().run
        remaining_starts = iter(start_indices)
        pending_parts = deque[WorkflowHandle[str]]()
        while True:
            for start_index in islice(remaining_starts, _MAX_PENDING_PARTS - len(pending_parts)):
                pending_parts.append(run_outside_workflow(enqueue_part, start_index))
            if not pending_parts:
                return
            DBOS.wake_queue("part")
            while (part := run_outside_workflow(pending_parts[0].get_status)).status != "SUCCESS":
                if part.status in _FAILED_STATUSES:
                    raise PhasecastError(_CRASH_MESSAGE)
                self._jobs.require_running(job.id, job.attempt, job.worker)
                time.sleep(_POLL_INTERVAL_S)
            yield str(part.output)
            run_outside_workflow(DBOS.delete_workflow, pending_parts.popleft().workflow_id)


def _describe_error(error: Exception) -> str:
    if isinstance(error, OutOfMemoryError) or is_out_of_memory(error):
        return (
            "The worker ran out of memory. Reduce the job's size, or resume it on a larger machine."
        )
    if isinstance(error, PhasecastError):
        text = str(error)
    else:
        text = f"{type(error).__name__}: {str(error)[:300]}"
    return "".join(character if character.isprintable() else " " for character in text)
