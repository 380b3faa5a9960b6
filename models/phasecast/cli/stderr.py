"""Suppression of image decoders' diagnostics, so that an error stays on one line."""

import os
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def suppress_decoder_warnings() -> Iterator[None]:
    """Discard standard error, where libtiff and Pillow warn about unusual or damaged files."""
    saved_descriptor = os.dup(2)
    try:
        with open(os.devnull, "w") as null_file:
            os.dup2(null_file.fileno(), 2)
        yield
    finally:
        os.dup2(saved_descriptor, 2)
        os.close(saved_descriptor)
