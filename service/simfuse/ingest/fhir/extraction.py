"""Extract the values of FHIR resources. A resource that violates the standard is rejected."""

import re
from collections import Counter
from collections.abc import Iterable

import polars as pl
from pydantic import ValidationError

from simfuse.core.parsing.context import ParseContext
from simfuse.core.parsing.identifiers import is_valid_name
from simfuse.core.parsing.report import MAX_REPORTED_PROBLEMS
from simfuse.ingest.batch import OLDER_VERSION
from simfuse.ingest.fhir.bundles import Entry, get_resource_ref
from simfuse.ingest.fhir.resources import (
    RESOURCE_MODELS,
    Medication,
    Resource,
    UnreadableResourceError,
)
from simfuse.ingest.records import RecordValue, RecordVersion, SkippedValue
from simfuse.memory_budget import reserve_memory

RESERVATION_INTERVAL = 16  # resources

_TYPE_NAME = re.compile(r"[A-Z][A-Za-z]{1,40}")
_SUPPORTED_TYPES = {resource_type.lower() for resource_type in (*RESOURCE_MODELS, "Bundle")}


def extract_latest_records(
    entries: Iterable[Entry], context: ParseContext
) -> tuple[list[RecordVersion], int]:
    """Return the latest version of each resource, and the number of resources read."""
    latest: dict[str | int, RecordVersion] = {}
    errors: list[tuple[int, str]] = []
    count = record_bytes = 0
    for count, entry in enumerate(entries, start=1):
        try:
            record = _extract_record(entry, context.report.skipped)
        except UnreadableResourceError as reason:
            context.report.skipped[str(reason)] += 1
        except ValueError as error:
            if len(errors) < MAX_REPORTED_PROBLEMS:
                errors.append((entry.line, _describe_error(entry, error)))
            else:
                context.report.rejected_count += 1
        else:
            record_bytes += _estimate_bytes(record)
            if count % RESERVATION_INTERVAL == 0:
                reserve_memory(record_bytes, "the FHIR resources of one request")
            previous = latest.setdefault(record.ref or count, record)
            if previous is not record:
                context.report.skipped[OLDER_VERSION] += 1
                latest[record.ref] = previous if record.is_older_than(previous) else record
    error_rows = pl.DataFrame(errors, schema={"row": pl.Int64, "reason": pl.String}, orient="row")
    context.report.reject_rows(
        error_rows, error_rows["reason"].is_not_null(), lambda row: row["reason"]
    )
    # Records that supply a link value come before the records that link to them.
    return sorted(latest.values(), key=lambda record: record.link_value is None), count


def _estimate_bytes(record: RecordVersion) -> int:
    return 500 + sum([400 + 2 * len(value.value or "") for value in record.values])


def _extract_record(entry: Entry, skipped: Counter[str]) -> RecordVersion:
    if entry.error:
        raise ValueError(entry.error)
    resource_type, ref = entry.resource["resourceType"], get_resource_ref(entry.resource) or ""
    if entry.is_deleted and not ref:
        raise ValueError("a DELETE must name its resource as Type/id")
    if resource_type not in RESOURCE_MODELS:
        if not _TYPE_NAME.fullmatch(resource_type) or resource_type.lower() in _SUPPORTED_TYPES:
            raise ValueError("that is not how FHIR spells a resource type")
        raise UnreadableResourceError(f"type {resource_type}")
    if ref and not is_valid_name(ref):
        raise ValueError("its id is too long, or contains the character NUL")
    if entry.is_deleted:
        skipped["deleted"] += 1
        version = Resource.model_validate(entry.resource).version
        return RecordVersion(
            entry.line, ref, version, None, (), "" if resource_type == "Medication" else None
        )

    resource = RESOURCE_MODELS[resource_type].model_validate(entry.resource)
    if isinstance(resource, Medication):
        return RecordVersion(entry.line, ref, resource.version, None, link_value=resource.token)
    patient_id = resource.get_patient_id(entry)
    if reason := resource.get_exclusion_reason():
        items: list[RecordValue | SkippedValue] = [SkippedValue(reason)]
    elif patient_id is None:
        items = [SkippedValue("subject is not a Patient with an id")]
    else:
        items = list(resource.extract_values(entry))
    values = tuple([item for item in items if isinstance(item, RecordValue)])
    if len(values) < len(items):
        skipped.update(item.reason for item in items if isinstance(item, SkippedValue))
    return RecordVersion(entry.line, ref, resource.version, patient_id, values)


def _describe_error(entry: Entry, error: ValueError) -> str:
    cause = str(error)
    if isinstance(error, ValidationError):
        first_error = error.errors(include_url=False)[0]
        cause = (
            "should be a JSON object" if first_error["type"] == "model_type" else first_error["msg"]
        )
        cause = f"{'.'.join(map(str, first_error['loc']))}: {cause.removeprefix('Value error, ')}"
    location = get_resource_ref(entry.resource) or entry.resource.get("resourceType")
    return f"{location[:100]}: {cause[:200]}" if location else cause
