"""Returning an SQLite database's free pages to the file system."""

import logging
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

_INCREMENTAL = 2  # of PRAGMA auto_vacuum
_MIN_STEP_PAGES = 16
_MAX_STEP_PAGES = 2**14  # Other writers wait for one step at most.
log = logging.getLogger(__name__)


def compact_database(path: Path) -> None:
    """Shrink the file by its free pages. A failure is only logged, since SQLite reuses them."""
    try:
        uri = f"{path.absolute().as_uri()}?mode=rw"
        with closing(sqlite3.connect(uri, timeout=30, uri=True)) as database:
            page_bytes = _read_pragma(database, "page_size")
            if _read_pragma(database, "auto_vacuum") != _INCREMENTAL:
                # The conversion rewrites the file once, through a copy and a journal.
                free_bytes = page_bytes * _read_pragma(database, "freelist_count")
                if shutil.disk_usage(path).free > 2 * (path.stat().st_size - free_bytes):
                    database.executescript(f"PRAGMA auto_vacuum = {_INCREMENTAL}; VACUUM")
                return
            while _read_pragma(database, "freelist_count"):
                # The journal of a step, which has two pages for each that moves, must fit.
                page_count = shutil.disk_usage(path).free // (4 * page_bytes)
                page_count = min(max(page_count, _MIN_STEP_PAGES), _MAX_STEP_PAGES)
                database.executescript(f"PRAGMA incremental_vacuum({page_count})")
    except (sqlite3.Error, OSError) as error:
        log.warning("Cannot compact %s: %s.", path, error)


def _read_pragma(database: sqlite3.Connection, name: str) -> int:
    return int(database.execute(f"PRAGMA {name}").fetchall()[0][0])
