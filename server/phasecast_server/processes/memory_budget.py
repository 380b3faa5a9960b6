"""One memory budget for a process and its descendants, such as a server and its child worker.

Linux overcommits memory, and then kills a process. RLIMIT_DATA makes the allocation fail
instead, but limits each process alone. So a thread keeps dividing the unused part of the budget
among the processes, and sets their limits.
"""

import ctypes
import mmap
import os
import platform
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from phasecast_server.errors import OutOfMemoryError

_DEFAULT_FRACTION = 0.9  # of the machine's or the container's memory
_INTERVAL_S = 0.25
_CHILD_FRACTION = 2 / 3  # of the unused budget, for the descendants together
_PARENT_RESERVE_BYTES = 64 * 2**20  # Descendants never get these, so requests still succeed.
# A heap keeps its free pages mapped, and must not stop a process that has little in use.
_MIN_GROWTH_BYTES = 32 * 2**20

_active_budget: _MemoryBudget | None = None


def limit_memory(max_gb: float | None, on_gpu: bool, owner_pid: int | None = None) -> None:
    """Limit this process and its descendants to `max_gb` in total, on Linux.

    With `owner_pid`, it joins the budget of that ancestor, which sets the limits. CUDA maps far
    more than it uses, so with `on_gpu` there is no default limit.
    """
    global _active_budget
    if sys.platform == "linux" and (max_gb or not on_gpu):
        total_bytes = max_gb * 1e9 if max_gb else _DEFAULT_FRACTION * _get_machine_bytes()
        _active_budget = _MemoryBudget(int(total_bytes), owner_pid or os.getpid())
        if not owner_pid:
            _active_budget.update_limits()
            threading.Thread(
                target=_active_budget.enforce_limits, name="memory", daemon=True
            ).start()


def require_memory_for_process(extra_bytes: int = 0) -> None:
    """Raise OutOfMemoryError unless one more process that loads torch fits, with `extra_bytes`.

    Loading libraries fills pages that are mapped already, which no limit stops.
    """
    if _active_budget and not _active_budget.prepare_for_process(extra_bytes):
        raise OutOfMemoryError


def read_resident_bytes(pid: int) -> int:
    """Return the private memory of a process, or 0 if it has ended or the system is not Linux."""
    with suppress(OSError):
        return _read_usage(pid).resident_bytes
    return 0


class _Usage(NamedTuple):
    resident_bytes: int  # without files and shared memory
    mapped_bytes: int  # what RLIMIT_DATA counts
    thread_count: int


class _MemoryBudget:
    def __init__(self, total_bytes: int, owner_pid: int) -> None:
        import resource

        self._total_bytes = total_bytes
        self._owner_pid = owner_pid
        self._initial_usage = _read_usage(os.getpid())
        self._inherited_limits = resource.getrlimit(resource.RLIMIT_DATA)
        stack_limit = resource.getrlimit(resource.RLIMIT_STACK)[0]
        self._stack_bytes = 2**21 if stack_limit == resource.RLIM_INFINITY else stack_limit

    def enforce_limits(self) -> None:
        while True:
            time.sleep(_INTERVAL_S)
            with suppress(MemoryError, OSError):
                self.update_limits()

    def update_limits(self) -> None:
        usages = _read_tree_usage(self._owner_pid)
        unused_bytes = self._get_unused_bytes(usages)
        owner_usage = usages.pop(self._owner_pid)
        available_bytes = unused_bytes - _PARENT_RESERVE_BYTES
        children_bytes = (
            min(int(_CHILD_FRACTION * available_bytes), available_bytes) if usages else 0
        )
        self._set_limit(self._owner_pid, owner_usage, unused_bytes - max(children_bytes, 0))
        for pid, usage in usages.items():
            self._set_limit(pid, usage, children_bytes // len(usages))

    def prepare_for_process(self, extra_bytes: int) -> bool:
        """Release a large heap's free pages, and return whether a process like this one fits."""
        is_large = _read_usage(os.getpid()).resident_bytes > self._total_bytes / 4
        if is_large and platform.libc_ver()[0] == "glibc":
            ctypes.CDLL(None).malloc_trim(0)
        unused_bytes = self._get_unused_bytes(_read_tree_usage(self._owner_pid))
        return unused_bytes > self._initial_usage.resident_bytes + extra_bytes

    def _get_unused_bytes(self, usages: dict[int, _Usage]) -> int:
        """Return the unused part of the budget, which is negative if the budget is exceeded."""
        return self._total_bytes - sum(usage.resident_bytes for usage in usages.values())

    def _set_limit(self, pid: int, usage: _Usage, growth_bytes: int) -> None:
        import resource

        # Libraries map memory for each core, and each thread its stack, and hardly touch it.
        initial = self._initial_usage
        stack_count = max(usage.thread_count - initial.thread_count, 0)
        untouched_bytes = initial.mapped_bytes - initial.resident_bytes
        untouched_bytes += stack_count * self._stack_bytes
        limit = max(
            usage.resident_bytes + untouched_bytes + growth_bytes,
            usage.mapped_bytes + min(max(growth_bytes, 0), _MIN_GROWTH_BYTES),
        )
        soft_limit, hard_limit = self._inherited_limits
        if soft_limit != resource.RLIM_INFINITY:
            limit = min(limit, soft_limit)
        with suppress(OSError):  # The process has ended.
            resource.prlimit(pid, resource.RLIMIT_DATA, (limit, hard_limit))


def _get_machine_bytes() -> int:
    """Return the machine's memory, or the container's if that is less."""
    total = 1024 * int(Path("/proc/meminfo").read_text().split()[1])
    files = map(Path, ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"))
    limits = [file.read_text().strip() for file in files if file.exists()]
    return min([total, *(int(limit) for limit in limits if limit.isdecimal())])


def _read_usage(pid: int) -> _Usage:
    pages = Path(f"/proc/{pid}/statm").read_bytes().split()
    _, resident, shared, _, _, data, _ = (int(count) * mmap.PAGESIZE for count in pages)
    return _Usage(resident - shared, data, len(os.listdir(f"/proc/{pid}/task")))


def _read_tree_usage(root_pid: int) -> dict[int, _Usage]:
    """Return the usage of a process and of each live descendant, by process id."""
    usages = {root_pid: _read_usage(root_pid)}
    with suppress(ChildProcessError):
        if root_pid == os.getpid():  # This raises if it has no child, and skips the scan.
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        for pid in _list_descendants(root_pid):
            with suppress(OSError):
                if (usage := _read_usage(pid)).mapped_bytes:  # A zombie maps nothing.
                    usages[pid] = usage
    return usages


def _list_descendants(pid: int) -> Iterator[int]:
    for file in Path(f"/proc/{pid}/task").glob("*/children"):
        with suppress(OSError):  # The thread has ended.
            for child in map(int, file.read_bytes().split()):
                yield child
                yield from _list_descendants(child)
