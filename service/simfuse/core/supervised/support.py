"""The support of a classifier's predictions, from its training objects.

It is derived from the stored classifier when first needed, so an erasure leaves no trace in it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from simfuse.core.data.outliers import FieldStatistics
from simfuse.core.fusion.cohort_support import InputValues, Support, SupportModel
from simfuse.core.fusion.fusion import Fusion
from simfuse.core.fusion.top_k import NeighborLists
from simfuse.core.supervised.classifier import Classifier
from simfuse.core.supervised.features import TableFeatures
from simfuse.core.supervised.fold_neighbors import search_voters
from simfuse.core.supervised.predictions import MAX_LISTED_NEIGHBORS, PredictionBatch
from simfuse.core.utils.array_types import Distances, Floats, Indices, Mask
from simfuse.core.utils.jit import kernel

MAX_TABLE_RECORDS = 4096  # with more training records, a sample serves as the neighbors
TABLE_PROBE_COUNT = 1024
TRUNCATED_PROBE_COUNT = 200
ROW_BATCH_SIZE = 64
MAX_STANDARD_SCORE = 1e15  # keeps a sum of squares finite in float32


@dataclass(frozen=True)
class TableSupport:
    """The support model of a table, which searches the training records for neighbors."""

    table: TableFeatures
    spreads: list[FieldStatistics]
    sample_rows: Indices  # among the training records
    sample_scores: Distances  # [field, record]
    model: SupportModel | None = None

    @classmethod
    def fit(cls, table: TableFeatures, records: Floats) -> Self:
        """Fit on the training records, of shape (object_count, field_count)."""
        spreads = [
            FieldStatistics()
            if is_categorical
            else FieldStatistics.fit(values[~np.isnan(values)], fenced=True)
            for is_categorical, values in zip(table.categorical, records.T, strict=True)
        ]
        sample_rows = _sample_rows(len(records), MAX_TABLE_RECORDS)
        sample_scores = np.ascontiguousarray(_standardize(records[sample_rows], spreads).T)
        index = cls(table, spreads, sample_rows, sample_scores)
        probes = _sample_rows(len(records), TABLE_PROBE_COUNT)
        neighbors = index._search(records[probes], probes)
        model = SupportModel.fit(
            index._read_inputs(records), probes, neighbors, MAX_LISTED_NEIGHBORS
        )
        return cls(table, spreads, sample_rows, sample_scores, model)

    def assess(self, records: Floats, own_rows: Indices) -> list[Support]:
        """Return each record's support. `own_rows` are their training rows, or -1."""
        assert self.model is not None
        return self.model.assess(self._read_inputs(records), self._search(records, own_rows))

    def _read_inputs(self, records: Floats) -> InputValues:
        columns = self.table.fields.columns
        return InputValues.from_records(self.table.element, columns, records, np.ones(len(columns)))

    def _search(self, records: Floats, own_rows: Indices) -> NeighborLists:
        scores, is_categorical = _standardize(records, self.spreads), self.table.categorical
        neighbors = NeighborLists.create_empty(len(records), MAX_LISTED_NEIGHBORS)
        for start in range(0, len(records), ROW_BATCH_SIZE):
            rows = slice(start, start + ROW_BATCH_SIZE)
            distances = np.zeros((len(scores[rows]), len(self.sample_rows)), np.float32)
            _add_squared_differences(scores[rows], self.sample_scores, is_categorical, distances)
            distances[np.isnan(scores[rows]).all(axis=1)] = np.nan
            neighbors.push_candidates(
                rows, self.sample_rows, np.sqrt(distances), distances, own_rows
            )
        return neighbors


def assess_records(classifier: Classifier, ids: Sequence[str], records: Floats) -> list[Support]:
    """Return the support of objects, stored or new, under a classifier on a table."""
    support: TableSupport = classifier.support_models.get_or_compute(
        None, lambda: TableSupport.fit(classifier.table, classifier.training_records)
    )
    own_rows = np.array([classifier.row_by_id.get(id_, -1) for id_ in ids], np.intp)
    return support.assess(records, own_rows)


