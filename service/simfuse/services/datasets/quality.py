"""The data quality report of a dataset."""

from functools import partial
from heapq import nlargest

from sqlalchemy import Connection

from simfuse.core.preprocessing.quality import (
    Finding,
    check_element_quality,
    check_similar_names,
    compute_field_coverage,
)
from simfuse.core.utils.base_model import Model
from simfuse.memory_budget import reserve_memory
from simfuse.services.audit import request_context
from simfuse.services.context import Context
from simfuse.services.datasets.cohort_reader import MAX_READERS, ObjectIndex, run_parallel_reads
from simfuse.services.datasets.memory_estimate import DataSize, estimate_element_bytes
from simfuse.store.data import datasets, elements
from simfuse.store.data.datasets import Dataset
from simfuse.store.data.elements import StoredElement


class Coverage(Model):
    """The fraction of objects that have an element, and each of its fields."""

    name: str
    type: str
    objects: int
    coverage: float
    tuples: int
    fields: dict[str, float]


class Quality(Model):
    """The coverage of each element, and the findings that could distort distances."""

    revision: int
    objects: int
    elements: list[Coverage]
    findings: list[Finding]


def get_quality_report(context: Context, dataset: str) -> Quality:
    """Return the report. It is cached by revision, so an erasure invalidates it."""
    with context.database.data.begin_read() as connection:
        stored = datasets.get_dataset(connection, dataset)
        quality = context.cache.get(
            (stored.id, stored.revision), lambda: _compute_report(context, connection, stored)
        )
    suspects = (finding for finding in quality.findings if finding.kind == "suspects")
    request_context.record_object_access(
        example["id"] for finding in suspects for example in finding.examples
    )
    return quality


def _compute_report(context: Context, connection: Connection, dataset: Dataset) -> Quality:
    """Check the elements in parallel. Each reader has one element in memory at a time."""
    object_index, stored_elements = (
        ObjectIndex.from_database(connection, dataset.id),
        elements.get_elements(connection, dataset.id),
    )
    footprints = (
        estimate_element_bytes(
            element.schema, dataset.objects, DataSize(element.tuples, element.text_bytes)
        )
        for element in stored_elements.values()
    )
    reader_count = min(MAX_READERS, context.settings.threads)
    reserve_memory(sum(nlargest(reader_count, footprints)), "the quality report")
    tasks = [partial(_check_element, object_index, stored) for stored in stored_elements.values()]
    tuple_count = sum(stored.tuples for stored in stored_elements.values())
    results = run_parallel_reads(context, connection, dataset, tasks, tuple_count=tuple_count)
    return Quality(
        revision=dataset.revision,
        objects=dataset.objects,
        elements=[coverage for coverage, _ in results],
        findings=[
            *(*element_findings for _, element_findings in results),
            *check_similar_names(list(stored_elements)),
        ],
    )


def _check_element(
    object_index: ObjectIndex, stored: StoredElement, connection: Connection
) -> tuple[Coverage, list[Finding]]:
    element = object_index.read_element(connection, stored)
    coverage = Coverage(
        name=stored.name,
        type=element.schema.type,
        objects=stored.objects,
        coverage=stored.objects / max(1, element.size),
        tuples=stored.tuples,
        fields=compute_field_coverage(element),
    )
    return coverage, list(check_element_quality(stored.name, element, object_index.ids))
