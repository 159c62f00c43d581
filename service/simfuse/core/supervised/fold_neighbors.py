"""The training objects' neighbors in a fusion, for each fold.

All indices are rows of the `FoldAssignment`, unless they are called fusion rows. A fold's lists
exclude the objects that it holds out, and the group of the list's own object.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import ceil, sqrt

import numpy as np

from simfuse.core.fusion.band_layout import STORED_NEIGHBOR_COUNT
from simfuse.core.fusion.fusion import Fusion
from simfuse.core.fusion.neighbor_search import (
    LIST_BATCH_SIZE,
    RankingBlock,
    iterate_ranking_blocks,
    search_neighbors,
    search_top_k,
)
from simfuse.core.fusion.snapshot import Snapshot
from simfuse.core.fusion.top_k import NeighborLists
from simfuse.core.fusion.weight_learning import learn_weights
from simfuse.core.supervised.cross_validation import FoldAssignment
from simfuse.core.supervised.learners.knn import K_CANDIDATES
from simfuse.core.supervised.spec import ClassifierSpec
from simfuse.core.utils.array_types import Distances, Indices, Mask
from simfuse.core.utils.caching import locked_cached_property
from simfuse.core.utils.jit import kernel
from simfuse.errors import Overtaken

ElementWeights = dict[str, float]

MAX_SEARCH_PAIRS = 10**9  # with more pairs, only a sample of the objects can be neighbors
MIN_VOTER_COUNT = 5000
LARGE_COHORT_SIZE = 20_000
LARGE_COHORT_LIST_LENGTH = 50


@dataclass(frozen=True)
class FoldNeighborSearch:
    """The neighbor search for the folds of one classifier."""

    fusion: Fusion
    spec: ClassifierSpec
    assignment: FoldAssignment

    @property
    def weight_label(self) -> str | None:
        """The label from which element weights are learned, or None if they are fixed."""
        return self.spec.label if self.spec.learn_weights else self.fusion.spec.learn_weights

    @locked_cached_property
    def fusion_rows(self) -> Indices:
        """Each training object's row in the fusion. Raises `Overtaken` if one was erased."""
        if not self.fusion.cohort.index_by_id.keys() >= set(self.assignment.ids):
            raise Overtaken(
                "Objects were erased while the classifier was trained. Repeat the request."
            )
        return self.fusion.cohort.get_indices(self.assignment.ids)

    @property
    def list_length(self) -> int:
        """The number of neighbors that a fold needs for each object."""
        object_count = len(self.assignment.ids)
        default = LARGE_COHORT_LIST_LENGTH if object_count > LARGE_COHORT_SIZE else K_CANDIDATES[-1]
        return min(object_count, self.spec.k or default)

    @property
    def reads_stored_lists(self) -> bool:
        """Whether the fusion's stored lists have enough labeled neighbors to replace a search."""
        fusion, fold_count = self.fusion, self.assignment.fold_count
        training_fraction = 1 - 1 / fold_count if fold_count else 1
        voter_fraction = len(self.assignment.ids) / len(fusion.ids) * training_fraction
        has_min_length = 0.75 * voter_fraction * STORED_NEIGHBOR_COUNT >= self.list_length
        return fusion.store == "neighbors" and self.weight_label is None and has_min_length

    @locked_cached_property
    def voters(self) -> Indices:
        """The ascending rows that can be neighbors: all, or a sample by the hash of the id."""
        voter_count = object_count = len(self.assignment.ids)
        if not self.reads_stored_lists:
            voter_count = max(MIN_VOTER_COUNT, MAX_SEARCH_PAIRS // object_count)
        return np.sort(self.assignment.hash_order[:voter_count])

    @property
    def searched_folds(self) -> Sequence[int]:
        """The folds that need a search. With fixed weights, all share the final model's lists."""
        fold_count = self.assignment.fold_count
        return [fold_count] if self.weight_label is None else range(fold_count + 1)

    @property
    def search_depth(self) -> int:
        """The length of the searched lists.

        Shared lists have a margin, so that nearly all keep `list_length` entries without a fold.
        """
        fold_count = self.assignment.fold_count
        if self.weight_label is not None or not fold_count:
            return self.list_length
        margin = 3 * sqrt(self.list_length / fold_count) + 3
        depth = ceil((self.list_length + margin) / (1 - 1 / fold_count))
        return min(len(self.assignment.ids), depth)

    def learn_fold_weights(self, fold: int) -> ElementWeights:
        """Return the element weights of `fold`.

        Learned weights are fitted again without the fold, as the fusion's own used its labels.
        """
        if self.weight_label is None:
            return self.fusion.weights
        training_mask = self.assignment.select_training_rows(fold)
        rows, groups = self.fusion_rows[training_mask], self.assignment.groups[training_mask]
        labels = self.fusion.cohort.get_labels(self.weight_label)
        return learn_weights(self.fusion, labels, rows=rows, groups=groups, seed=self.spec.seed)

    def find_neighbors(
        self,
        rows: Indices,
        weights_by_fold: dict[int, ElementWeights],
        raise_if_cancelled: Callable[[], None] = lambda: None,
    ) -> dict[int, NeighborLists]:
        """Return the lists of `rows` for several folds, from one pass over the distances."""
        groups, folds = self.assignment.groups, list(weights_by_fold)
        weightings = [_apply_weights(self.fusion, weights_by_fold[fold]).blocks for fold in folds]

        def get_candidate_mask(block: RankingBlock) -> Mask:
            raise_if_cancelled()
            candidates = self.voters[block.column_slice]
            mask: Mask = groups[rows[block.row_slice], None] != groups[candidates]
            mask &= self.assignment.fold_indices[candidates] != folds[block.weighting_index]
            return mask

        blocks = iterate_ranking_blocks(
            self.fusion.blocks,
            self.fusion_rows[rows],
            self.fusion_rows[self.voters],
            weightings=weightings,
        )
        lists = [NeighborLists.create_empty(len(rows), self.search_depth) for _ in folds]
        search_top_k(blocks, self.voters, np.full(len(rows), -1), lists, get_candidate_mask)
        return dict(zip(folds, lists, strict=True))

    def filter_shared_lists(self, fold: int, shared_lists: NeighborLists | None) -> NeighborLists:
        """Return the lists of `fold`, from `shared_lists` or, if None, the fusion's stored lists.

        A list that is too short without the excluded objects is searched again.
        """
        object_count, groups = len(self.fusion_rows), self.assignment.groups
        lists = NeighborLists.create_empty(object_count, self.list_length)
        training_mask = self.assignment.select_training_rows(fold)
        voter_rows = np.where(training_mask, np.arange(object_count), -1)

        def copy_voters(rows: slice, source: NeighborLists, row_map: Indices) -> None:
            outputs = lists.indices[rows], lists.distances[rows]
            _copy_eligible_neighbors(
                source.indices, source.distances, row_map, groups[rows], groups, *outputs
            )

        if shared_lists is None:
            assert self.fusion.bands is not None
            voter_by_fusion_row = np.full(len(self.fusion.ids), -1)
            voter_by_fusion_row[self.fusion_rows] = voter_rows
            for start in range(0, object_count, LIST_BATCH_SIZE):
                rows = slice(start, start + LIST_BATCH_SIZE)
                stored_lists = self.fusion.bands.read_neighbor_lists(self.fusion_rows[rows])
                copy_voters(rows, stored_lists, voter_by_fusion_row)
        else:
            copy_voters(slice(None), shared_lists, voter_rows)
        is_truncated = shared_lists is None or shared_lists.indices[:, -1] >= 0
        short_rows = np.flatnonzero((lists.indices[:, -1] < 0) & is_truncated)
        searched = self.find_neighbors(short_rows, {fold: self.fusion.weights})[fold]
        lists.indices[short_rows] = searched.indices[:, : self.list_length]
        lists.distances[short_rows] = searched.distances[:, : self.list_length]
        return lists


@kernel
def _copy_eligible_neighbors(
    indices: Indices,
    distances: Distances,
    row_map: Indices,
    list_groups: Indices,
    groups: Indices,
    out_indices: Indices,
    out_distances: Distances,
) -> None:
    """Copy each list's first eligible entries to the start of its output row.

    The inputs have shape (list_count, depth) and the outputs (list_count, list_length). `row_map`
    converts an index to a training row, or to -1 if it is excluded. An entry is also skipped if its
    row's entry in `groups` equals the list's entry in `list_groups`.
    """
    for row in range(len(indices)):
        count = 0
        for rank in range(indices.shape[1]):
            if count == out_indices.shape[1] or indices[row, rank] < 0:
                break
            voter = row_map[indices[row, rank]]
            if voter >= 0 and groups[voter] != list_groups[row]:
                out_indices[row, count], out_distances[row, count] = voter, distances[row, rank]
                count += 1


def search_voters(
    fusion: Fusion,
    weights: ElementWeights,
    voter_rows: Indices,
    rows: Indices,
    k: int,
    queries: Snapshot | None = None,
) -> NeighborLists:
    """Return the `k` nearest voters, as training rows, of `rows` in `queries` or else `fusion`.

    `voter_rows` has the training row of each object in the fusion, or -1 if it does not vote.
    """
    source = _apply_weights(fusion, weights).blocks
    lists = search_neighbors(source, rows, k, queries, np.flatnonzero(voter_rows >= 0))
    return NeighborLists(np.append(voter_rows, -1)[lists.indices], lists.distances)


def _apply_weights(fusion: Fusion, weights: ElementWeights) -> Fusion:
    return fusion if weights == fusion.weights else replace(fusion, weights=weights, bands=None)
