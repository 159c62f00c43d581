"""Erase an object, report the status of its scrub, and lift the suppression of its id."""

import time
from dataclasses import replace
from typing import TypedDict

from sqlalchemy import Connection

from simfuse.errors import NotFound
from simfuse.services.context import Context
from simfuse.services.datasets import objects
from simfuse.services.ingestion import DatasetTransaction, open_dataset_transaction
from simfuse.store.data import erasures
from simfuse.store.data.datasets import Dataset
from simfuse.store.data.erasures import Erasure
from simfuse.store.ids import format_optional_timestamp, format_timestamp


class ErasureResponse(TypedDict):
    """An erasure and the status of its scrub, whose id is `job`."""

    job: str
    status: erasures.Status
    error: str | None
    revision: int
    erased_at: str
    scrubbed_at: str | None


def erase_object(context: Context, dataset: str, object_id: str) -> ErasureResponse:
    """Delete the object and hide it in every result, in one transaction. The scrub runs later."""
    with open_dataset_transaction(context, dataset, adds_objects=False) as transaction:
        if existing_erasures := erasures.list_suppressing(
            transaction.connection, dataset, object_id
        ):
            return _build_response(existing_erasures[0])
        return _build_response(
            erasures.record_erasure(
                transaction.connection, remove_object(transaction, object_id), object_id
            )
        )


def remove_object(transaction: DatasetTransaction, object_id: str) -> Dataset:
    """Delete the object's rows, and return the dataset at the first revision without it."""
    objects.delete_object(transaction, object_id)
    return replace(transaction.dataset, revision=transaction.revision)


def get_erasure(context: Context, dataset: str, object_id: str) -> ErasureResponse:
    """Return the erasure that suppresses `object_id`, even if its dataset has been deleted."""
    with context.database.data.connect() as connection:
        return _build_response(_require_erasures(connection, dataset, object_id)[0])


def lift_erasure(context: Context, dataset: str, object_id: str) -> None:
    """End the suppression of `object_id`. A running scrub continues."""
    with context.database.data.begin_write() as connection:
        suppressing = _require_erasures(connection, dataset, object_id)
        erasures.update_erasures(connection, suppressing, lifted_at=time.time())


def _require_erasures(connection: Connection, dataset: str, object_id: str) -> list[Erasure]:
    if not (suppressing := erasures.list_suppressing(connection, dataset, object_id)):
        raise NotFound(
            f"No object with this id has been erased from dataset {dataset!r}, "
            "or its erasure has been lifted."
        )
    return suppressing


def _build_response(erasure: Erasure) -> ErasureResponse:
    return {
        "job": erasure.id,
        "status": erasure.status,
        "error": erasure.error,
        "revision": erasure.revision,
        "erased_at": format_timestamp(erasure.erased_at),
        "scrubbed_at": format_optional_timestamp(erasure.scrubbed_at),
    }
