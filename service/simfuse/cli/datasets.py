"""Commands that load, declare and show datasets."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from simfuse.cli import options
from simfuse.cli.connection import open_client
from simfuse.cli.options import (
    make_option,
    omit_unset,
    parse_params,
    parse_spec,
    resolve_input_file,
)
from simfuse.cli.output import (
    format_count,
    print_json,
    print_rows,
    print_stderr,
    print_stdout,
    print_table,
)
from simfuse.errors import Invalid
lazy from simfuse.client import Dataset
lazy from simfuse.client.dataset import Report

commands = typer.Typer()

MAX_LISTED_PROBLEMS = 10
MAX_EXAMPLES = 3


def _make_column_option(help: str) -> Any:
    return make_option(help=help, metavar="COLUMN")


@commands.command("load")
def load_files(
    dataset: options.DatasetName,
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE",
            help="CSV, xlsx, Parquet, NDJSON or FHIR, optionally gzipped. - is stdin.",
            exists=True,
            dir_okay=False,
            allow_dash=True,
        ),
    ],
    table: options.Table = None,
    id: options.IdColumn = None,
    label: Annotated[
        list[str] | None, _make_column_option("With --table: a label. Repeatable.")
    ] = None,
    ignore: Annotated[
        list[str] | None, _make_column_option("With --table: skip it. Repeatable.")
    ] = None,
    time: Annotated[str | None, _make_column_option("With --table: each row's visit time.")] = None,
    series: Annotated[
        list[str] | None, _make_column_option("With --time: a series. Repeatable.")
    ] = None,
    object: Annotated[str | None, _make_column_option("In a long table: the ids.")] = None,
    element: Annotated[
        str | None, _make_column_option("In a long table: the elements, or =NAME.")
    ] = None,
    field: Annotated[str | None, _make_column_option("In a long table: fields or times.")] = None,
    value: Annotated[str | None, _make_column_option("In a long table: the values.")] = None,
    images: Annotated[
        str | None, make_option(help="Read a zip of images of this element.", metavar="ELEMENT")
    ] = None,
    on_error: Annotated[
        Literal["refuse", "skip"] | None,
        make_option(help="Reject a file with bad rows, or skip them."),
    ] = None,
    dry_run: Annotated[bool, make_option("--dry-run", help="Report without storing data.")] = False,
    param: options.Params = None,
    as_json: options.AsJson = False,
    url: options.Url = None,
) -> None:
    """Load files into a dataset, creating the dataset if necessary.

    Without --table, a table is read as a long table, with one value per row in the columns object,
    element, field and value. Each file is stored atomically.
    """
    wide_params = omit_unset(id=id, label=label, ignore=ignore, series=series)
    if wide_params and table is None:
        raise typer.BadParameter(
            "This option requires --table ELEMENT.", param_hint=f"--{next(iter(wide_params))}"
        )
    if table and images:
        raise typer.BadParameter(
            "This option cannot be combined with --table.", param_hint="--images"
        )
    long_params = omit_unset(object=object, element=element, field=field, value=value, time=time)
    params = (
        parse_params(param)
        | wide_params
        | long_params
        | omit_unset(on_error=on_error, dry_run=dry_run)
    )
    if (table or images) and "element" in params:
        raise typer.BadParameter(
            "This option applies only to a long table.", param_hint="--element"
        )
    with open_client(url, as_json) as client:
        target, reports = client.dataset(dataset, create=True), []
        for file in files:
            try:
                report = _upload_file(target, resolve_input_file(file), table, images, params)
            except Invalid as error:
                raise type(error)(f"{file}: {error}", **error.extra) from None
            reports.append({"file": str(file), **report})
            if not as_json:
                _print_report(file, report)
        if table is not None and "id" not in params:
            print_stderr("Warning: with no --id, the rows are numbered and each column is a field.")
        if as_json:
            print_json(reports)
        elif not _is_dry_run(report):
            print_stdout(_format_summary(target.describe()))


@commands.command("declare")
def declare_element(
    dataset: options.DatasetName,
    element: Annotated[str, typer.Argument(metavar="ELEMENT", help="The element's name.")],
    type: Annotated[
        str,
        typer.Argument(
            metavar="TYPE", help="structured, series, text, image, vector, set or label."
        ),
    ],
    spec: options.Spec = None,
    param: Annotated[
        list[str] | None,
        make_option(
            "--param", "-p", help="on_error=skip deletes invalid values.", metavar="NAME=VALUE"
        ),
    ] = None,
    as_json: options.AsJson = False,
    url: options.Url = None,
) -> None:
    """Declare an element's type and schema, before or after loading its data."""
    declaration = parse_spec(spec) | parse_params(param)
    declaration = {
        name: value for name, value in declaration.items() if name not in ("type", "element")
    }
    with open_client(url, as_json) as client:
        view = client.dataset(dataset, create=True).declare(element, type, **declaration)
        if as_json:
            print_json(view)
            return
        print_stdout(f"{element} is {view['type']}, in {format_count(view['objects'], 'object')}.")
        _print_fields({element: view})


