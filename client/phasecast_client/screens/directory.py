"""`folder:PATH`: a screen that writes each page to a PNG file."""

from contextlib import ExitStack
from os.path import expanduser
from pathlib import Path

import numpy as np

from phasecast_client.errors import ClientError
from phasecast_client.png import encode_png
from phasecast_client.screens.interface import Page, Traits


class DirectoryScreen:
    """Writes numbered PNG files to a directory.

    Numbering continues from the last existing file, because `seq` resets when the server restarts.
    """

    def __init__(self, path: str) -> None:
        self.traits = Traits(f"folder {path}", live=False)
        self._directory = Path(expanduser(path))
        try:
            self._directory.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ClientError(f"Cannot create the directory {path}: {error.strerror}.") from error
        numbers = [file.stem.removeprefix("frame-") for file in self._directory.glob("frame-*.png")]
        self._file_number = max(
            (int(number) for number in numbers if number.isdecimal()), default=0
        )

    def show(self, page: Page) -> None:
        """Write the page to the next unused file name."""
        template = next(plane for plane in page if plane is not None)
        data = encode_png(np.stack([0 * template if plane is None else plane for plane in page]))
        try:
            while not self._write_next_file(data):
                pass
        except OSError as error:
            raise ClientError(f"Cannot write to {self._directory}: {error.strerror}.") from error

    def tend(self) -> None:
        """Do nothing: a directory has no events."""

    def close(self) -> None:
        """Do nothing: each file is closed once it is written."""

    def _write_next_file(self, data: bytes) -> bool:
        """Write the next file atomically, by renaming. Return False if its number is in use.

        The temporary file also reserves the number against other drivers.
        """
        self._file_number += 1
        file = self._directory / f"frame-{self._file_number:08}.png"
        temporary_file = file.with_name(f".{file.stem}.part")
        try:
            temporary_file.touch(exist_ok=False)
        except FileExistsError:
            return False
        with ExitStack() as cleanup:
            cleanup.callback(temporary_file.unlink, missing_ok=True)
            if file.exists():
                return False
            temporary_file.write_bytes(data)
            temporary_file.replace(file)
            cleanup.pop_all()
        return True
