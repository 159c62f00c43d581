"""Output as text tables, JSON and CSV. User input is escaped in each format."""

import json
import sys
import unicodedata
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import msgspec
import typer

from simfuse.csv_escaping import escape_csv_cell
lazy from simfuse.client.downloads import open_atomically
lazy from simfuse.client.frames import to_columns

Row = Mapping[str, Any]


def escape_unprintable(text: str) -> str:
    """Escape characters that a terminal would interpret or hide, such as ESC or bidi controls."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def print_stdout(text: str = "") -> None:
    """Print escaped text to standard output."""
    typer.echo(escape_unprintable(text))


def print_stderr(text: str) -> None:
    """Print escaped text to standard error."""
    typer.echo(escape_unprintable(text), err=True)


def print_json(content: Any) -> None:
    """Print JSON. It is indented only on a terminal, as indenting is several times slower."""
    typer.echo(json.dumps(content, indent=2 if sys.stdout.isatty() else None))


def format_count(count: int, noun: str) -> str:
    """Return the count followed by the singular or plural of `noun`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_value(value: Any) -> str:
    """Format a value as a table cell."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:.3f}"
    return "-" if value is None else escape_unprintable(str(value))


def print_table(rows: Iterable[Row], *names: str) -> None:
    """Print the columns `names` of `rows`, or all columns, with numbers aligned right.

    Cells are never truncated or wrapped, so that ids can be copied.
    """
    rows = list(rows)
    names = names or tuple(rows[0] if rows else ())
    columns = []
    for name in names:
        values = [row.get(name) for row in rows]
        cells = [escape_unprintable(name), *map(format_value, values)]
        width = max(map(_get_display_width, cells))
        is_right_aligned = any(type(value) in (int, float) for value in values)
        paddings = [" " * (width - _get_display_width(cell)) for cell in cells]
        columns.append(
            [
                padding + cell if is_right_aligned else cell + padding
                for padding, cell in zip(paddings, cells, strict=True)
            ]
        )
    if lines := ["  ".join(line).rstrip() for line in zip(*columns, strict=True)]:
        typer.echo("\n".join([typer.style(lines[0], bold=True), *lines[1:]]))


def print_rows(rows: list[dict[str, Any]], as_json: bool, *names: str) -> None:
    """Print `rows` as JSON, or their columns `names` as a table."""
    if as_json:
        print_json(rows)
    else:
        print_table(rows, *names)


def write_csv(path: Path, records: Iterable[dict[str, Any]]) -> None:
    """Write the flattened records to `path` atomically, with spreadsheet formulas escaped."""
    columns = to_columns(records)
    with open_atomically(path) as file:
        for line in (columns, *zip(*columns.values(), strict=True)):
            file.write(b",".join(map(_encode_csv_cell, line)) + b"\n")


def _encode_csv_cell(value: Any) -> bytes:
    if value is None or isinstance(value, str):
        return escape_csv_cell(value or "")
    text = msgspec.json.encode(value)
    return text if isinstance(value, int | float) else escape_csv_cell(text.decode())


def _get_display_width(text: str) -> int:
    if text.isascii():
        return len(text)
    wide_count = sum(unicodedata.east_asian_width(char) in "WF" for char in text)
    return len(text) + wide_count - sum(unicodedata.category(char) == "Mn" for char in text)
