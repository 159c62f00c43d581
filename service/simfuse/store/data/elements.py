"""The elements table."""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, select

from simfuse.core.data.schema import Schema
from simfuse.errors import NotFound
from simfuse.store.tables import elements


@dataclass(frozen=True)
class StoredElement:
    """A row of the elements table. `objects` and `tuples` are counts."""

    id: int
    name: str
    schema: Schema  # the declared properties, and those inferred from the data
    declared: dict[str, Any] | None = None
    revision: int = 0
    objects: int = 0
    tuples: int = 0
    text_bytes: int = 0  # of the tuples' `field` and `text`, in UTF-8


def get_elements(connection: Connection, dataset_id: str) -> dict[str, StoredElement]:
    """Return the dataset's elements by name, in name order."""
    query = select(elements).where(elements.c.dataset_id == dataset_id).order_by(elements.c.name)
    return {row.name: _parse_row(row) for row in connection.execute(query)}


def get_element(connection: Connection, dataset_id: str, name: str) -> StoredElement:
    """Return the dataset's element of this name, or raise `NotFound`."""
    query = select(elements).where(elements.c.dataset_id == dataset_id, elements.c.name == name)
    row = connection.execute(query).first()
    if row is None:
        raise NotFound(f"There is no element {name!r} in this dataset.")
    return _parse_row(row)


def insert_element(
    connection: Connection, dataset_id: str, name: str, schema: Schema
) -> StoredElement:
    """Create an element without tuples, and return it."""
    values = _build_row(StoredElement(0, name, schema))
    statement = elements.insert().values(dataset_id=dataset_id, **values).returning(elements.c.id)
    return StoredElement(connection.execute(statement).scalar_one(), name, schema)


def update_element(connection: Connection, element: StoredElement) -> None:
    """Store every field of `element`."""
    connection.execute(elements.update().where(elements.c.id == element.id), _build_row(element))


def delete_element(connection: Connection, element_id: int) -> None:
    """Delete the element and the rows that cascade from it, which excludes its tuples."""
    connection.execute(elements.delete().where(elements.c.id == element_id))


def _build_row(element: StoredElement) -> dict[str, Any]:
    values = vars(element) | {
        "schema": element.schema.model_dump(mode="json", exclude_defaults=True)
    }
    return {name: value for name, value in values.items() if name != "id"}


def _parse_row(row: Any) -> StoredElement:
    schema = Schema.model_validate(row.schema)
    sizes = row.objects, row.tuples, row.text_bytes
    return StoredElement(row.id, row.name, schema, row.declared, row.revision, *sizes)
