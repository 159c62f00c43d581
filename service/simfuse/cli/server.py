"""Commands that run and maintain the service."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from threading import Thread
from typing import Annotated

import typer
lazy from pydantic import ValidationError
lazy from sqlalchemy.exc import OperationalError

lazy from simfuse.allocator import (
    configure_garbage_collector,
    configure_glibc_allocator,
    configure_polars_allocator,
    limit_malloc_arenas,
)
lazy from simfuse.api.server import create_http_server, run_service
lazy from simfuse.cli.demo import run_demo
lazy from simfuse.services.auth.api_keys import get_admin_key_path
lazy from simfuse.services.context import Context
lazy from simfuse.services.maintenance.backup import create_backup
lazy from simfuse.services.maintenance.process_setup import configure_kernel_cache
lazy from simfuse.services.maintenance.restore import restore_backup
lazy from simfuse.settings import Settings
lazy from simfuse.store.error_mapping import translate_exception
lazy from simfuse.store.migrate import migrate_database
lazy from simfuse_workers.app import run_worker

commands = typer.Typer()

DataDirectory = Annotated[
    Path | None,
    typer.Option(help="The data directory.", show_default="simfuse-data", metavar="DIR"),
]
Demo = Annotated[
    bool, typer.Option("--demo", help="Load and fuse a synthetic cohort, and print the admin key.")
]


@contextmanager
def configure_process(data: Path | None) -> Iterator[Settings]:
    """Configure the process and yield its settings.

    An error that an operator can fix exits with a one-line message and status 1.
    """
    try:
        settings = Settings() if data is None else Settings(data=data)
    except ValidationError as error:  # its message would quote the values, including passwords
        first_error = error.errors()[0]
        name = "".join(f"SIMFUSE_{str(part).upper()}: " for part in first_error["loc"])
        raise SystemExit(name + first_error["msg"].removeprefix("Value error, ")) from None
    os.umask(0o077)  # results and databases may be outside the private data directory
    # SQLite reads this when it is imported. VACUUM writes a copy of the whole database there.
    os.environ.setdefault("SQLITE_TMPDIR", str(settings.data.absolute()))
    configure_kernel_cache(settings)
    limit_malloc_arenas()
    configure_glibc_allocator()
    configure_polars_allocator()
    configure_garbage_collector()
    try:
        yield settings
    except Exception as error:
        raise SystemExit(_describe_error(error)) from None


def _describe_error(error: Exception) -> str:
    """Return a message for an error that an operator can fix, and raise any other."""
    if isinstance(error, OperationalError):
        return f"The database of SIMFUSE_DATABASE_URL or --data cannot be used: {error.orig}"
    if known_error := translate_exception(error):
        return known_error.detail
    if isinstance(error, OSError):
        return str(error)
    raise error


@commands.command("serve")
def serve_api(
    host: str = "127.0.0.1", port: int = 8000, data: DataDirectory = None, demo: Demo = False
) -> None:
    """Serve the API."""
    with configure_process(data) as settings, run_service(settings) as context:
        server = create_http_server(context, host=host, port=port)
        if settings.admin_key is None:
            typer.echo(f"The admin key is in {get_admin_key_path(settings)}")
        typer.echo(f"Serving on http://{host}:{port}")
        if demo:
            url = f"http://{host}:{port}"
            Thread(target=run_demo, args=(context, server, url), daemon=True).start()
        server.run()


@commands.command("worker")
def start_worker(data: DataDirectory = None) -> None:
    """Run jobs as a Celery worker, in SIMFUSE_THREADS processes."""
    with configure_process(data) as settings:
        status = run_worker(settings)
    raise typer.Exit(status)


@commands.command("migrate")
def migrate_schema(data: DataDirectory = None) -> None:
    """Migrate the database to the current schema."""
    with _open_context(data) as context:
        migrate_database(context.database)
    typer.echo("The database has the current schema.")


@commands.command("backup")
def back_up_installation(
    backup_directory: Annotated[Path, typer.Argument(metavar="DIRECTORY", help="A new directory.")],
    data: DataDirectory = None,
) -> None:
    """Back up the database and the results consistently. The service can keep running."""
    with _open_context(data) as context:
        create_backup(context, backup_directory)
    typer.echo(f"Backed up to {backup_directory}")


@commands.command("restore")
def restore_installation(
    backup_directory: Annotated[
        Path, typer.Argument(metavar="DIRECTORY", help="The output of `simfuse backup`.")
    ],
    data: DataDirectory = None,
    later: Annotated[
        str | None,
        typer.Option(
            help="The old installation's data directory, database URL or newest backup. "
            "Its erasures and key revocations are applied.",
            metavar="DIR|URL",
        ),
    ] = None,
    accept_unknown_erasures: Annotated[
        bool,
        typer.Option(
            "--accept-unknown-erasures",
            help="Restore even patients who may have been erased since the backup. "
            "Without --later, every key is revoked.",
        ),
    ] = False,
) -> None:
    """Restore a backup into an empty database and storage of any supported type."""
    with _open_context(data) as context:
        counts = restore_backup(
            context, backup_directory, later=later, accept_unknown_erasures=accept_unknown_erasures
        )
    typer.echo(
        f"Restored from {backup_directory}. Objects erased: {counts.erased_objects}. "
        f"Datasets deleted: {counts.deleted_datasets}. Keys revoked: {counts.revoked_keys}."
    )


@contextmanager
def _open_context(data: Path | None) -> Iterator[Context]:
    with configure_process(data) as settings, closing(Context.from_settings(settings)) as context:
        yield context
