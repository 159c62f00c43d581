"""Create, describe and delete datasets."""

from operator import itemgetter
from typing import TypedDict

from sqlalchemy import Connection

from simfuse.core.parsing.identifiers import NAME_RULE, is_valid_name
from simfuse.errors import Invalid
from simfuse.services.context import Context
from simfuse.services.jobs import lifecycle
from simfuse.services.pagination import ItemPage, build_page, decode_cursor
from simfuse.store.data import datasets, elements, erasures, tuples
from simfuse.store.data.datasets import Dataset


class ElementSummaryResponse(TypedDict):
    """An element's name and type, and the number of objects that have it."""

    name: str
    type: str
    objects: int


class DatasetResponse(TypedDict):
    """A dataset's revision, counts and elements."""

    name: str
    revision: int
    objects: int
    tuples: int
    elements: list[ElementSummaryResponse]


def create_dataset(context: Context, name: str) -> DatasetResponse:
    """Create the dataset `name` unless it exists, and return its description."""
    if not is_valid_name(name):
        raise Invalid(f"A dataset's name {NAME_RULE}.")
    with context.database.data.begin_write() as connection:
        datasets.insert_dataset(connection, name)
        return _build_response(connection, datasets.get_dataset(connection, name))


def describe_dataset(context: Context, name: str) -> DatasetResponse:
    """Return the description of the dataset `name`, or raise `NotFound`."""
    with context.database.data.begin_read() as connection:
        return _build_response(connection, datasets.get_dataset(connection, name))


def list_datasets(
    context: Context, *, limit: int, cursor: str | None, allowed_names: list[str] | None = None
) -> ItemPage[DatasetResponse]:
    """Return a page of datasets, ordered by name, and restricted to `allowed_names` if given."""
    with context.database.data.begin_read() as connection:
        rows = datasets.list_datasets(
            connection, after=decode_cursor(cursor), limit=limit + 1, names=allowed_names
        )
        return build_page(
            [_build_response(connection, dataset) for dataset in rows], limit, itemgetter("name")
        )


def delete_dataset(context: Context, name: str, *, confirm: str | None) -> None:
    """Delete the dataset `name` and its results. `confirm` must equal `name`."""
    with context.database.data.begin_write() as connection:
        dataset = datasets.lock_dataset(connection, name)
        if confirm != name:
            raise Invalid("Deleting a dataset cannot be undone. Set confirm= to its name.")
        erase_rows(connection, dataset)
    lifecycle.delete_dataset_jobs(context, dataset.id)


def erase_rows(connection: Connection, dataset: Dataset) -> None:
    """Delete the dataset's rows, and queue a scrub unless it never had an object."""
    stored_elements = elements.get_elements(connection, dataset.id).values()
    tuples.delete_element_tuples(connection, [element.id for element in stored_elements])
    datasets.delete_dataset(connection, dataset.id)
    erasure = erasures.record_erasure(connection, dataset, None)
    if not dataset.had_writes:
        erasures.update_erasures(
            connection, [erasure], status="succeeded", scrubbed_at=erasure.erased_at
        )


def _build_response(connection: Connection, dataset: Dataset) -> DatasetResponse:
    stored_elements = elements.get_elements(connection, dataset.id).values()
    return {
        "name": dataset.name,
        "revision": dataset.revision,
        "objects": dataset.objects,
        "tuples": sum(element.tuples for element in stored_elements),
        "elements": [
            {"name": element.name, "type": element.schema.type, "objects": element.objects}
            for element in stored_elements
        ],
    }
