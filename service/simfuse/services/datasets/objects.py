"""Read, replace, merge and delete objects, and read the previews of their images."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from itertools import accumulate, islice
from typing import Any, TypedDict

from sqlalchemy import Connection

from simfuse.core.data.element import TUPLE_COLUMNS
from simfuse.core.data.schema import Schema
from simfuse.core.elements import get_codec
from simfuse.core.elements.codec import format_time
from simfuse.core.elements.image.codec import get_preview_digest
from simfuse.core.loading.raw_rows import build_rows_from_objects
from simfuse.core.parsing.identifiers import NAME_RULE, is_valid_name
from simfuse.core.parsing.value_format import ValueFormat
from simfuse.core.utils.frames import sort_and_deduplicate
from simfuse.errors import Conflict, Invalid, NotFound
from simfuse.ingest.batch import Batch
from simfuse.ingest.body import Body
from simfuse.ingest.objects import read_element_value
from simfuse.limits import MIB
from simfuse.memory_budget import reserve_memory
from simfuse.services.audit import request_context
from simfuse.services.context import Context
from simfuse.services.datasets.uploads import Report, build_report
from simfuse.services.ingestion import DatasetTransaction, open_dataset_transaction
from simfuse.services.pagination import ItemPage, decode_cursor, encode_cursor
from simfuse.store.data import datasets, elements, objects, previews, tuples
from simfuse.store.data.elements import StoredElement

MAX_PAGE_BYTES = 192 * MIB  # of working memory


class ObjectResponse(TypedDict):
    """An object's id, and its values by element name."""

    id: str
    elements: dict[str, Any]


def get_object(
    context: Context, dataset: str, id_: str, element: str | None = None
) -> ObjectResponse:
    """Return an object with all its elements, or with only `element`."""
    with context.database.data.begin_read() as connection:
        stored_dataset = datasets.get_dataset(connection, dataset)
        ids = {objects.get_row_id(connection, stored_dataset.id, id_): id_}
        stored = elements.get_elements(connection, stored_dataset.id).values()
        return _read_objects(
            connection, [item for item in stored if element in (None, item.name)], ids
        )[0]


def get_element_value(context: Context, dataset: str, id_: str, element: str) -> Any:
    """Return one object's value of `element`, or raise `NotFound`."""
    values = get_object(context, dataset, id_, element)["elements"]
    if element not in values:
        raise NotFound(f"The object {id_!r} has no element {element!r}.")
    return values[element]


def list_objects(
    context: Context,
    dataset: str,
    *,
    limit: int,
    cursor: str | None,
    prefix: str = "",
    element: str | None = None,
) -> ItemPage[ObjectResponse]:
    """Return a page of objects, ordered by id.

    With `element`, list only the objects that have it, and only that element.
    """
    with context.database.data.begin_read() as connection:
        stored_dataset = datasets.get_dataset(connection, dataset)
        only_element = (
            None
            if element is None
            else elements.get_element(connection, stored_dataset.id, element)
        )
        ids = objects.list_objects(
            connection,
            stored_dataset.id,
            after=decode_cursor(cursor),
            prefix=prefix,
            limit=limit + 1,
            element_id=only_element.id if only_element else None,
        )
        selected_elements = (
            [only_element]
            if only_element
            else list(elements.get_elements(connection, stored_dataset.id).values())
        )
        page_size = _choose_page_size(
            connection, selected_elements, list(ids)[:limit], stored_dataset.objects
        )
        has_more, ids = len(ids) > page_size, dict(islice(ids.items(), page_size))
        items = _read_objects(connection, selected_elements, ids)
    request_context.record_object_access(ids.values())
    return {"items": items, "next": encode_cursor(items[-1]["id"]) if has_more else None}


class ElementValue(TypedDict):
    """One object's value of an element."""

    id: str
    value: Any


def list_element_values(
    context: Context, dataset: str, element: str, *, limit: int, cursor: str | None
) -> ItemPage[ElementValue]:
    """Return a page of the values of `element`, ordered by object id."""
    object_page = list_objects(context, dataset, limit=limit, cursor=cursor, element=element)
    items = [
        ElementValue(id=view["id"], value=view["elements"][element])
        for view in object_page["items"]
    ]
    return {"items": items, "next": object_page["next"]}


