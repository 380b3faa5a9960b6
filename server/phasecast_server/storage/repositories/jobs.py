"""Where jobs are stored. A job's row is the only state that servers and workers share."""

import time
import uuid
from collections.abc import Collection, Iterable
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import sqlalchemy as sql

from phasecast_server.errors import ConflictError, NotFoundError, QueueFullError
from phasecast_server.storage.schema import JOBS
from phasecast_server.storage.store import Store

MAX_JOBS = 1000
MAX_UNFINISHED_JOBS = 32

# The server runs the states "capturing" and "activating", and a worker runs the others.
WORKER_STATES = ("queued", "running")
UNFINISHED_STATES = ("capturing", *WORKER_STATES, "activating")
STOPPED_STATES = ("cancelled", "failed")
STATES = (*UNFINISHED_STATES, *STOPPED_STATES, "done")


@dataclass(frozen=True)
class Job:
    """A job's options, state, progress and result."""

    id: str
    kind: str
    options: dict[str, Any]  # the stored form of the kind's model in `jobs.options`
    created: float
    state: str
    attempt: int = 1  # incremented each time the job is resumed
    step: int = 0
    steps: int = 0
    curve: list[dict[str, float]] = field(default_factory=list)  # step, loss and db
    result: dict[str, Any] = field(default_factory=dict)
    error: str | None = None
    worker: str | None = None  # the last worker that ran it
    bytes: int = 0  # the size of its files, or the quota reserved for them

    @property
    def prefix(self) -> str:
        """The prefix of the job's files in the file store."""
        return f"jobs/{self.id}"


class JobStoppedError(Exception):
    """The job was cancelled, deleted or reassigned, so its current worker must stop."""


class JobRepository:
    """Stored jobs and their state transitions. All calls block on the database."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.file_store = store.file_store
        # Touched while a display on this machine receives frames.
        self.live_flag_path = store.data_directory / "live"

    def list_jobs(self, states: Collection[str] = STATES) -> list[Job]:
        """Return the jobs in `states`, oldest first, without their curves."""
        columns = [column for column in JOBS.c if column is not JOBS.c.curve]
        query = sql.select(*columns).where(JOBS.c.state.in_(states)).order_by("created")
        with self._store.begin_transaction() as connection:
            return [Job(**row._asdict()) for row in connection.execute(query)]

    def get(self, job_id: str) -> Job:
        """Return the job `job_id`, or raise NotFoundError."""
        with self._store.begin_transaction() as connection:
            row = connection.execute(JOBS.select().filter_by(id=job_id)).first()
        if not row:
            raise NotFoundError(f"There is no job {job_id[:40]!r}. GET /v1/jobs lists them.")
        return Job(**row._asdict())

    def add(
        self,
        kind: str,
        options: dict[str, Any],
        state: str = "queued",
        files: Iterable[tuple[str, bytes]] = (),
    ) -> Job:
        """Add a job. `files` are (name, data) pairs for its directory, never named by a user."""
        self._require_capacity()
        job = Job(uuid.uuid4().hex[:12], kind, options, time.time(), state)
        with self._store.open_file_writer(
            job.prefix, JOBS.select().filter_by(id=job.id)
        ) as write_file:
            for name, data in files:
                write_file(name, data)
                job = replace(job, bytes=job.bytes + len(data))
            with self._store.begin_exclusive() as connection:
                self._require_capacity(connection)
                self._store.require_quota(job.bytes, connection)
                connection.execute(JOBS.insert().values(asdict(job)))
        return job

    def _require_capacity(self, outer_connection: sql.Connection | None = None) -> None:
        with self._store.begin_transaction(outer_connection) as connection:
            states = connection.scalars(sql.select(JOBS.c.state)).all()
        if sum(state in UNFINISHED_STATES for state in states) >= MAX_UNFINISHED_JOBS:
            raise QueueFullError(
                f"The limit of {MAX_UNFINISHED_JOBS} unfinished jobs is reached. "
                "Wait for one, or cancel one."
            )
        if len(states) >= MAX_JOBS:
            raise ConflictError(f"The limit of {MAX_JOBS} jobs is reached. Delete one.")

    def begin_attempt(self, job_id: str, attempt: int, worker: str) -> Job:
        """Assign the job to `worker`, and return it. A previous worker can no longer advance it."""
        self.update_job(
            replace(self.get(job_id), attempt=attempt),
            WORKER_STATES,
            state="running",
            worker=worker,
        )
        return self.require_running(job_id, attempt, worker)

    def require_running(self, job_id: str, attempt: int, worker: str | None = None) -> Job:
        """Return the job, or raise JobStoppedError unless `attempt` is running (on `worker`)."""
        job = self.get(job_id)
        if (job.state, job.attempt) != ("running", attempt) or worker not in (None, job.worker):
            raise JobStoppedError
        return job

    def advance(
        self, job: Job, outer_connection: sql.Connection | None = None, **values: Any
    ) -> None:
        """Set the columns `values` of a running job, or raise JobStoppedError.

        If `job.worker` is set, that worker must still own the job.
        """
        owner_conditions = [JOBS.c.worker == job.worker] if job.worker else []
        self._update_row(
            job, outer_connection, values, JOBS.c.state == "running", *owner_conditions
        )

    def update_job(self, job: Job, states: Collection[str], **values: Any) -> None:
        """Set the columns `values` if the job is at the same attempt and in one of `states`.

        Otherwise raise JobStoppedError.
        """
        self._update_row(job, None, values, JOBS.c.state.in_(states))

    def _update_row(
        self,
        job: Job,
        outer_connection: sql.Connection | None,
        values: dict[str, Any],
        *conditions: sql.ColumnElement[bool],
    ) -> None:
        update = JOBS.update().filter_by(id=job.id, attempt=job.attempt).where(*conditions)
        with self._store.begin_transaction(outer_connection) as connection:
            if not connection.execute(update.values(values)).rowcount:
                raise JobStoppedError

    def delete(self, job: Job) -> None:
        """Delete the job's row, and then its files."""
        with self._store.begin_transaction() as connection:
            connection.execute(JOBS.delete().filter_by(id=job.id))
        self.delete_files(job)

    def delete_files(self, job: Job) -> None:
        """Delete the job's files."""
        self._store.delete_files(job.prefix)

    def delete_orphans(self) -> None:
        """Delete the job directories that no job needs."""
        self._store.delete_orphans(
            "jobs", {job.id for job in self.list_jobs() if has_files(job.state, job.bytes)}
        )


def has_files(state: str, size_bytes: int) -> bool:
    """Return whether a job keeps files. Of the jobs that are done, only render jobs do."""
    return state != "done" or size_bytes > 0
