"""Read FHIR R4 in JSON: a resource, a Bundle, or the NDJSON of a bulk export."""

import re
from collections.abc import Iterator

from simfuse.core.parsing.context import ParseContext
from simfuse.core.parsing.value_format import ValueFormat
from simfuse.ingest.batch import Batch
from simfuse.ingest.body import Body
from simfuse.ingest.decoding import open_text
from simfuse.ingest.fhir.bundles import read_entries
from simfuse.ingest.fhir.extraction import extract_latest_records
from simfuse.ingest.records import build_batch

FHIR_TYPES = ("application/fhir+json", "application/fhir+ndjson", "application/json+fhir")
RESOURCE_BATCH_SIZE = 50_000
_RESOURCE_START = re.compile(rb'(\[\s*)?\{\s*"(?!objects")(.*")?resourceType"\s*:', re.DOTALL)


def is_fhir(body: Body) -> bool:
    """Return whether the media type or the start of `body` indicates FHIR."""
    return body.media_type in FHIR_TYPES or bool(_RESOURCE_START.match(body.text_prefix))


def read_fhir(body: Body, context: ParseContext) -> Iterator[Batch]:
    """Yield at least one batch, with the values of the latest version of each resource."""
    context.value_format = ValueFormat(decimal=".", dates="ymd")
    with open_text(body) as text:
        records, resource_count = extract_latest_records(read_entries(text, body.limits), context)
    for start in range(0, max(len(records), 1), RESOURCE_BATCH_SIZE):
        yield build_batch(
            records[start : start + RESOURCE_BATCH_SIZE],
            source_count=0 if start else resource_count,
        )
