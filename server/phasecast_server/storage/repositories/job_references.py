"""Protecting what a job still needs from deletion."""

from collections.abc import Collection

import sqlalchemy as sql

from phasecast_server.errors import ConflictError
from phasecast_server.storage.repositories.jobs import STOPPED_STATES, UNFINISHED_STATES
from phasecast_server.storage.schema import JOBS

# A training job copies all that it needs from a display or model when it is submitted.
_DEPENDENT_KINDS = ("render", "calibrate")


def require_unused_by_jobs(
    connection: sql.Connection, option: str, values: Collection[str], description: str
) -> None:
    """Raise ConflictError if the `option` of an unfinished or resumable job has any of `values`."""
    query = sql.select(JOBS.c.id, JOBS.c.options).where(
        JOBS.c.kind.in_(_DEPENDENT_KINDS), JOBS.c.state.in_((*UNFINISHED_STATES, *STOPPED_STATES))
    )
    for job_id, options in connection.execute(query).all():
        referenced = options.get(option)
        if any(
            value in values
            for value in (referenced if isinstance(referenced, list) else [referenced])
        ):
            raise ConflictError(
                f"The job {job_id} uses {description}. Let it finish, or delete it."
            )
