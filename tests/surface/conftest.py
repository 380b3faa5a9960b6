"""Snapshot tests of the names that users, scripts and stored files depend on.

After an intended change, regenerate the files in snapshots/ and review their diff:

    UPDATE_SNAPSHOTS=1 .venv/bin/pytest tests/surface

A changed or deleted line breaks compatibility, and needs an upgrade step in the changelog.
"""

import json
import os
from difflib import unified_diff
from pathlib import Path

import pytest

SNAPSHOT_DIRECTORY = Path(__file__).with_name("snapshots")
MAX_INLINE_LENGTH = 100


def format_lines(value, indent=""):
    """Yield an indented outline of JSON-like data, with each short value on one line."""
    if isinstance(value, dict):
        entries = [(f"{key}:", child) for key, child in value.items()]
    else:
        entries = [("-", child) for child in value]
    for label, child in entries:
        text = child if isinstance(child, str) else json.dumps(child)
        if isinstance(child, dict | list | tuple) and len(text) > MAX_INLINE_LENGTH:
            yield f"{indent}{label}"
            yield from format_lines(child, f"{indent}  ")
        else:
            yield f"{indent}{label} {text}".rstrip()


@pytest.fixture
def assert_snapshot():
    """Return a function that compares a dict or a list with snapshots/NAME.txt."""

    def compare_snapshot(name, value):
        path = SNAPSHOT_DIRECTORY / f"{name}.txt"
        actual = list(format_lines(value))
        if os.environ.get("UPDATE_SNAPSHOTS") == "1":
            path.write_text("\n".join(actual) + "\n", encoding="utf-8")
        expected = path.read_text(encoding="utf-8").splitlines()
        if actual != expected:
            diff = "\n".join(unified_diff(expected, actual, path.name, "actual", lineterm=""))
            pytest.fail(
                f"The public surface changed. If that is intended, set UPDATE_SNAPSHOTS=1.\n{diff}",
                pytrace=False,
            )

    return compare_snapshot
