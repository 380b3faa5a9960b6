"""The `--depth-model` option of the commands that render on a server."""

import hashlib
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from phasecast.scenes.depth.options import DepthOptions

if TYPE_CHECKING:
    from phasecast_client import Client

StoredDepthModelOption = Annotated[
    str | None,
    typer.Option(
        help="Estimate the depth with a stored model, or with a file, which is uploaded once.",
        metavar="NAME|FILE.onnx",
        rich_help_panel="Depth",
    ),
]


def resolve_depth_model(client: Client, model: str, depth_values: str | None) -> str:
    """Return the stored name of `model`. A file is uploaded, unless the server already has it."""
    from phasecast_client.api.uploads import read_file_part

    if not model.lower().endswith(".onnx"):
        return model
    _, data = read_file_part(Path(model), "--depth-model must be a path")
    outputs = DepthOptions(depth_values).values
    # A name from the content never adds a version to a model that a display uses.
    name = "-".join(filter(None, ["depth", hashlib.sha256(data).hexdigest()[:12], outputs]))
    if not any(stored.name == name for stored in client.models()):
        client.upload_model(name, data, outputs=outputs)
        typer.echo(f"Stored {model} as the depth model {name}.", err=True)
    return name
