"""The `play` command."""

from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

import typer

from phasecast.cli.depth_options import BrightOption, LimitOption, SideBySideOption, ValuesOption
from phasecast.cli.stderr import suppress_decoder_warnings
from phasecast.errors import PhasecastError
from phasecast_server.api.scene_fields import DEPTH_OPTION_FIELDS
from phasecast_server.cli.connection import DisplayOption, UrlOption, open_client
from phasecast_server.cli.depth_models import StoredDepthModelOption, resolve_depth_model

if TYPE_CHECKING:
    from phasecast_client.api.uploads import DepthOptions

commands = typer.Typer()

FpsOption = Annotated[
    float | None, typer.Option(min=0.01, max=2000, show_default="the video's frame rate, or 30")
]
LoopsOption = Annotated[
    int, typer.Option(min=0, max=10**6, help="The loop count. 0 repeats until Ctrl+C.")
]
DepthMapsOption = Annotated[
    Path | None, typer.Option(help="A video, directory or file of depth maps.")
]


def make_depth_fields(side_by_side: bool, *option_values: str | float | None) -> DepthOptions:
    """Map the depth options that are set to their request fields.

    `option_values` are in the order of DEPTH_OPTION_FIELDS.
    """
    field_names = ("side_by_side", *DEPTH_OPTION_FIELDS)
    fields = zip(field_names, (side_by_side or None, *option_values), strict=True)
    return cast("DepthOptions", {key: value for key, value in fields if value is not None})


@commands.command(name="play")
def play_video(
    source: Annotated[
        str,
        typer.Argument(
            help="A video, a directory, an image, - (standard input), a named pipe, "
            "a stream's URL, desktop[:WxH+X+Y] or webcam[:N]."
        ),
    ],
    display: DisplayOption,
    fps: FpsOption = None,
    loops: LoopsOption = 1,
    ahead: Annotated[
        bool, typer.Option("--ahead", help="Pre-render all frames, so that none is dropped.")
    ] = False,
    depth: DepthMapsOption = None,
    depth_model: StoredDepthModelOption = None,
    side_by_side: SideBySideOption = False,
    depth_values: ValuesOption = None,
    depth_bright: BrightOption = None,
    depth_near: LimitOption = None,
    depth_far: LimitOption = None,
    url: UrlOption = None,
) -> None:
    """Play a video, an image sequence or a live source on a display."""
    from phasecast_server.cli.player import Player

    if source == "-" and loops != 1:
        raise PhasecastError("Standard input can be read only once. Remove --loops.")
    options = make_depth_fields(side_by_side, depth_values, depth_bright, depth_near, depth_far)
    with open_client(url) as client:
        if not client.display(display).drivers:
            typer.echo(f"No driver is connected to {display}, so no panel will show this.")
        if depth_model:
            options["depth_model"] = resolve_depth_model(client, depth_model, depth_values)
        with (
            suppress_decoder_warnings(),
            closing(Player(client, display, source, depth, options, fps)) as player,
        ):
            if ahead and player.is_live:
                raise PhasecastError("A live source cannot be rendered ahead. Remove --ahead.")
            playback = player.play_prerendered(loops) if ahead else player.play_live(loops)
            for line in chain(player.lock_depth_options(), playback):
                typer.echo(line)
