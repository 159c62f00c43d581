"""Bulk transfer between frames and SQL tables, creating as few Python objects as possible."""

from simfuse.store.bulk.columns import is_in
from simfuse.store.bulk.reading import read_frame
from simfuse.store.bulk.writing import delete_rows, insert_frame

__all__ = ["delete_rows", "insert_frame", "is_in", "read_frame"]
