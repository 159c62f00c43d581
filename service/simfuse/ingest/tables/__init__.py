"""Read tables in any supported format, as chunks of text cells."""

import re
from collections.abc import Collection, Iterator

from simfuse.core.parsing.context import ParseContext
from simfuse.errors import Invalid, UnsupportedMedia
from simfuse.ingest.body import Body
from simfuse.ingest.tables.chunk import Chunk, FileOptions
from simfuse.ingest.tables.delimited import read_delimited
from simfuse.ingest.tables.json_records import read_json
from simfuse.ingest.tables.parquet import read_parquet
from simfuse.ingest.tables.xlsx import read_workbook

XLSX_MEDIA_TYPE = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"
DELIMITED_MEDIA_TYPES = ("text/csv", "text/tab-separated-values", "text/tsv", "application/csv")
JSON_MEDIA_TYPES = (
    "application/x-ndjson",
    "application/ndjson",
    "application/jsonl",
    "application/json",
)
PARQUET_MEDIA_TYPES = (
    "application/vnd.apache.parquet",
    "application/x-parquet",
    "application/parquet",
)
# Default media types of HTTP clients, and the one that Windows gives a CSV file.
GENERIC_TYPES = (
    *("", "text/plain", "application/octet-stream", "application/x-www-form-urlencoded"),
    *("application/gzip", "application/x-gzip", "application/vnd.ms-excel"),
)
_JSON_RECORDS_START = re.compile(rb"(\[\s*)?\{")


def read_table(
    body: Body, options: FileOptions, required_columns: Collection[str], context: ParseContext
) -> Iterator[Chunk]:
    """Detect the format of `body`, and return its chunks.

    `required_columns` distinguishes the header from title rows above it.
    """
    media_type, head = body.media_type, body.read_head(64)
    if media_type not in (
        XLSX_MEDIA_TYPE,
        *DELIMITED_MEDIA_TYPES,
        *JSON_MEDIA_TYPES,
        *PARQUET_MEDIA_TYPES,
        *GENERIC_TYPES,
    ):
        raise UnsupportedMedia(
            f"Send the table itself as the body, as {DELIMITED_MEDIA_TYPES[0]}, "
            f"{JSON_MEDIA_TYPES[0]}, {PARQUET_MEDIA_TYPES[0]} or {XLSX_MEDIA_TYPE}, "
            f"and not as {media_type[:80]}."
        )
    if not head:
        raise Invalid("The body is empty.")
    if head.startswith(b"\xd0\xcf\x11\xe0"):
        raise UnsupportedMedia("This is an old or encrypted Excel file. Save it as xlsx or CSV.")
    if media_type == XLSX_MEDIA_TYPE or head.startswith(b"PK\x03\x04"):
        return read_workbook(body, options, required_columns, context)
    if media_type in PARQUET_MEDIA_TYPES or head.startswith(b"PAR1\x15"):
        return read_parquet(body)
    if media_type in JSON_MEDIA_TYPES or (
        media_type in GENERIC_TYPES and _JSON_RECORDS_START.match(body.text_prefix)
    ):
        return read_json(body, context)
    return read_delimited(body, options, required_columns, context)