def _choose_page_size(
    connection: Connection,
    selected_elements: Collection[StoredElement],
    object_ids: Sequence[int],
    dataset_object_count: int,
) -> int:
    """Return how many of the first objects fit in `MAX_PAGE_BYTES`: at least one, if any."""
    total_bytes = sum(
        _estimate_view_bytes(item.tuples, item.text_bytes) for item in selected_elements
    )
    if total_bytes <= MAX_PAGE_BYTES:
        return len(object_ids)
    # Measure no more objects than would fit at the mean size.
    object_ids = object_ids[: 1 + MAX_PAGE_BYTES * dataset_object_count // total_bytes]
    element_ids = [element.id for element in selected_elements]
    sizes = tuples.measure_sizes(connection, element_ids, object_ids, group_by="object_id")
    page_bytes = accumulate(_estimate_view_bytes(*sizes.get(id_, (0, 0))) for id_ in object_ids)
    return max(1, bisect_right(list(page_bytes), MAX_PAGE_BYTES))


def _estimate_view_bytes(tuple_count: int, text_bytes: int) -> int:
    return 400 * tuple_count + 6 * text_bytes


def _read_objects(
    connection: Connection, selected_elements: Collection[StoredElement], ids: Mapping[int, str]
) -> list[ObjectResponse]:
    """Read `selected_elements` of the objects in `ids`, which maps row ids to object ids."""
    elements_by_id = {element.id: element for element in selected_elements}
    stored = sort_and_deduplicate(
        tuples.read_object_tuples(connection, list(elements_by_id), list(ids)).drop("ref")
    )
    text_bytes = int(stored["text"].estimated_size())
    reserve_memory(_estimate_view_bytes(len(stored), text_bytes), "the objects' values")
    owners = zip(stored["element_id"].to_list(), stored["object_id"].to_list(), strict=True)
    values = zip(*(stored[name].to_list() for name in TUPLE_COLUMNS), strict=True)
    contents: dict[int, dict[str, Any]] = {object_id: {} for object_id in ids}
    for (element_id, object_id), count in Counter(owners).items():
        element, own_tuples = elements_by_id[element_id], list(islice(values, count))
        contents[object_id][element.name] = get_codec(element.schema.type).format_value(
            own_tuples, element.schema
        )
    return [
        {"id": id_, "elements": dict(sorted(contents[row_id].items()))}
        for row_id, id_ in ids.items()
    ]


def write_object(
    context: Context,
    dataset: str,
    id_: str,
    values: Mapping[str, Any],
    *,
    replacing: Collection[str] | None,
) -> Report:
    """Merge `values` in, after clearing the elements in `replacing`, or all if it is None.

    A null value removes its element or field.
    """
    with open_dataset_transaction(context, dataset, ValueFormat(decimal=".")) as transaction:
        _stage_object(transaction, id_, values, replacing=replacing)
        transaction.apply()
        return build_report(transaction)


def write_element(context: Context, dataset: str, id_: str, element: str, body: Body) -> Report:
    """Replace one element's value with `body`, whose media type can set a new element's type."""
    with open_dataset_transaction(context, dataset, ValueFormat(decimal=".")) as transaction:
        value, implied_type = read_element_value(body, transaction.parse_context)
        if implied_type is not None:
            schema = transaction.parse_context.schemas.setdefault(
                element, Schema(type=implied_type)
            )
            if schema.type != implied_type:
                raise Invalid(f"The type of {element!r} is {schema.type}, not {implied_type}.")
        _stage_object(transaction, id_, {element: value}, replacing=[element])
        transaction.apply()
        return build_report(transaction)


def _stage_object(
    transaction: DatasetTransaction,
    id_: str,
    values: Mapping[str, Any],
    *,
    replacing: Collection[str] | None,
) -> None:
    if not is_valid_name(id_):
        raise Invalid(f"An object's id {NAME_RULE}.")
    rows = build_rows_from_objects([(id_, values)], transaction.parse_context.schemas)
    transaction.add_batch(Batch(rows, source_count=1, object_ids=[id_]))
    if transaction.counts.suppressed:
        raise Conflict(
            "This object has been erased. DELETE .../erasures/{id} lets its id in again."
        )
    transaction.parse_context.report.raise_if_rejected()
    object_ids = [objects.get_row_id(transaction.connection, transaction.dataset.id, id_)]
    null_elements = [name for name, value in values.items() if value is None]
    transaction.clear_values(
        object_ids, transaction.elements if replacing is None else {*replacing, *null_elements}
    )
    for name, value in values.items():
        if replacing is not None and isinstance(value, Mapping):
            for field in (
                field for field, field_value in value.items() if field_value is None and field
            ):
                transaction.clear_values(object_ids, [name], field)


def delete_object(transaction: DatasetTransaction, id_: str) -> None:
    """Delete an object and its tuples, and apply the transaction."""
    object_id = objects.get_row_id(transaction.connection, transaction.dataset.id, id_)
    transaction.clear_values([object_id], transaction.elements)
    transaction.has_changes = True
    transaction.object_count_delta -= 1
    transaction.apply()
    objects.delete_object(transaction.connection, object_id)


def get_image_preview(
    context: Context, dataset: str, id_: str, name: str, *, time: str | None
) -> bytes:
    """Return the PNG preview of the latest image, or of the one at `time` in the object view."""
    with context.database.data.begin_read() as connection:
        stored_dataset = datasets.get_dataset(connection, dataset)
        element = elements.get_element(connection, stored_dataset.id, name)
        object_id = objects.get_row_id(connection, stored_dataset.id, id_)
        if not get_codec(element.schema.type).has_previews:
            raise NotFound(f"The element {name!r} has no images.")
        stored = tuples.read_object_tuples(connection, [element.id], [object_id]).sort("time")
        values = [
            text
            for stored_time, text in stored["time", "text"].iter_rows()
            if time in (None, str(format_time(stored_time, element.schema)))
        ]
        if not values:
            raise NotFound(f"The object {id_!r} has no such image in {name!r}.")
        png = previews.find_preview(
            connection, element.id, object_id, get_preview_digest(values[-1])
        )
    if png is None:
        raise NotFound("This image came as grey levels and not as a file, so it has no preview.")
    return png
