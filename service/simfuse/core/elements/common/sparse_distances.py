"""Cosine and Jaccard distances between sparse vectors of weighted terms, such as words or codes.

A term's key is a 64-bit hash, so two packed elements need no common vocabulary. A pair's products
are summed in key order, in any block and in either argument order.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from simfuse.core.utils.array_types import Distances, Floats, Indices
from simfuse.core.utils.jit import inlined, kernel

Keys = NDArray[np.uint64]
Weights = NDArray[np.float32]

MAX_BAND_ROWS = 64  # rows that are compared with a column's terms in one pass
MAX_BAND_TERMS = 2**17  # the kernel's tables take up to 450 bytes for each
TERM_UNROLL = 4  # terms added in one pass over the rows
STRIP_WIDTH = 16  # columns that are written out together: a cache line of each row
MIN_DOCUMENT_FREQUENCY = 5  # a rarer term describes individual objects, not the cohort


def hash_terms(terms: pl.Series) -> Keys:
    """Hash `terms`. Do not store the keys: another release of polars may give different ones."""
    return terms.hash().to_numpy()


def count_terms(owners: Indices, keys: Keys) -> tuple[Indices, Keys, Indices]:
    """Return the distinct (owner, key) pairs, sorted, and their counts. `owners` is sorted."""
    keys, is_first = keys.copy(), np.diff(owners, prepend=-1) != 0
    for start, end in pairwise([*np.flatnonzero(is_first).tolist(), len(keys)]):
        keys[start:end].sort()
    is_first[1:] |= keys[1:] != keys[:-1]
    starts = np.flatnonzero(is_first)
    return owners[starts], keys[starts], np.diff(starts, append=len(keys))


def select_informative_terms(
    frequencies: dict[str, int], *, object_count: int, max_terms: int
) -> list[str]:
    """Return at most `max_terms` terms that split the objects most evenly.

    `frequencies` has the number of objects with each term.
    """
    candidates = [
        term
        for term, count in frequencies.items()
        if MIN_DOCUMENT_FREQUENCY <= count < object_count
    ]
    return sorted(candidates, key=lambda term: (abs(2 * frequencies[term] - object_count), term))[
        :max_terms
    ]


@dataclass(frozen=True)
class SparseVectors:
    """Sparse vectors: object `i` has the terms `starts[i] : starts[i + 1]`, sorted by key."""

    starts: Indices
    keys: Keys
    weights: Weights
    squared_norms: Floats  # each vector's dot product with itself; NaN for an empty one

    @classmethod
    def from_terms(cls, *, owners: Indices, keys: Keys, weights: Floats, size: int) -> Self:
        """Build `size` vectors from distinct terms that are sorted by owner, then by key."""
        weights32 = weights.astype(np.float32)
        # Summed in the kernel's order, so that equal vectors have a distance of exactly 0.
        squares = np.bincount(owners, weights32.astype(np.float64) ** 2, minlength=size)
        starts = np.searchsorted(owners, np.arange(size + 1))
        return cls(starts, keys, weights32, np.where(squares > 0, squares, np.nan))

    @classmethod
    def from_parts(cls, parts: Iterable[SparseVectors], *, capacity: int) -> Self:
        """Concatenate one or more parts, with at most `capacity` terms in all, as they arrive."""
        keys, weights = np.empty(capacity, np.uint64), np.empty(capacity, np.float32)
        starts, squares, length = [np.zeros(1, np.intp)], [], 0
        for part in parts:
            span = slice(length, length + len(part.keys))
            keys[span], weights[span] = part.keys, part.weights
            starts.append(length + part.starts[1:])
            squares.append(part.squared_norms)
            length = span.stop
        return cls(np.concatenate(starts), keys[:length], weights[:length], np.concatenate(squares))

    @property
    def term_counts(self) -> Floats:
        """Each object's term count, or NaN if it has none."""
        return np.where(np.isnan(self.squared_norms), np.nan, np.diff(self.starts))

    def get_term_weights(self, terms: list[str]) -> Floats:
        """Return `weights[term, object]` for `terms`, with NaN for an empty vector."""
        table = np.zeros((len(terms), len(self.squared_norms)))
        for term_weights, key in zip(
            table, hash_terms(pl.Series(terms, dtype=pl.String)), strict=True
        ):
            indices = np.flatnonzero(self.keys == key)
            term_weights[np.searchsorted(self.starts, indices, side="right") - 1] = self.weights[
                indices
            ]
        table[:, np.isnan(self.squared_norms)] = np.nan
        return table


def compute_sparse_distances(
    left: SparseVectors,
    rows: Indices,
    right: SparseVectors,
    columns: Indices,
    out: Distances,
    *,
    jaccard: bool,
) -> None:
    """Write each pair's Jaccard distance, or else its cosine distance, to `out[row, column]`."""
    for band in _split_into_bands(left, rows):
        _compare_band(
            (left.starts, left.keys, left.weights, left.squared_norms),
            rows[band],
            (right.starts, right.keys, right.weights, right.squared_norms),
            columns,
            jaccard,
            out[band],
        )


