"""A chunk of a table's rows, and header detection in a grid of cells."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise

import polars as pl
from pydantic import Field, field_validator

from simfuse.core.loading.raw_rows import to_text_column
from simfuse.core.parsing.canonical_values import normalize_word
from simfuse.core.parsing.context import ParseContext
from simfuse.core.utils.base_model import Model
from simfuse.errors import Invalid

MAX_CHUNK_CELLS = 2_000_000
HEADER_SEARCH_ROWS = 50


class FileOptions(Model):
    """Options for reading a table file."""

    columns: list[str] = Field([], description="The names of the columns of a file with no header")
    delimiter: str | None = Field(
        None, pattern=r"^[\t -!#-/:-@\[-`{-~]$", description="Detected if not given"
    )
    sheet: str | None = Field(None, description="The sheet of a workbook that has several")

    @field_validator("columns")
    @classmethod
    def _split_column_names(cls, names: list[str]) -> list[str]:
        return [name.strip() for name in (names[0].split(",") if len(names) == 1 else names)]


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows of a table. Columns of `cells` are addressed by index."""

    names: Sequence[str]  # as in the header, so a name can be "" or repeated
    cells: pl.DataFrame
    row_numbers: pl.Series  # each row's number, as an editor or a spreadsheet shows it

    def get_text_column(self, index: int) -> pl.Series:
        """Return the column at `index` as String."""
        column = self.cells.to_series(index).alias(self.names[index])
        return column if column.dtype == pl.String else to_text_column(column)

    def find_columns(self, name: str) -> list[int]:
        """Return the indices of the columns named `name`: exactly, or else after normalization."""
        indices = [index for index, header in enumerate(self.names) if header == name]
        return indices or [
            index
            for index, header in enumerate(self.names)
            if normalize_column_name(header) == normalize_column_name(name)
        ]

    def find_column(self, name: str) -> int | None:
        """Return the index of the column `name`, or None. Raise `Invalid` if there are several."""
        indices = self.find_columns(name)
        if len(indices) > 1:
            raise Invalid(f"The table has {len(indices)} columns named {name[:80]!r}.")
        return indices[0] if indices else None

    def require_column(self, name: str, parameter: str) -> int:
        """Return the index of the column `name`, or raise `Invalid`, naming `parameter`."""
        index = self.find_column(name)
        if index is None:
            available = ", ".join(repr(header[:40]) for header in self.names[:30])
            raise Invalid(
                f"The table has no column {name[:80]!r}, only {available}. Name the right one in "
                f"{parameter}=, or all of them in columns= if the file has no header.",
                parameter=parameter,
                missing_column=name[:80],
            )
        return index


def normalize_column_name(name: str) -> str:
    """Normalize a column name for comparison: case, underscores, spacing and Unicode form."""
    return re.sub(r"[\s_]+", " ", normalize_word(name)).strip().casefold()


def detect_header(
    head: Sequence[Sequence[str]], options: FileOptions, required_columns: Collection[str]
) -> tuple[list[str], int]:
    """Return the column names, and the number of rows before the data."""
    if options.columns:
        width = next((len(row) for row in head if any(row)), len(options.columns))
        if width < len(options.columns):
            raise Invalid(
                f"columns= has {len(options.columns)} names for {width} columns.",
                parameter="columns",
            )
        return options.columns, 0
    head = [[cell.strip() for cell in row] for row in head]
    # An index column that pandas or R wrote has no name.
    cell_counts = [any(row) and 1 + sum(map(bool, row[1:])) for row in head]
    full_rows = [
        index for index, count in enumerate(cell_counts) if 3 * count > 2 * max(cell_counts)
    ]
    if not full_rows:
        raise Invalid("The table is empty.")
    names = set(map(normalize_column_name, required_columns))
    widest_first = sorted(
        range(len(head)), key=lambda index: 2 * cell_counts[index] <= max(cell_counts)
    )
    matching_index = next(
        (
            index
            for index in widest_first
            if names and names <= set(map(normalize_column_name, head[index]))
        ),
        None,
    )
    header_index = full_rows[0] if matching_index is None else matching_index
    if matching_index is None and _is_data_row(head[header_index]):
        raise Invalid(
            f"Row {header_index + 1} has values, not column names. Give the names in columns=.",
            parameter="columns",
        )
    return head[header_index], header_index + 1


def build_chunk(
    grid: Sequence[Sequence[str]], names: Sequence[str], first_row: int, context: ParseContext
) -> Chunk:
    """Build a chunk from rows of cells, and reject those whose width is not the header's."""
    width = len(names)
    rows = pl.int_range(first_row, first_row + len(grid), eager=True).alias("row")
    if set(map(len, grid)) - {width}:
        sizes = [_count_cells(row, width) for row in grid]
        table = pl.DataFrame([rows, pl.Series("size", sizes, dtype=pl.Int64)])
        rows = context.report.reject_rows(
            table,
            table["size"] != width,
            lambda row: (
                f"it has {row['size']} of the header's {width} cells"
                if row["size"] < width
                else f"it has {row['size']} cells where the header has {width}; is a quote missing?"
            ),
        )["row"]
        valid_rows = (row for row, size in zip(grid, sizes, strict=True) if size == width)
        grid = [row[:width] if len(row) >= width else [""] * width for row in valid_rows]
    flat_cells = [*row for row in grid]
    cells = pl.DataFrame(
        [pl.Series(str(index), flat_cells[index::width], dtype=pl.String) for index in range(width)]
    )
    return clean_chunk(Chunk(names, cells, rows))


def clean_chunk(chunk: Chunk) -> Chunk:
    """Strip the cells, and drop empty rows and the repeated headers of concatenated files."""
    cells = chunk.cells.select(pl.all().str.strip_chars().fill_null(""))
    first = cells.to_series(0)
    if (first == "").any() or first.str.ends_with(chunk.names[0]).any():
        name_pairs = zip(cells.columns, chunk.names, strict=True)
        is_header = pl.all_horizontal(
            pl.col(column).str.strip_prefix("\ufeff") == name for column, name in name_pairs
        )
        keep_mask = cells.select(~(is_header | pl.all_horizontal(pl.all() == ""))).to_series()
        return Chunk(chunk.names, cells.filter(keep_mask), chunk.row_numbers.filter(keep_mask))
    return Chunk(chunk.names, cells, chunk.row_numbers)


def _count_cells(row: Sequence[str], width: int) -> int:
    """Count a row's cells. An empty row counts as `width`, and extra empty cells are ignored."""
    if len(row) < width:
        return len(row) if "".join(row).strip() else width
    return len(row) if "".join(row[width:]).strip() else width


def _is_data_row(row: Sequence[str]) -> bool:
    if any(re.fullmatch(r"-?\d+[.,]\d+", cell) for cell in row):
        return True
    numbers = [int(cell) for cell in row if re.fullmatch(r"\d{1,18}", cell)]
    steps = {later - earlier for earlier, later in pairwise(numbers)}
    is_run = steps == {1} or (len(numbers) > 2 and len(steps) == 1 and min(steps) > 0)
    return bool(numbers) and not is_run  # consecutive indices or years can be names
