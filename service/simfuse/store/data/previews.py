"""The PNG previews of images. Each is stored for as long as a tuple refers to it."""

from collections.abc import Mapping, Sequence

import polars as pl
from sqlalchemy import Connection, exists, select

from simfuse.core.elements.image.codec import STORED_IMAGE_PREFIX, get_preview_digest
from simfuse.store import bulk
from simfuse.store.database import build_insert
from simfuse.store.tables import previews, tuples


def insert_previews(
    connection: Connection, images: pl.DataFrame, pngs: Mapping[str, bytes]
) -> None:
    """Store the preview of each image tuple whose digest is a key of `pngs`."""
    rows = [
        {"element_id": element_id, "object_id": object_id, "digest": digest, "png": pngs[digest]}
        for element_id, object_id, text in images["element_id", "object_id", "text"].iter_rows()
        if (digest := get_preview_digest(text)) in pngs
    ]
    if rows:
        connection.execute(build_insert(connection, previews).on_conflict_do_nothing(), rows)


def find_preview(
    connection: Connection, element_id: int, object_id: int, digest: str
) -> bytes | None:
    """Return the PNG of an image, or None if it has no preview."""
    query = select(previews).filter_by(element_id=element_id, object_id=object_id, digest=digest)
    png: bytes | None = connection.scalar(query.with_only_columns(previews.c.png))
    return png


def delete_unused_previews(connection: Connection, object_ids: Sequence[int]) -> None:
    """Delete these objects' previews that no tuple refers to."""
    is_referenced = exists().where(
        tuples.c.element_id == previews.c.element_id,
        tuples.c.object_id == previews.c.object_id,
        tuples.c.text.startswith(STORED_IMAGE_PREFIX + previews.c.digest),
    )
    has_object_id = bulk.is_in(connection, previews.c.object_id, object_ids)
    connection.execute(previews.delete().where(has_object_id, ~is_referenced))
