"""Commands that manage keys. They require the `admin` scope."""

from datetime import UTC, datetime, timedelta
from typing import Annotated, Literal

import typer

from simfuse.cli import options
from simfuse.cli.connection import open_client
from simfuse.cli.options import make_option
from simfuse.cli.output import print_json, print_stderr, print_stdout, print_table

commands = typer.Typer(help="Create, list and revoke keys.", no_args_is_help=True)


@commands.command("create")
def create_key(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The user or application.")],
    scope: Annotated[
        Literal["read", "write", "admin"], typer.Option(help="The key's permissions.")
    ] = "read",
    dataset: Annotated[
        list[str] | None,
        make_option(help="Restrict the key to this dataset. Repeatable.", metavar="NAME"),
    ] = None,
    days: Annotated[
        int | None,
        typer.Option(
            help="The number of days until the key expires.", metavar="COUNT", min=1, max=36_500
        ),
    ] = None,
    as_json: options.AsJson = False,
    url: options.Url = None,
) -> None:
    """Create a key and print it. It cannot be shown again."""
    expires_at = None if days is None else datetime.now(UTC) + timedelta(days)
    with open_client(url, as_json) as client:
        created_key = client.create_key(name, scope, datasets=dataset, expires_at=expires_at)
        if as_json:
            print_json(created_key)
            return
        print_stderr(f"Created the {scope} key {created_key['id']}. It is never shown again.")
        print_stdout(created_key["key"])


@commands.command("list")
def list_keys(as_json: options.AsJson = False, url: options.Url = None) -> None:
    """List the keys that have not been revoked."""
    with open_client(url, as_json) as client:
        keys = client.keys()
        if as_json:
            print_json(keys)
            return
        rows = (key | {"datasets": ", ".join(key["datasets"] or ["(all)"])} for key in keys)
        print_table(rows, "id", "name", "scope", "datasets", "expires_at", "created_by")


@commands.command("revoke")
def revoke_key(
    id: Annotated[str, typer.Argument(metavar="ID", help="The key's id, as shown by `keys list`.")],
    as_json: options.AsJson = False,
    url: options.Url = None,
) -> None:
    """Revoke a key and all its descendants."""
    with open_client(url, as_json) as client:
        client.revoke_key(id)
        if as_json:
            print_json({"revoked": id})
        else:
            print_stdout(f"Revoked {id}.")


@commands.command("revoke-created-by")
def revoke_keys_by_creator(
    creator: Annotated[
        str, typer.Argument(metavar="CREATOR", help="A key's id, `admin` or `oidc:SUBJECT`.")
    ],
    as_json: options.AsJson = False,
    url: options.Url = None,
) -> None:
    """Revoke every key of one creator, with its descendants."""
    with open_client(url, as_json) as client:
        key_ids = client.revoke_keys(created_by=creator)
        if as_json:
            print_json({"revoked": key_ids})
        else:
            print_stdout(f"Revoked {', '.join(key_ids) or 'no key'}.")
