"""Commands that open a store directly: `serve`, `worker`, `doctor`, `backup` and `restore`."""

import json
import os
import signal
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from phasecast.cli.options import OutputOption
from phasecast.errors import PhasecastError
from phasecast.io.files import open_atomic_writer, require_suffix
from phasecast.runtime.process_tuning import configure_openmp_wait, set_default_kernel_cache

commands = typer.Typer()

DataOption = Annotated[
    Path | None, typer.Option(help="The data directory.", show_default="your settings directory")
]
DatabaseOption = Annotated[
    str | None,
    typer.Option(help="A shared store's Postgres URL. PHASECAST_DATABASE hides its password."),
]
FilesOption = Annotated[
    str | None, typer.Option(help="A shared store's directory, or s3://BUCKET/PATH.")
]
DevicesOption = Annotated[
    str | None,
    typer.Option(help="cpu, or GPUs such as cuda:0,cuda:2.", show_default="every GPU, or the CPU"),
]


@commands.command(name="serve")
def run_server(
    host: Annotated[
        str | None, typer.Option(help="The address to listen on.", show_default="127.0.0.1")
    ] = None,
    port: Annotated[
        int | None, typer.Option(help="0 selects a free port.", show_default="8000")
    ] = None,
    data: DataOption = None,
    device: DevicesOption = None,
    tls_cert: Annotated[
        Path | None, typer.Option(help="Serve HTTPS with this PEM certificate.")
    ] = None,
    tls_key: Annotated[Path | None, typer.Option(help="The private key for --tls-cert.")] = None,
    database: DatabaseOption = None,
    files: FilesOption = None,
    advertise: Annotated[
        str | None,
        typer.Option(help="The URL that other servers of a shared store report for this one."),
    ] = None,
    no_token: Annotated[
        bool | None,
        typer.Option("--no-token", help="Make every local user an admin. On loopback only."),
    ] = None,
) -> None:
    """Run the server. Its token is PHASECAST_TOKEN, or else one that it creates and stores."""
    # This must be the first statement, so that locals() contains only the parameters.
    overrides = dict(locals())
    from phasecast_server.settings import Settings

    settings = Settings.from_options(**overrides)
    configure_openmp_wait()
    from phasecast_server.observability.logs import start_logging
    from phasecast_server.processes.memory_budget import limit_memory
    from phasecast_server.server import ServerProcess

    start_logging(settings.log_level)
    server = ServerProcess.open(settings)
    has_gpu = any(server_device.is_cuda for server_device in server.devices)
    limit_memory(settings.max_memory_gb, has_gpu)
    if has_gpu:
        set_default_kernel_cache(settings.data / "kernels")
    server.publish_token()
    if server.token is None:
        access_message = "No token is needed: every user of this machine is an admin."
    else:
        token_source = "PHASECAST_TOKEN" if settings.is_token_set else settings.token_file
        access_message = (
            f"Other users, other machines and curl need the token in {token_source}.\n"
            "The console's link works once, within 15 minutes. `phasecast tokens link` prints more."
        )
    # uvicorn re-raises the signal after it shuts down, so it needs a handler.
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signal_number, lambda *_: server.stop())
    device_names = ", ".join(map(str, server.devices))
    typer.echo(f"Serving on {server.url} with {device_names}.")
    typer.echo(f"Open the console at {server.create_console_link()}")
    store_location = server.store.name if server.store.is_shared else settings.data
    typer.echo(f"Displays are stored in {store_location}. {access_message}")
    server.run()
    os._exit(0)  # A normal exit would wait for threads that are rendering abandoned frames.


@commands.command(name="worker")
def start_worker(
    database: DatabaseOption = None,
    files: FilesOption = None,
    data: DataOption = None,
    device: DevicesOption = None,
) -> None:
    """Run training, calibration and render jobs from a shared store, on one device."""
    from phasecast_server.settings import Settings

    settings = Settings.from_options(database=database, files=files, data=data, device=device)
    if not settings.files:
        raise PhasecastError(
            "A worker requires a shared store: pass --database and --files. A server that uses "
            "only its data directory starts its own worker."
        )
    configure_openmp_wait()
    from phasecast_server.jobs.worker import run_worker

    run_worker(settings)


@commands.command(name="doctor")
def run_diagnostics(
    database: DatabaseOption = None,
    files: FilesOption = None,
    data: DataOption = None,
    device: DevicesOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON list.")] = False,
) -> None:
    """Check this machine's rendering setup, and print a hint for each failed check."""
    from phasecast_server.diagnostics.doctor import run_checks
    from phasecast_server.settings import Settings

    results = run_checks(
        Settings.from_options(database=database, files=files, data=data, device=device)
    )
    if as_json:
        typer.echo(json.dumps([asdict(result) for result in results], indent=2))
    else:
        for result in results:
            status = "WRONG" if result.cure else "ok"
            typer.echo(f"{status:<7}{result.subject:<10}{result.found}")
            if result.cure:
                typer.echo(f"{'':<17}{result.cure}")
    has_failure = any(result.cure for result in results)
    raise typer.Exit(1 if has_failure else 0)


@commands.command(name="backup")
def back_up_store(
    output: OutputOption,
    database: DatabaseOption = None,
    files: FilesOption = None,
    data: DataOption = None,
) -> None:
    """Write the whole store to a zip file. Servers can keep running."""
    from phasecast_server.settings import Settings
    from phasecast_server.storage.backup import write_backup
    from phasecast_server.storage.store import Store

    settings = Settings.from_options(database=database, files=files, data=data)
    if not Store.is_created(settings):
        raise PhasecastError(
            f"There is no store in {settings.data}. Pass its directory with --data."
        )
    with open_atomic_writer(require_suffix(output, ".zip", "a zip"), private=True) as file:
        write_backup(Store.from_settings(settings), file, Path(file.name))
    typer.echo(f"Wrote {output}.")


@commands.command(name="restore")
def restore_store(
    file: Path, database: DatabaseOption = None, files: FilesOption = None, data: DataOption = None
) -> None:
    """Restore a backup of this release or an earlier one into an empty store."""
    from phasecast_server.settings import Settings
    from phasecast_server.storage.backup import restore_backup
    from phasecast_server.storage.store import Store

    settings = Settings.from_options(database=database, files=files, data=data)
    with settings.lock_data_directory():
        store = Store.from_settings(settings)
        restore_backup(store, file)
    typer.echo(f"Restored {file} into {store.name}.")
