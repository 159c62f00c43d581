"""Commands that create and read fusions."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from simfuse.cli import options
from simfuse.cli.connection import open_client, print_json_or_status, require_fusion
from simfuse.cli.options import (
    make_option,
    omit_unset,
    parse_new_object_params,
    parse_spec,
    resolve_input_file,
)
from simfuse.cli.output import format_count, print_json, print_stderr, print_stdout, print_table
lazy from simfuse.client.downloads import open_atomically

commands = typer.Typer()

NEIGHBOR_COLUMNS: tuple[str, ...] = ("id", "expected", "fm", "ufm", "dfm", "uncertain")
MAX_EXPLAINED_ELEMENTS = 2

EndTime = Annotated[
    str | None,
    make_option(help="Use data up to this time: 360, or PT6H with an index.", metavar="TIME"),
]
MaxUfm = Annotated[
    float | None, make_option(help="The ufm at which a pair is uncertain.", metavar="SHARE")
]
MaxDfm = Annotated[
    float | None, make_option(help="The dfm at which a pair is uncertain.", metavar="SPREAD")
]


@commands.command("fuse")
def create_fusion(
    dataset: options.DatasetName,
    name: Annotated[
        str, typer.Option(help="A name to assign to the fusion.", metavar="NAME")
    ] = options.DEFAULT_FUSION,
    preset: Annotated[
        Literal["robust", "paper"] | None, make_option(help="Default: robust.")
    ] = None,
    weight: Annotated[
        list[str] | None,
        make_option(help="Default: coverage. Repeatable.", metavar="ELEMENT=NUMBER"),
    ] = None,
    learn_weights: Annotated[
        str | None, make_option(help="Learn the weights from this label.", metavar="LABEL")
    ] = None,
    only: Annotated[
        list[str] | None, make_option(help="Use only this element. Repeatable.", metavar="ELEMENT")
    ] = None,
    start: Annotated[
        str | None, make_option("--from", help="Use data from this time.", metavar="TIME")
    ] = None,
    to: EndTime = None,
    index: Annotated[
        str | None, make_option(help="Each object's time zero.", metavar="ELEMENT.FIELD")
    ] = None,
    store: Annotated[
        Literal["auto", "all", "fused", "neighbors", "none"] | None,
        make_option(help="What to precompute and store."),
    ] = None,
    base: Annotated[
        str | None, make_option(help="Refresh this fusion, keeping its scales.", metavar="NAME")
    ] = None,
    follow: Annotated[bool, make_option("--follow", help="Refresh it after uploads.")] = False,
    spec: options.Spec = None,
    no_wait: options.NoWait = False,
    as_json: options.AsJson = False,
    url: options.Url = None,
) -> None:
    """Fit a distance on a dataset's elements."""
    window = omit_unset(**{"from": _parse_time(start)}, to=_parse_time(to), index=index) or None
    weights = dict(text.rpartition("=")[::2] for text in weight or ()) or None
    if weights and "" in weights:
        raise typer.BadParameter("Expected ELEMENT=NUMBER.", param_hint="--weight")
    spec_fields = omit_unset(
        preset=preset, learn_weights=learn_weights, only=only, store=store, base=base
    )
    request: dict[str, Any] = {"name": name} | parse_spec(
        spec, weights=weights, time=window, follow=follow, **spec_fields
    )
    with open_client(url, as_json) as client:
        fusion = client.dataset(dataset).fuse(wait=not no_wait, **request)
        if print_json_or_status(fusion, as_json):
            return
        result = fusion.result
        object_count = format_count(result["objects"], "object")
        print_stdout(f"Fused {object_count} as {request['name']!r} ({fusion.id}).")
        if unindexed_count := result["left_out"]["objects_without_index"]:
            print_stdout(f"Excluded {format_count(unindexed_count, 'object')} with no index date.")
        if uncut := result.get("uncut"):
            print_stdout(f"Untimed, so not truncated by the window: {', '.join(uncut)}.")
        rows = (
            {
                "element": element,
                "weight": result["weights"][element],
                **summary,
                "suspects": summary["suspect_count"],
            }
            for element, summary in result["elements"].items()
        )
        print_table(rows, "element", "type", "coverage", "weight", "suspects")


