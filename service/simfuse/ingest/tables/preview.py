"""Preview a table's header and first rows, as an upload would read them."""

from dataclasses import replace

from simfuse.core.parsing.context import ParseContext
from simfuse.core.utils.base_model import Model
from simfuse.ingest.body import Body
from simfuse.ingest.tables import read_table
from simfuse.ingest.tables.chunk import FileOptions

SAMPLE_ROWS = 20


class Preview(Model):
    """A table's column names, row count and first rows."""

    columns: list[str]
    rows: int
    sample: list[list[str | None]]


def build_preview(body: Body, options: FileOptions) -> Preview:
    """Return the columns, the row count and the first `SAMPLE_ROWS` rows of a table."""
    context = ParseContext({})
    names: list[str] = []
    sample: list[list[str | None]] = []
    row_count = 0
    for chunk in read_table(body, options, [], context):
        names, row_count = list(chunk.names), row_count + len(chunk.row_numbers)
        head = replace(chunk, cells=chunk.cells.head(SAMPLE_ROWS - len(sample)))
        sample += map(list, zip(*map(head.get_text_column, range(len(names))), strict=True))
    return Preview(columns=names, rows=row_count + context.report.rejected_count, sample=sample)
