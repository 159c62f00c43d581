"""Compute which tuples a write adds, and which stored tuples it removes."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import polars as pl

from simfuse.core.utils.array_types import Indices
from simfuse.core.utils.frames import find_last_indices, list_distinct_values
from simfuse.store.data.tuples import COLUMNS, KEY_COLUMNS

OWNER_KEY = ["element_id", "object_id"]
_OBJECT_BITS = 36  # of an owner key packed into an Int64; leaves 27 bits for the element id


class EntryType(IntEnum):
    """The type of a staged row: a tuple, or an instruction to remove tuples not sent again."""

    TUPLE = 0
    CLEAR_ELEMENT = 1
    CLEAR_FIELD = 2
    CLEAR_REF = 3


_CLEAR_KEY_COLUMNS = {
    EntryType.CLEAR_ELEMENT: [],
    EntryType.CLEAR_FIELD: ["field"],
    EntryType.CLEAR_REF: ["ref"],
}


class ElementDelta(NamedTuple):
    """The change in one element's counts."""

    element_id: int
    object_count: int
    tuple_count: int
    text_bytes: int
    max_object_tuples: int  # the largest new tuple count among the objects that gained tuples


@dataclass(frozen=True)
class TupleDiff:
    """The tuples to insert and to delete, and the resulting changes of the element counts."""

    added: pl.DataFrame  # sorted by key
    removed: pl.DataFrame
    deltas: list[ElementDelta]


def build_entries(frame: pl.DataFrame, entry_type: EntryType) -> pl.DataFrame:
    """Return `frame` with all tuple columns, null where absent, and the column `entry`."""
    columns_by_name = {column.name: column for column in frame}
    columns = [
        columns_by_name[name].cast(dtype)
        if name in columns_by_name
        else pl.Series(name, dtype=dtype).clear(len(frame))
        for name, dtype in COLUMNS.items()
    ]
    return pl.DataFrame([*columns, pl.Series("entry", np.full(len(frame), entry_type, np.uint8))])


def compute_diff(
    entries: pl.DataFrame, stored: pl.DataFrame, replacement_keys: Mapping[int, tuple[str, ...]]
) -> TupleDiff:
    """Compare staged `entries` with the `stored` tuples of their (element, object) pairs.

    `replacement_keys` maps an element id to the columns on which a new tuple replaces a stored one.
    The tuples of other elements are merged.
    """
    entry_types = entries["entry"]
    sent = pl.DataFrame([entries[name] for name in COLUMNS]).rechunk()
    new = _keep_last_per_key(
        sent.filter(entry_types == EntryType.TUPLE) if entry_types.max() else sent, replacement_keys
    )
    if stored.is_empty():
        return TupleDiff(new, stored, _compute_deltas(new, stored, stored))
    added, unsent = _split_symmetric_difference(new, stored)
    if unsent.is_empty():
        return TupleDiff(added, unsent, _compute_deltas(added, unsent, stored))
    replacing_rows = [(added, KEY_COLUMNS)]
    for entry_type in set(list_distinct_values(entry_types)) - {EntryType.TUPLE}:
        replacing_rows.append(
            (
                entries.filter(entry_types == entry_type),
                [*OWNER_KEY, *_CLEAR_KEY_COLUMNS[entry_type]],
            )
        )
    for key in set(replacement_keys.values()):
        elements = [id_ for id_, columns in replacement_keys.items() if columns == key]
        replacing_rows.append(
            (new.filter(pl.col("element_id").is_in(elements)), [*OWNER_KEY, *key])
        )
    replaced_tuples = (
        unsent.lazy().join(rows.lazy(), on=join_key, how="semi")
        for rows, join_key in replacing_rows
    )
    removed = pl.concat(replaced_tuples).unique().sort(KEY_COLUMNS).collect()
    return TupleDiff(added, removed, _compute_deltas(added, removed, stored))


def _split_symmetric_difference(
    new: pl.DataFrame, stored: pl.DataFrame
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the rows that are only in `new`, and those that are only in `stored`."""
    if len(new) == len(stored) and new.equals(stored[find_last_indices(stored[KEY_COLUMNS])]):
        return new.clear(), stored.clear()  # an identical upload needs no join
    added = new.join(stored, on=list(COLUMNS), how="anti", maintain_order="left")
    if len(new) - len(added) == len(stored):
        return added, stored.clear()
    return added, stored.join(new, on=list(COLUMNS), how="anti")


def _keep_last_per_key(
    new: pl.DataFrame, replacement_keys: Mapping[int, tuple[str, ...]]
) -> pl.DataFrame:
    """Sort and deduplicate by key. In an element that replaces, the last tuple of any ref wins."""
    keys = pl.DataFrame([new[name] for name in KEY_COLUMNS])
    if (keys["ref"] != "").any():
        replacing = pl.col("element_id").is_in(list(replacement_keys))
        keys = keys.with_columns(ref=pl.when(replacing).then(pl.lit("")).otherwise("ref"))
    return new[find_last_indices(keys)]


def _sum_text_bytes(tuples: pl.DataFrame, element_ids: Indices) -> Indices:
    """Sum the bytes of `field` and `text` for each of the sorted `element_ids`."""
    if tuples.is_empty():
        return np.zeros_like(element_ids)
    sizes = tuples["field"].str.len_bytes().to_numpy() + tuples["text"].str.len_bytes().to_numpy()
    indices = element_ids.searchsorted(tuples["element_id"].to_numpy())
    return np.bincount(indices, sizes, minlength=len(element_ids)).astype(np.intp)


def _compute_deltas(
    added: pl.DataFrame, removed: pl.DataFrame, stored: pl.DataFrame
) -> list[ElementDelta]:
    if added.is_empty() and removed.is_empty():
        return []
    added_keys, removed_keys, stored_keys = (
        np.sort(frame["element_id"].to_numpy() << _OBJECT_BITS | frame["object_id"].to_numpy())
        for frame in (added, removed, stored)
    )
    owner_keys = np.sort(np.r_[added_keys, removed_keys])
    owner_keys = owner_keys[np.r_[True, owner_keys[1:] != owner_keys[:-1]]]
    old_counts, added_counts, removed_counts = (
        keys.searchsorted(owner_keys, "right") - keys.searchsorted(owner_keys)
        for keys in (stored_keys, added_keys, removed_keys)
    )
    new_counts = old_counts + added_counts - removed_counts
    element_ids, starts = np.unique(owner_keys >> _OBJECT_BITS, return_index=True)
    columns = (
        element_ids,
        np.add.reduceat(np.sign(new_counts) - np.sign(old_counts), starts),
        np.add.reduceat(new_counts - old_counts, starts),
        _sum_text_bytes(added, element_ids) - _sum_text_bytes(removed, element_ids),
        np.maximum.reduceat(new_counts * (added_counts > 0), starts),
    )
    return list(map(ElementDelta._make, np.column_stack(columns).tolist()))
