"""Parsing of command-line device specs, and loading of slmsuite's device classes."""

import ast
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pkgutil import resolve_name
from typing import Any

from phasecast_client.errors import ClientError


def parse_device_spec(spec: str) -> tuple[str, dict[str, Any]]:
    """Split NAME?KEY=VALUE&... into a name and options. A value is a Python literal, or text."""
    name, _, query = spec.partition("?")
    pairs = (pair.partition("=") for pair in query.split("&") if pair)
    return name, {key.strip(): _parse_literal(value) for key, _, value in pairs}


def load_slmsuite_class(subpackage: str, name: str, example: str) -> Any:
    """Import the class `name`, given as MODULE.CLASS, from `slmsuite.hardware.<subpackage>`."""
    try:
        return resolve_name(f"slmsuite.hardware.{subpackage}.{name}")
    except ModuleNotFoundError as error:
        raise ClientError(
            f'{error}. This device requires: pip install "./client[slmsuite]", in a clone and in '
            "an environment without the server."
        ) from error
    except Exception as error:  # Importing a vendor's SDK can raise any exception.
        raise ClientError(
            f"Cannot load {name!r}; expected a class such as {example}. {format_error_line(error)}"
        ) from error


@contextmanager
def translate_open_errors(name: str) -> Iterator[None]:
    """Convert any exception raised while opening the device `name` to a one-line ClientError."""
    try:
        yield
    except ClientError:
        raise
    except Exception as error:
        raise ClientError(f"Cannot open {name!r}: {format_error_line(error)}") from error


def format_error_line(error: Exception) -> str:
    """Return an exception's message as one line of at most 200 characters."""
    return " ".join(str(error).split())[:200]


def _parse_literal(text: str) -> object:
    with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return ast.literal_eval(text)
    return text
