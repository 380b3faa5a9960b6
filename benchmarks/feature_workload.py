"""One benchmark workload, defined for the library, the command line and the server."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Workload:
    """A workload. `files` is lazy, so that `library` runs with only torch and numpy installed."""

    build_library_call: Callable[[str], Callable[[], object]]  # maps a device to the call to time
    build_files: Callable[[], dict[str, bytes]]
    # argv, run in a directory that contains the files; empty if there is no command
    command: list[str]
    request: Callable[[Any, dict[str, bytes]], bytes]  # takes a client and the files
    prepare: Callable[[Any, dict[str, bytes]], object] = field(default=lambda *_: None)
    is_long: bool = False  # A long job runs only at the small size.
