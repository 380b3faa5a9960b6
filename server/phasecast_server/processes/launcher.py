"""Starting a module's `main` in a new process."""

import sys
from pkgutil import resolve_name

from phasecast.runtime.process_tuning import defer_garbage_collection


def build_command(module: str, *argv: str) -> list[str]:
    """Return the command line that calls `main(*argv)` of `module` in a new interpreter."""
    return [sys.executable, "-P", "-m", __name__, module, *argv]


if __name__ == "__main__":
    defer_garbage_collection()
    resolve_name(f"{sys.argv[1]}:main")(*sys.argv[2:])