def _split_into_bands(vectors: SparseVectors, rows: Indices) -> Iterator[slice]:
    """Yield slices of at most `MAX_BAND_ROWS` rows with about `MAX_BAND_TERMS` terms or fewer."""
    for first_row in range(0, len(rows), MAX_BAND_ROWS):
        band_rows = rows[first_row : first_row + MAX_BAND_ROWS]
        term_count = int((vectors.starts[band_rows + 1] - vectors.starts[band_rows]).sum())
        height = max(1, len(band_rows) * MAX_BAND_TERMS // max(term_count, MAX_BAND_TERMS))
        for start in range(first_row, first_row + len(band_rows), height):
            yield slice(start, min(start + height, first_row + MAX_BAND_ROWS))


@inlined
def _find_slot(key: np.uint64, slot_keys: Keys, slot_term_indices: NDArray[np.uint32]) -> np.uint64:
    """Return the slot of `key` in an open-addressed table. Term index 0 marks a free slot.

    The key's high bits choose the slot, so a vector's sorted keys visit the table in order. A table
    that exceeds the cache is then read sequentially.
    """
    mask = np.uint64(len(slot_keys) - 1)
    slot = ((key >> np.uint64(32)) * np.uint64(len(slot_keys))) >> np.uint64(32)
    while (slot_term_indices[slot] != 0) & (slot_keys[slot] != key):  # one branch, and seldom taken
        slot = (slot + np.uint64(1)) & mask
    return slot


@kernel
def _compare_band(
    left: tuple[Indices, Keys, Weights, Floats],
    rows: Indices,
    right: tuple[Indices, Keys, Weights, Floats],
    columns: Indices,
    jaccard: bool,
    out: Distances,
) -> None:
    """Fill `out[row, column]`. `left` and `right` are the fields of `SparseVectors`, in order."""
    # Scatter the rows' weights into `table[term, lane]`, with one lane per row.
    starts, keys, weights, squares = left
    height, term_count = len(rows), 0
    row_squares = np.empty(height)
    for lane in range(height):
        term_count += starts[rows[lane] + 1] - starts[rows[lane]]
        row_squares[lane] = squares[rows[lane]]
    slot_count = 256
    while slot_count < 8 * term_count:
        slot_count *= 2
    slot_keys = np.empty(slot_count, dtype=np.uint64)
    slot_term_indices = np.zeros(slot_count, dtype=np.uint32)
    table = np.empty((term_count + 1, height), dtype=np.float32)  # unused terms are not accessed
    distinct_count = 0
    for lane in range(height):
        table[0, lane] = 0
    for lane in range(height):
        for index in range(starts[rows[lane]], starts[rows[lane] + 1]):
            slot = _find_slot(keys[index], slot_keys, slot_term_indices)
            if slot_term_indices[slot] == 0:
                distinct_count += 1
                slot_keys[slot], slot_term_indices[slot] = keys[index], distinct_count
                for other_lane in range(height):
                    table[distinct_count, other_lane] = 0
            table[slot_term_indices[slot], lane] = weights[index]

    starts, keys, weights, squares = right
    dot_products = np.empty(height)
    shared_terms = np.empty(term_count + TERM_UNROLL, dtype=np.uint32)
    column_weights = np.empty(term_count + TERM_UNROLL)
    strip = np.empty((STRIP_WIDTH, height), dtype=np.float32)
    for first_column in range(0, len(columns), STRIP_WIDTH):
        width = min(STRIP_WIDTH, len(columns) - first_column)
        for j in range(width):
            column = columns[first_column + j]
            count = 0
            for index in range(starts[column], starts[column + 1]):
                shared_terms[count], column_weights[count] = (
                    slot_term_indices[_find_slot(keys[index], slot_keys, slot_term_indices)],
                    weights[index],
                )
                count += shared_terms[count] != 0
            for index in range(count, count + TERM_UNROLL):
                shared_terms[index], column_weights[index] = 0, 0
            for lane in range(height):
                dot_products[lane] = 0
            for index in range(0, count, TERM_UNROLL):
                a, b, c, d = (
                    shared_terms[index],
                    shared_terms[index + 1],
                    shared_terms[index + 2],
                    shared_terms[index + 3],
                )
                p, q, r, s = (
                    column_weights[index],
                    column_weights[index + 1],
                    column_weights[index + 2],
                    column_weights[index + 3],
                )
                for lane in range(height):
                    dot = dot_products[lane] + p * table[a, lane] + q * table[b, lane]
                    dot_products[lane] = dot + r * table[c, lane] + s * table[d, lane]
            column_square = squares[column]
            for lane in range(height):
                denominator = (
                    row_squares[lane] + column_square - dot_products[lane]
                    if jaccard
                    else np.sqrt(row_squares[lane] * column_square)
                )
                distance = 1 - dot_products[lane] / denominator
                strip[j, lane] = 0 if distance < 0 else distance
        for lane in range(height):
            for j in range(width):
                out[lane, np.uintp(first_column + j)] = strip[j, lane]