@commands.command("datasets")
def show_datasets(
    dataset: Annotated[
        str | None, typer.Argument(metavar="DATASET", help="The dataset to show.")
    ] = None,
    as_json: options.AsJson = False,
    url: options.Url = None,
) -> None:
    """List the datasets, or show one's elements and quality."""
    with open_client(url, as_json) as client:
        if dataset is None:
            print_rows(client.datasets(), as_json, "name", "objects", "tuples", "revision")
            return
        quality = client.dataset(dataset).quality()
        if as_json:
            print_json(quality)
            return
        print_stdout(_format_summary({"name": dataset, **quality}))
        print_table(quality["elements"], "name", "type", "objects", "coverage", "tuples")
        if quality["findings"]:
            print_stdout()
            rows = (
                finding | {"such as": _format_examples(finding)} for finding in quality["findings"]
            )
            print_table(rows, "element", "field", "count", "detail", "such as")


def _upload_file(
    target: Dataset[Any], data: Path | bytes, table: str | None, images: str | None, params: Any
) -> Report:
    if table is not None:
        return target.load_table(data, table, **params)
    if images is not None:
        return target.load_images(data, images, **params)
    return target.load_tuples(data, **params)  # this route also accepts FHIR


def _format_examples(finding: dict[str, Any]) -> str:
    examples = finding["examples"][:MAX_EXAMPLES]
    if finding["kind"] == "suspects":
        return ", ".join(f"{example['value']} in {example['id']}" for example in examples)
    return ", ".join(map(repr, examples))


def _format_summary(view: dict[str, Any]) -> str:
    sizes = format_count(view["objects"], "object"), format_count(len(view["elements"]), "element")
    return f"{view['name']} has {sizes[0]} and {sizes[1]}, at revision {view['revision']}."


def _is_dry_run(report: Report) -> bool:
    """Detect a dry run from the report, because `-p` can also request one."""
    return report.get("objects") is not None


def _print_report(file: Path, report: Report) -> None:
    counts: dict[str, Any] = {**report}
    other_counts = [
        f", {counts[name]:,} {name}"
        for name in ("replaced", "missing", "suppressed", "rejected")
        if counts[name]
    ]
    stored = (
        f"{format_count(report['stored'], 'new value')} {'would be ' * _is_dry_run(report)}stored"
    )
    print_stdout(
        f"{file}: {format_count(report['rows'], 'row')} read, {stored}{''.join(other_counts)}."
    )
    for problem in report["problems"][:MAX_LISTED_PROBLEMS]:
        print_stderr(f"  Row {problem['row']}: {problem['detail']}")
    for reason, count in list(report["skipped"].items())[:MAX_LISTED_PROBLEMS]:
        print_stdout(f"  Skipped {count:,}: {reason}")
    if elements := report.get("elements"):
        print_table(elements.values(), "name", "type", "objects", "tuples")
        _print_fields(elements)


def _print_fields(elements: dict[str, Any]) -> None:
    print_table(
        {"field": f"{name}.{field}", "kind": schema["kind"]}
        for name, element in elements.items()
        for field, schema in element["fields"].items()
    )
