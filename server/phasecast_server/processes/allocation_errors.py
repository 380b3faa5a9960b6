"""Recognising a failed allocation, so that it fails only the request that caused it."""

import re

_FAILURE_PATTERN = re.compile(
    r"out of memory|can(no|')t allocate memory|Failed to allocate|Insufficient memory|bad.alloc"
    r"|ALLOC_FAILED|could not create a primitive$|can't start new thread|^MemoryError"
    r"|failed to map segment|Memory allocation still failed|Thread creation failed"
    r"|is smaller than requested bytes",
    re.IGNORECASE,
)


def is_out_of_memory_message(message: str) -> bool:
    """Return whether `message` reports a failed memory or thread allocation."""
    return bool(_FAILURE_PATTERN.search(message))


def is_out_of_memory(error: BaseException | None) -> bool:
    """Return whether the root cause of `error` is a failed allocation.

    torch, OpenCV and ONNX Runtime report one only in the message text.
    """
    if error is None:
        return False
    if error.__cause__:
        return is_out_of_memory(error.__cause__)
    if isinstance(error, BaseExceptionGroup):
        return any(map(is_out_of_memory, error.exceptions))
    if isinstance(error, MemoryError):
        return True
    # A ValueError's message may quote user input.
    return not isinstance(error, ValueError) and is_out_of_memory_message(str(error))
