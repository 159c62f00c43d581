"""A program that prints a workbook's cells as text. It imports nothing from simfuse.

calamine loads a sheet as a dense rectangle with a copy of each cell's text, so a small file can
request any amount of memory, and a failed allocation aborts the process.

Protocol: read the file's length and content from stdin; print the first rows of each sheet; read a
sheet name and the number of rows to skip; print the remaining rows in batches. Every message except
the file is a line of JSON.
"""

import sys
from collections.abc import Iterator
from contextlib import suppress
from datetime import date
from functools import lru_cache
from io import BytesIO
from itertools import islice
from typing import Any
lazy import resource

import msgspec
from python_calamine import CalamineSheet, CalamineWorkbook

CELLS_PER_LINE = 2000


def main(max_memory_bytes: int, head_row_count: int) -> None:
    """Run the protocol, printing `head_row_count` rows of each sheet first."""
    _limit_memory(max_memory_bytes)
    source = sys.stdin.buffer
    workbook = CalamineWorkbook.from_filelike(BytesIO(source.read(int(source.readline()))))

    @lru_cache(maxsize=1)
    def load_sheet(name: str) -> CalamineSheet:
        return workbook.get_sheet_by_name(name, load_merged_cells=False)

    _write_json_line(
        {
            name: list(islice(_iterate_rows(load_sheet(name)), head_row_count))
            for name in workbook.sheet_names
        }
    )
    sys.stdout.flush()
    name, skip_count = msgspec.json.decode(source.readline())
    rows, step = (
        islice(_iterate_rows(load_sheet(name)), skip_count, None),
        CELLS_PER_LINE // (load_sheet(name).width + 1),
    )
    while batch := list(islice(rows, step + 1)):
        _write_json_line(batch)


def _limit_memory(max_memory_bytes: int) -> None:
    with suppress(ImportError, ValueError):  # no `resource` module, or a lower hard limit
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_AS, (max_memory_bytes, max_memory_bytes))


def _write_json_line(value: Any) -> None:
    sys.stdout.buffer.write(msgspec.json.encode(value) + b"\n")


def _iterate_rows(sheet: CalamineSheet) -> Iterator[list[str]]:
    if sheet.start is not None:
        yield from (
            [cell if type(cell) is str else _format_cell(cell) for cell in row]
            for row in sheet.iter_rows()
        )


def _format_cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.15g}"  # Excel's precision
    if isinstance(value, bool):
        return str(value).lower()
    return value.isoformat() if isinstance(value, date) else str(value)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
