"""The resources that a worker passes to a job's handler."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from phasecast_server.storage.repositories.jobs import Job, JobRepository
from phasecast_server.storage.repositories.models import ModelRepository
from phasecast_server.storage.store import Store


@dataclass(frozen=True)
class JobContext:
    """The store, repositories and device of one worker."""

    store: Store
    board: JobRepository  # The name is part of the handler contract: `context.board.advance`.
    models: ModelRepository
    device: str
    scratch_directory: Path
    # Queues a job's parts for all workers, and yields each finished part's worker name, in order.
    distribute_parts: Callable[[Job, Iterable[int]], Iterator[str]]

    def open_local_copy(self, prefix: str) -> AbstractContextManager[Path]:
        """Return a context that yields the files under `prefix` as a local directory."""
        return self.store.file_store.open_local_copy(prefix, self.scratch_directory)