def assess_predictions(
    classifier: Classifier,
    fusion: Fusion,
    objects: InputValues,
    batch: PredictionBatch,
    truncated_at: float | None = None,
) -> list[Support]:
    """Return the support of `objects`, from the voters in their predictions `batch`.

    `truncated_at` is the time at which the request truncated `fusion`, or None.
    """
    model: SupportModel = classifier.support_models.get_or_compute(
        truncated_at, lambda: _fit_on_fusion(classifier, fusion, truncated_at is not None)
    )
    return model.assess(objects, _get_voters(batch))


def read_stored_inputs(fusion: Fusion, rows: Indices) -> InputValues:
    """Return the inputs of the objects at `rows` of the fusion."""
    snapshot = fusion.snapshot
    return snapshot.get_or_compute(InputValues, lambda: InputValues.from_snapshot(snapshot)).take(
        rows
    )


def _fit_on_fusion(classifier: Classifier, fusion: Fusion, is_truncated: bool) -> SupportModel:
    """Fit on the voters of the out-of-fold predictions, or search again if `is_truncated`."""
    vote, weights = classifier.model.vote, classifier.model.weights
    assert vote is not None
    assert weights is not None
    # An erasure may have reached the fusion, and not yet the classifier.
    fusion_rows = np.array([fusion.cohort.index_by_id.get(i, -1) for i in classifier.ids], np.intp)
    neighbor_count = min(vote.k, MAX_LISTED_NEIGHBORS)
    if is_truncated:
        rows = _sample_rows(len(fusion_rows), TRUNCATED_PROBE_COUNT)
        rows = rows[fusion_rows[rows] >= 0]
        voter_rows = classifier.find_voter_rows(fusion.ids)
        neighbors = search_voters(fusion, weights, voter_rows, fusion_rows[rows], neighbor_count)
    else:
        rows, neighbors = np.arange(len(fusion_rows)), _get_voters(classifier.predictions)
        # Each fold has a `k` of its own, and all means must be over equally many voters.
        voter_counts = (neighbors.indices >= 0).sum(axis=1)
        fold_indices = classifier.fold_indices
        for fold in np.unique(fold_indices[voter_counts > 0]):
            neighbor_count = min(neighbor_count, voter_counts[fold_indices == fold].max())
    return SupportModel.fit(
        read_stored_inputs(fusion, fusion_rows), rows, neighbors, neighbor_count
    )


def _get_voters(batch: PredictionBatch) -> NeighborLists:
    assert batch.neighbors is not None
    assert batch.distances is not None
    return NeighborLists(batch.neighbors, batch.distances).compact_rows()


def _sample_rows(row_count: int, max_count: int) -> Indices:
    """Return up to `max_count` of the rows in ascending order, the same on every call."""
    return np.sort(np.random.default_rng(0).permutation(row_count)[:max_count])


def _standardize(records: Floats, spreads: Sequence[FieldStatistics]) -> Distances:
    with np.errstate(over="ignore"):
        centered = records - [spread.mean for spread in spreads]
        scores = centered / [spread.deviation for spread in spreads]
    return np.ascontiguousarray(scores.clip(-MAX_STANDARD_SCORE, MAX_STANDARD_SCORE), np.float32)


@kernel
def _add_squared_differences(
    scores: Distances, sample_scores: Distances, is_categorical: Mask, out: Distances
) -> None:
    """Add up `out[row, record]` over the fields of `scores[row, field]`.

    Two categories differ by 2, as two standard scores do on average. A value that is missing in
    `scores` or in `sample_scores[field, record]` counts as a random one, so that a missing value
    does not reduce a distance.
    """
    zero, one, two = np.float32(0), np.float32(1), np.float32(2)
    for row in range(len(scores)):
        sums = out[row]
        for field in range(len(is_categorical)):
            score, sample_column = scores[row, field], sample_scores[field]
            if np.isnan(score):
                for record in range(len(sample_column)):
                    sums[record] += two
            elif is_categorical[field]:
                for record in range(len(sample_column)):
                    mismatch = zero if sample_column[record] == score else two
                    sums[record] += one if np.isnan(sample_column[record]) else mismatch
            else:
                for record in range(len(sample_column)):
                    difference = score - sample_column[record]
                    sums[record] += (
                        score * score + one if np.isnan(difference) else difference * difference
                    )
