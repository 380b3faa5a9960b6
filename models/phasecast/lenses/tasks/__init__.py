"""The lens design tasks. To add one, create NAME.py with a class NameTask, and list it in TASKS."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

from phasecast.errors import LensError

if TYPE_CHECKING:
    from phasecast.lenses.tasks.base import Task

TASKS = ("edof", "depth", "hdr", "achromat", "hyperspectral")
SURFACE_NAMES = ("radial", "zernike", "free-form", "coded")


def find_task(name: str) -> type[Task]:
    """Import and return the class of the task `name`, in any letter case."""
    task_name = name.strip().lower()
    if task_name not in TASKS:
        raise LensError(f"There is no task {name[:40]!r}. Use {', '.join(TASKS)}.")
    return resolve_name(f"{__name__}.{task_name}:{task_name.capitalize()}Task")