@commands.command("neighbors")
def list_neighbors(
    dataset: options.DatasetName,
    object: Annotated[str | None, typer.Argument(metavar="ID", help="A stored object.")] = None,
    k: Annotated[int, typer.Option("-k", help="The number of neighbours.", metavar="COUNT")] = 10,
    fusion: options.FusionName = None,
    explain: Annotated[
        bool, make_option("--explain", help="Show the most and least similar elements.")
    ] = False,
    where: Annotated[
        list[str] | None,
        make_option(help="A filter such as 'HIS.age>=65'. Repeatable.", metavar="CONDITION"),
    ] = None,
    to: EndTime = None,
    max_ufm: MaxUfm = None,
    max_dfm: MaxDfm = None,
    new: Annotated[
        Path | None, make_option(help="A file of new objects, instead of ID.", metavar="FILE")
    ] = None,
    table: options.Table = None,
    id: options.IdColumn = None,
    param: options.Params = None,
    as_json: options.AsJson = False,
    url: options.Url = None,
) -> None:
    """List the nearest neighbours of a stored object or of new objects."""
    if (object is None) == (new is None):
        raise typer.BadParameter("Give either an ID or --new FILE.")
    search = omit_unset(explain=explain, where=where, to=to, max_ufm=max_ufm, max_dfm=max_dfm)
    search |= parse_new_object_params(new, param, table=table, id=id)
    with open_client(url, as_json) as client:
        resource = require_fusion(client.dataset(dataset), fusion)
        if new is None:
            rows = resource.neighbors(str(object), k, **search)
        else:
            rows = resource.query(resolve_input_file(new), k, **search)
        if as_json:
            print_json(rows)
            return
        columns = NEIGHBOR_COLUMNS if new is None else ("query", *NEIGHBOR_COLUMNS)
        if explain:
            rows = [row | _format_explanation(row["elements"]) for row in rows]
            columns += ("most alike", "least alike")
        print_table(rows, *columns)


@commands.command("export")
def export_matrix(
    dataset: options.DatasetName,
    file: Annotated[
        Path,
        typer.Argument(
            metavar="FILE", help="The suffix selects the format: .npy, .csv, .parquet or .json."
        ),
    ],
    fusion: options.FusionName = None,
    matrix: Annotated[
        Literal["expected", "fm", "ufm", "dfm", "uncertainty"], typer.Option(help="The matrix.")
    ] = "expected",
    element: Annotated[
        str | None, make_option(help="Export this element's distances instead.", metavar="ELEMENT")
    ] = None,
    format: Annotated[
        Literal["npy", "csv", "parquet", "json"] | None, make_option(help="Overrides the suffix.")
    ] = None,
    max_ufm: MaxUfm = None,
    max_dfm: MaxDfm = None,
    as_json: options.AsJson = False,
    url: options.Url = None,
) -> None:
    """Write a distance matrix to a file.

    With a threshold, uncertain pairs are written as null. An .npy file cannot contain the ids, so
    they are written next to it, to NAME.ids.json.
    """
    with open_client(url, as_json) as client:
        resource, output_paths = require_fusion(client.dataset(dataset), fusion), [file]
        thresholds = omit_unset(max_ufm=max_ufm, max_dfm=max_dfm)
        resource.export(file, matrix, element=element, format=format, **thresholds)
        if file.suffix.lower() == ".npy":
            output_paths.append(file.with_suffix(".ids.json"))
            with open_atomically(output_paths[-1]) as ids_file:
                ids_file.write(json.dumps(resource.ids()).encode())
        if as_json:
            print_json({"fusion": resource.id, "files": list(map(str, output_paths))})
            return
        print_stderr(f"Wrote {' and '.join(map(str, output_paths))}.")


def _parse_time(text: str | None) -> float | str | None:
    try:
        return None if text is None else float(text)
    except ValueError:
        return text


def _format_explanation(distances: dict[str, Any]) -> dict[str, str]:
    ranked = sorted(
        (distance, name) for name, distance in distances.items() if distance is not None
    )
    half = (len(ranked) + 1) // 2
    groups = {"most alike": ranked[:half], "least alike": ranked[half:][::-1]}
    return {
        title: ", ".join(
            f"{name} {distance:.2f}" for distance, name in group[:MAX_EXPLAINED_ELEMENTS]
        )
        for title, group in groups.items()
    }
