"""Commands that list and delete fusions, spaces, clusterings and classifiers."""

from typing import Annotated, Literal

import typer

from simfuse.cli import options
from simfuse.cli.connection import open_client
from simfuse.cli.output import print_json, print_stdout, print_table

commands = typer.Typer(
    help="List and delete fusions, spaces, clusterings and classifiers.", no_args_is_help=True
)

ResultKind = Annotated[
    Literal["fusions", "spaces", "clusterings", "classifiers"],
    typer.Argument(metavar="KIND", help="fusions, spaces, clusterings or classifiers."),
]


@commands.command("list")
def list_results(
    dataset: options.DatasetName,
    kind: ResultKind,
    as_json: options.AsJson = False,
    url: options.Url = None,
) -> None:
    """List a dataset's results of one kind with their names, newest first."""
    with open_client(url, as_json) as client:
        rows = client.dataset(dataset).resources(kind)
        if as_json:
            print_json(rows)
            return
        rows = [row | {"names": ", ".join(row["names"]) or None} for row in rows]
        print_table(rows, "id", "names", "status", "revision", "stale")


@commands.command("delete")
def delete_result(
    dataset: options.DatasetName,
    kind: ResultKind,
    reference: Annotated[str, typer.Argument(metavar="NAME_OR_ID", help="The result.")],
    url: options.Url = None,
) -> None:
    """Delete a result. If it is given by name and has other names, only remove that name."""
    with open_client(url, as_json=False) as client:
        result = getattr(client.dataset(dataset), kind.removesuffix("s"))(reference)
        result.delete()
        other_names = [name for name in result.names if name != reference]
        if reference != result.id and other_names:
            print_stdout(
                f"Removed the name {reference!r}. The result stays as {', '.join(other_names)}."
            )
        else:
            print_stdout(f"Deleted {result.id}.")
