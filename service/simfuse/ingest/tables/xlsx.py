"""Read Excel workbooks through `xlsx_subprocess.py`, which runs with a memory limit."""

import signal
import sys
import zipfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen
from typing import Any

import msgspec

from simfuse.core.parsing.context import ParseContext
from simfuse.errors import Invalid, OverLimit
from simfuse.ingest.body import ZIP_ERRORS, Body
from simfuse.ingest.tables.chunk import (
    HEADER_SEARCH_ROWS,
    Chunk,
    FileOptions,
    build_chunk,
    detect_header,
    normalize_column_name,
)

MAX_MEMORY_BYTES = 2 * 2**30
CHUNK_BYTES = 2**22
MAX_LISTED_SHEETS = 30
SUBPROCESS_PATH = Path(__file__).with_name("xlsx_subprocess.py")


def read_workbook(
    body: Body, options: FileOptions, required_columns: Collection[str], context: ParseContext
) -> Iterator[Chunk]:
    """Yield the chunks of `options.sheet`, or of the only sheet that has `required_columns`."""
    _check_archive(body)
    command = [
        sys.executable,
        "-P",
        str(SUBPROCESS_PATH),
        str(_get_memory_cap(body)),
        str(HEADER_SEARCH_ROWS),
    ]
    with Popen(command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL) as process:
        try:
            yield from _read_chunks(process, body, options, required_columns, context)
        finally:
            process.kill()


def _read_chunks(
    process: Popen[bytes],
    body: Body,
    options: FileOptions,
    required_columns: Collection[str],
    context: ParseContext,
) -> Iterator[Chunk]:
    assert process.stdin
    assert process.stdout
    content = body.read()
    with suppress(BrokenPipeError):  # the exit status gives the cause
        process.stdin.write(b"%d\n%b" % (len(content), content))
        process.stdin.flush()
    body.check_expanded_size(size := len(line := process.stdout.readline()))
    heads = _parse_output_line(line, process)
    sheet = _select_sheet(heads, options, required_columns)
    names, header_row_count = detect_header(heads[sheet], options, required_columns)
    process.stdin.write(msgspec.json.encode([sheet, header_row_count]))
    process.stdin.close()
    row_number = header_row_count + 1
    yield build_chunk([], names, row_number, context)
    while lines := process.stdout.readlines(CHUNK_BYTES):
        body.check_expanded_size(size := size + sum(map(len, lines)))
        grid = [cells for line in lines for cells in _parse_output_line(line, process)]
        yield build_chunk(grid, names, row_number, context)
        row_number += len(grid)
    if process.wait():
        raise _build_subprocess_error(process)


def _get_memory_cap(body: Body) -> int:
    """Return the child's memory limit. It shares the server's cgroup, and so its budget."""
    return min(MAX_MEMORY_BYTES, body.limits.max_working_memory_bytes)


def _parse_output_line(line: bytes, process: Popen[bytes]) -> Any:
    if not line.endswith(b"\n"):
        raise _build_subprocess_error(process)
    return msgspec.json.decode(line)


def _build_subprocess_error(process: Popen[bytes]) -> Invalid:
    if process.wait() == -signal.SIGABRT:
        return OverLimit("A sheet exceeds the memory limit for a workbook. Send it as CSV.")
    return Invalid("The body is not a complete xlsx workbook, or a sheet spans too many cells.")


def _select_sheet(
    heads: Mapping[str, list[list[str]]], options: FileOptions, required_columns: Collection[str]
) -> str:
    sheet_list = ", ".join(map(repr, islice(heads, MAX_LISTED_SHEETS)))
    if options.sheet is not None:
        if options.sheet not in heads:
            raise Invalid(f"The workbook has no sheet {options.sheet!r}, only {sheet_list}.")
        return options.sheet
    names = set(map(normalize_column_name, required_columns))
    nonempty = [sheet for sheet, head in heads.items() if any(map(any, head))]
    matching = [
        sheet
        for sheet in nonempty
        if any(names <= set(map(normalize_column_name, row)) for row in heads[sheet])
    ]
    if not nonempty:
        raise Invalid("The workbook is empty.")
    if len(matching or nonempty) > 1:
        detail = f"The workbook has the sheets {sheet_list}. Choose one with sheet=."
        raise Invalid(detail, parameter="sheet", sheets=nonempty[:MAX_LISTED_SHEETS])
    return (matching or nonempty)[0]


def _check_archive(body: Body) -> None:
    try:
        with zipfile.ZipFile(body.file) as archive:
            sizes = {member.filename: member.file_size for member in archive.infolist()}
    except ZIP_ERRORS:
        raise Invalid("The body is not a complete xlsx workbook.") from None
    if "xl/workbook.xml" not in sizes:
        raise Invalid("The body is a zip file, but not an xlsx workbook.")
    body.check_expanded_size(sum(sizes.values()))
