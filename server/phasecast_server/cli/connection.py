"""The client connection and options that the server commands have in common."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from phasecast.errors import PhasecastError

if TYPE_CHECKING:
    from phasecast_client import Client

UrlOption = Annotated[
    str | None, typer.Option(envvar="PHASECAST_URL", show_default="http://127.0.0.1:8000")
]
DisplayOption = Annotated[str, typer.Option(help="The display's name.")]


@contextmanager
def open_client(url: str | None) -> Iterator[Client]:
    """Yield a client for `url` or the default server, raising ClientError as PhasecastError."""
    from phasecast_client import Client, ClientError

    try:
        with Client(url) if url else Client() as client:
            yield client
    except ClientError as error:
        raise PhasecastError(str(error)) from error
