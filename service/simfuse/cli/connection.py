"""Code shared by the commands that call a server: the client, fusion lookup and exit statuses."""

import json
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import typer

from simfuse.cli.options import DEFAULT_FUSION
from simfuse.cli.output import print_json, print_stderr, print_stdout
from simfuse.errors import BadRows, Invalid, Misconfigured, NotFound, OutcomeLeak, SimfuseError
lazy from simfuse.client import Client, Dataset, Fusion, Resource

Records = list[dict[str, Any]]

EXIT_FAILED = 1
EXIT_USAGE = 2
EXIT_REJECTED = 3
EXIT_DENIED = 4
EXIT_NOT_FOUND = 5
EXIT_UNAVAILABLE = 6
EXIT_STATUS_BY_HTTP_STATUS = {
    401: EXIT_DENIED,
    403: EXIT_DENIED,
    404: EXIT_NOT_FOUND,
    429: EXIT_UNAVAILABLE,
    503: EXIT_UNAVAILABLE,
}


@contextmanager
def open_client(url: str | None, as_json: bool) -> Iterator[Client[Records]]:
    """Yield a client, and convert each error to a message and an exit status."""
    # Skip the import of httpx's own CLI, which takes longer than the rest of httpx.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    try:
        with warnings.catch_warnings(), Client(url, frames="records") as client:
            warnings.showwarning = lambda message, *_, **__: print_stderr(f"Warning: {message}")
            yield client
    except SimfuseError as error:
        _print_error(error, as_json)
        raise typer.Exit(_get_exit_status(error)) from None
    except BrokenPipeError:
        raise  # the reader closed the pipe, as `head` does
    except OSError as error:
        _print_error(Invalid(str(error)), as_json)
        raise typer.Exit(EXIT_USAGE) from None
    except KeyboardInterrupt:
        print_stderr("Interrupted. A job that has already started continues on the server.")
        raise


def _get_exit_status(error: SimfuseError) -> int:
    if isinstance(error, Misconfigured):
        return EXIT_USAGE
    default_status = EXIT_REJECTED if error.status < 500 else EXIT_FAILED
    return EXIT_STATUS_BY_HTTP_STATUS.get(error.status, default_status)


def _print_error(error: SimfuseError, as_json: bool) -> None:
    if as_json:
        typer.echo(json.dumps(error.to_problem()), err=True)
        return
    print_stderr(f"Error: {error.detail}")
    for problem in error.extra.get("problems", ())[1:10]:
        print_stderr(f"  Row {problem['row']}: {problem['detail']}")
    if error.code == OutcomeLeak.code:
        print_stderr("Set the window with `simfuse fuse --to TIME`, or train with --retrospective.")
    elif error.extra.get("missing_column") == "object":
        print_stderr("If the table has one row per object, add --table ELEMENT and --id COLUMN.")
    elif parameter := error.extra.get("parameter"):
        print_stderr(f"To set that parameter, add -p {parameter}=VALUE.")
    elif error.code == BadRows.code:
        print_stderr("To set a parameter, add -p NAME=VALUE, as in -p on_error=skip.")


def find_fusion(dataset: Dataset[Records], reference: str | None) -> Fusion[Records] | None:
    """Return the fusion `reference`, else the default or the newest one, else None.

    Waits for the fusion's job, and prints a warning if the fusion is stale.
    """
    fusion = dataset.fusion(reference) if reference else _find_default_fusion(dataset)
    if fusion and fusion.wait().view["stale"]:
        names = ", ".join(map(repr, fusion.names or [fusion.id]))
        print_stderr(f"Warning: the data have changed since the fusion {names}.")
    return fusion


def require_fusion(dataset: Dataset[Records], reference: str | None) -> Fusion[Records]:
    """Return the same fusion as `find_fusion`, or raise `NotFound` if there is none."""
    if fusion := find_fusion(dataset, reference):
        return fusion
    raise NotFound(f"{dataset.name!r} has no fusion yet. Create one with `simfuse fuse`.")


def _find_default_fusion(dataset: Dataset[Records]) -> Fusion[Records] | None:
    with suppress(NotFound):
        return dataset.fusion(DEFAULT_FUSION)
    succeeded_ids = [
        row["id"] for row in dataset.resources("fusions") if row["status"] == "succeeded"
    ]
    return dataset.fusion(succeeded_ids[0]) if succeeded_ids else None


def print_json_or_status(resource: Resource[Records], as_json: bool) -> bool:
    """Print the resource as JSON, or its status if unfinished. Return whether it was printed."""
    if as_json:
        print_json(resource.view)
    elif resource.status != "succeeded":
        print_stdout(
            f"{resource.id} is {resource.status}. To wait, repeat the command without --no-wait."
        )
    return as_json or resource.status != "succeeded"
