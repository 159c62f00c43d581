"""Values extracted from versioned source records, such as FHIR resources or HL7 messages."""

from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from simfuse.ingest.batch import Batch


class RecordValue(NamedTuple):
    """One value of a record. The field names are columns of raw rows."""

    element: str
    type: str
    value: str
    field: str | None = None
    time: str | None = None
    unit: str | None = None
    link: str | None = None  # the ref of the record that supplies `value`


class SkippedValue(NamedTuple):
    """A part of a record that gives no value. `reason` is fixed text, without patient data."""

    reason: str


class RecordVersion(NamedTuple):
    """The content of one version of a record. Without `values`, it retracts earlier versions."""

    row: int
    ref: str  # "" for a record without an id
    version: int | None
    object_id: str | None
    values: tuple[RecordValue, ...] = ()
    link_value: str | None = None  # for the values that link to `ref`: a Medication's code

    def is_older_than(self, other: RecordVersion) -> bool:
        """Return whether both have a `version` and this one is lower."""
        return (
            self.version is not None and other.version is not None and self.version < other.version
        )


_COLUMNS = {"row": pl.Int64} | dict.fromkeys(["object", "ref", *RecordValue._fields], pl.String)


def build_batch(records: Sequence[RecordVersion], *, source_count: int) -> Batch:
    """Convert `records` to raw rows. `source_count` is the number of source records read."""
    rows = [
        (record.row, record.object_id, record.ref, *value)
        for record in records
        for value in record.values
    ]
    with_ref = [record for record in records if record.ref]
    return Batch(
        pl.DataFrame(rows, schema=_COLUMNS, orient="row"),
        source_count=source_count,
        retracted_refs=[record.ref for record in with_ref if not record.values],
        versions={record.ref: record.version for record in with_ref if record.version is not None},
        link_values={
            record.ref: record.link_value for record in with_ref if record.link_value is not None
        },
    )
