"""The `phasecast tokens` commands."""

from typing import Annotated

import typer

from phasecast_server.cli.connection import UrlOption, open_client
from phasecast_server.cli.serve import DataOption

commands = typer.Typer(name="tokens", help="Manage a server's access tokens.", no_args_is_help=True)


@commands.command(name="show")
def print_server_token(data: DataOption = None) -> None:
    """Print the server's own token, on its machine. It is created if there is none yet."""
    from phasecast_server.settings import Settings

    typer.echo(Settings.from_options(data=data, no_token=False).resolve_token())


@commands.command(name="link")
def print_sign_in_link(url: UrlOption = None) -> None:
    """Print a link that signs one browser in to the console, within 15 minutes."""
    with open_client(url) as client:
        typer.echo(client.tokens.create_sign_in_link())


@commands.command(name="create")
def create_token(
    name: str,
    role: Annotated[str, typer.Option(help="view, drive or admin.")],
    display: Annotated[
        str | None, typer.Option(help="The display that the token may drive.")
    ] = None,
    url: UrlOption = None,
) -> None:
    """Create a token and print it. It cannot be shown again."""
    with open_client(url) as client:
        typer.echo(client.tokens.create(name, role.strip().lower(), display))


@commands.command(name="list")
def list_tokens(url: UrlOption = None) -> None:
    """List the tokens' names and roles."""
    with open_client(url) as client:
        for grant in client.tokens.all():
            typer.echo(f"{grant.name}  {grant.role} {grant.display or ''}".strip())


@commands.command(name="revoke")
def revoke_token(name: str, url: UrlOption = None) -> None:
    """Revoke a token, and close its sessions and driver connections."""
    with open_client(url) as client:
        client.tokens.revoke(name)
    typer.echo(f"Revoked {name}.")
