"""Stored video: a video file, a directory of images or one image."""

import re
from pathlib import Path

import numpy as np

from phasecast.errors import ImageError
from phasecast.io.files import is_url
from phasecast.io.images import IMAGE_SUFFIXES, is_animation, read_picture
from phasecast.io.video_file import VideoFile


class ImageSequence:
    """Image files as the frames of a video that has no timestamps."""

    timestamps_s = None

    def __init__(self, paths: list[Path]) -> None:
        self.paths = paths

    def __len__(self) -> int:
        return len(self.paths)

    def read_frame(self, index: int) -> np.ndarray:
        """Return frame `index` as `read_picture` does."""
        return read_picture(self.paths[index])


def open_video(path: Path, thread_count: int = 0) -> ImageSequence | VideoFile:
    """Open a directory, an image or a video file. It never opens a device, a pipe or a URL."""
    if path.is_dir():
        return ImageSequence(list_files(path, IMAGE_SUFFIXES))
    require_regular_file(path)
    if path.suffix.lower() in IMAGE_SUFFIXES and not is_animation(path):
        return ImageSequence([path])
    return VideoFile(path, thread_count=thread_count)


def require_regular_file(path: Path) -> None:
    """Raise ImageError unless `path` is a regular file."""
    if not path.is_file():
        name = "at that URL" if is_url(str(path)) else path
        raise ImageError(f"There is no file or directory {name}.")


def list_files(directory: Path, suffixes: set[str]) -> list[Path]:
    """Return the files with one of `suffixes` that are not hidden, in natural order.

    Raises ImageError if `directory` has none.
    """
    files = [file for file in directory.glob("[!.]*") if file.suffix.lower() in suffixes]
    if not files:
        raise ImageError(f"There is no {', '.join(sorted(suffixes))} file in {directory}.")
    return sorted(files, key=lambda file: make_natural_sort_key(file.name))


def make_natural_sort_key(name: str) -> str:
    """Return a sort key for `name` by which frame2 comes before frame10."""
    return re.sub("[0-9]+", lambda number: number[0].zfill(20), name.lower())
