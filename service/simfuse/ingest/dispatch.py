"""Select the reader for a body whose format the route does not determine."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from simfuse.core.parsing.context import ParseContext
from simfuse.errors import Invalid
from simfuse.ingest.batch import Batch
from simfuse.ingest.body import Body
from simfuse.ingest.fhir import is_fhir, read_fhir
from simfuse.ingest.long_format import LongLayout, read_long_table
from simfuse.ingest.objects import read_object_list
from simfuse.ingest.tables.chunk import FileOptions
from simfuse.ingest.wide_format import WideLayout, read_wide_table

_WIDE_ONLY_PARAMETERS = ("id", "label", "ignore", "series")


class Reader(NamedTuple):
    """A format that is recognized from the body alone, and takes no parameters."""

    matches: Callable[[Body], bool]
    read: Callable[[Body, ParseContext], Iterator[Batch]]


def _is_object_list(body: Body) -> bool:
    if body.media_type == "application/json":
        return not body.text_prefix.startswith(b"[")
    return bool(re.match(rb'\{\s*"objects"\s*:\s*\[', body.text_prefix))


# The first reader that matches is used.
READERS = (Reader(is_fhir, read_fhir), Reader(_is_object_list, read_object_list))


def read_batches(
    body: Body,
    options: FileOptions,
    long_layout: LongLayout,
    wide_layout: WideLayout,
    table: str | None,
    context: ParseContext,
) -> Iterator[Batch]:
    """Read `body` as a wide table if `table` is set, else with `READERS`, else as a long table."""
    if table is not None:
        return read_wide_table(body, options, wide_layout, table, context)
    if parameters := [name for name in _WIDE_ONLY_PARAMETERS if getattr(wide_layout, name)]:
        raise Invalid(f"{parameters[0]}= is for a wide table, whose element is named in table=.")
    for reader in READERS:
        if reader.matches(body):
            return reader.read(body, context)
    return read_long_table(body, options, long_layout, context)
