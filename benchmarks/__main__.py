"""Run the benchmarks and print their tables: `python -m benchmarks [NAME ...]`."""

import sys
from collections.abc import Iterable
from importlib import import_module
from itertools import groupby

from benchmarks.harness import DATA, Row

NAMES = (
    *("fusion", "kernels", "options", "elements", "scale", "production", "load"),
    *("upload", "reads", "endpoints", "interfaces", "console"),
    *("space", "clustering", "methods", "prediction", "tables"),
)


def format_amount(value: float | None, unit: str) -> str:
    """Format `value` with its unit. Times below one second are given in milliseconds."""
    if value is None:
        return ""
    if unit == "s" and value < 1:
        value, unit = value * 1000, "ms"
    number_text = f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return f"{number_text} {unit}".strip()


def format_ratio(row: Row) -> str:
    """Format how many times better simfuse is than the peer; empty for a unitless score."""
    if not row.peer_value or not row.simfuse_value or not row.unit:
        return ""
    speedup = (
        row.peer_value / row.simfuse_value
        if row.unit in ("s", "MB")
        else row.simfuse_value / row.peer_value
    )
    return format_amount(speedup, "x")


def format_cells(row: Row) -> dict[str, str]:
    """Return the text of each column of `row`, by heading."""
    return {
        "What": row.title,
        "simfuse": format_amount(row.simfuse_value, row.unit),
        "Against": row.peer,
        "Peer or floor": format_amount(row.peer_value, row.unit),
        "Ratio": format_ratio(row),
        "Target": row.target,
        **{heading: format_amount(value, row.unit) for heading, value in row.extra_columns.items()},
    }


def format_table(rows: Iterable[Row]) -> str:
    """Format `rows` as a Markdown table, without the empty columns."""
    body = [format_cells(row) for row in rows]
    headings = [heading for heading in body[0] if any(cells[heading] for cells in body)]
    lines = [
        headings,
        ["---"] * len(headings),
        *([cells[heading] for heading in headings] for cells in body),
    ]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def main() -> None:
    """Run the benchmarks named on the command line, or all of them."""
    if not DATA.is_dir():
        sys.exit("The benchmarks need the real data beside the checkout, in ../shared/data.")
    if unknown := set(sys.argv[1:]) - set(NAMES):
        sys.exit(f"There is no benchmark {min(unknown)!r}. These are: {', '.join(NAMES)}.")
    for name in sys.argv[1:] or NAMES:
        module = import_module(f"benchmarks.{name}")
        print(f"\n### {name}\n\n{module.__doc__.strip()}", flush=True)
        for _, rows in groupby(module.run(), key=lambda row: list(row.extra_columns)):
            print(f"\n{format_table(rows)}", flush=True)


main()
