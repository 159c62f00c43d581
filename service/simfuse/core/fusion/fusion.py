"""A fitted fusion. Its values are the same to the bit, whether they are stored or computed."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, Protocol, Self

import numpy as np

from simfuse.core.data.cohort import Cohort
from simfuse.core.elements.measure import Measure
from simfuse.core.fusion.band_layout import EMPTY_LAYOUT, STORED_NEIGHBOR_COUNT, BandLayout
from simfuse.core.fusion.blocks import BlockParameters, BlockSource
from simfuse.core.fusion.combine import PLANES, Block, Matrix
from simfuse.core.fusion.neighbor_search import complete_stored_lists, search_neighbors
from simfuse.core.fusion.object_means import ObjectMeans
from simfuse.core.fusion.scales import Scale
from simfuse.core.fusion.snapshot import Snapshot
from simfuse.core.fusion.spec import FusionSpec, Store
from simfuse.core.fusion.thresholds import Thresholds
from simfuse.core.fusion.top_k import NeighborLists
from simfuse.core.utils.array_types import Distances, Indices, Mask
from simfuse.core.utils.caching import BoundedCache, locked_cached_property
from simfuse.errors import NotFound


class StoredBands(Protocol):
    """A fusion's precomputed values. `storage.band_reader.BandReader` implements this."""

    @property
    def layout(self) -> BandLayout:
        """What the bands store."""

    def select_objects(self, keep_mask: Mask) -> Self:
        """Return a view of the objects in `keep_mask`, renumbered from 0."""

    def map_files(self) -> None:
        """Map the files now, so that reads and streams survive their deletion."""

    def create_block_source(self, snapshot: Snapshot, parameters: BlockParameters) -> BlockSource:
        """Return a source that reads the stored values and computes the others."""

    def read_neighbor_lists(self, rows: Indices) -> NeighborLists:
        """Return the stored lists of `rows`. They are exact, but shorter after an erasure."""


@dataclass(frozen=True)
class Fusion:
    """A cohort with the scales, weights and thresholds that were fitted on it.

    In every method, `columns` index the cohort. So do `rows`, unless `new` is given: then they
    index `new`, which comes from `prepare_queries`.
    """

    snapshot: Snapshot
    scales: dict[str, Scale]
    weights: dict[str, float]
    object_means: ObjectMeans | None  # None under `missing_fill: cohort_mean`
    thresholds: Thresholds = Thresholds()  # noqa: RUF009  (it is frozen)
    bands: StoredBands | None = None

    @property
    def cohort(self) -> Cohort:
        """The fitted objects, after the time window."""
        return self.snapshot.cohort

    @property
    def ids(self) -> Sequence[str]:
        """The objects' ids, in matrix order."""
        return self.snapshot.cohort.ids

    @property
    def spec(self) -> FusionSpec:
        """The resolved spec."""
        return self.snapshot.spec

    @property
    def measures(self) -> dict[str, Measure[Any]]:
        """The fitted measure of each element, in plane order."""
        return dict(self.snapshot.measures)

    @property
    def rank_by(self) -> Literal["expected", "fm"]:
        """The matrix that orders neighbors."""
        return self.spec.rank_by

    @property
    def layout(self) -> BandLayout:
        """The layout of the stored bands."""
        return self.bands.layout if self.bands else EMPTY_LAYOUT

    @property
    def store(self) -> Store:
        """Which values are precomputed."""
        return self.layout.store

    @property
    def nbytes(self) -> int:
        """The estimated memory use, without mapped files."""
        return self.snapshot.nbytes + (self.object_means.nbytes if self.object_means else 0)

    @locked_cached_property
    def all_indices(self) -> Indices:
        """The indices of all objects."""
        return np.arange(len(self.ids))

    @locked_cached_property
    def variants(self) -> BoundedCache[Fusion]:
        """The recent results of `truncate_fusion` and `exclude_inputs` on this fusion."""
        return BoundedCache()

    @locked_cached_property
    def blocks(self) -> BlockSource:
        """The source of this fusion's distances."""
        weights = np.array([self.weights[name] for name in self.scales], float)
        parameters = BlockParameters(
            np.array([scale.scale for scale in self.scales.values()], np.float32),
            np.array([scale.mean for scale in self.scales.values()], np.float32),
            np.array((weights / weights.max()).clip(min=1e-30), np.float32),
            partial(self.object_means.get_values, self.scales) if self.object_means else None,
        )
        if self.bands:
            return self.bands.create_block_source(self.snapshot, parameters)
        return BlockSource(self.snapshot, parameters)

    def get_element_index(self, element: str) -> int:
        """Return the index of a measured element, or raise `NotFound`."""
        if element not in self.scales:
            raise NotFound(f"This fusion does not measure an element {element!r}.")
        return list(self.scales).index(element)

    def prepare_queries(self, queries: Cohort) -> Snapshot:
        """Apply the fitted time window and measures to `queries`, for use as `new`.

        Objects without the window's index date are dropped.
        """
        return self.snapshot.transform_new_objects(queries)

    def get_block(
        self, rows: Indices, columns: Indices, new: Snapshot | None = None, elements: bool = False
    ) -> Block:
        """Return all fused values of these pairs, with the scaled distances if `elements`."""
        element_count = len(self.scales) if elements else 0
        out = np.empty((len(PLANES) + element_count, len(rows), len(columns)), np.float32)
        self.blocks.fill_block(rows, columns, out, new)
        return Block(out[: len(PLANES)], out[len(PLANES) :])

    def get_matrix_rows(
        self, name: Matrix, get_matrix_rows: Indices, columns: Indices | None = None
    ) -> Distances:
        """Return `values[row, column]` of the matrix `name`; by default with all columns."""
        return self.blocks.get_matrix(
            name, get_matrix_rows, self.all_indices if columns is None else columns
        )

    def get_matrix(self, name: Matrix = "fm") -> Distances:
        """Return the whole square matrix `name`."""
        return self.get_matrix_rows(name, self.all_indices)

    def get_element_distances(
        self,
        element: str,
        rows: Indices,
        columns: Indices,
        new: Snapshot | None = None,
        *,
        raw: bool = False,
    ) -> Distances:
        """Return one element's `distances[row, column]`, scaled unless `raw`."""
        index = self.get_element_index(element)
        return self.blocks.get_element_distances(index, rows, columns, new, raw=raw)

    def find_neighbors(
        self, rows: Indices, k: int, new: Snapshot | None = None, candidates: Indices | None = None
    ) -> Indices:
        """Return `indices[row, rank]` of the `k` nearest candidates, padded with -1.

        No object is a neighbor of an object with the same id.
        """
        has_lists = self.store == "neighbors" and k <= STORED_NEIGHBOR_COUNT
        if self.bands and has_lists and new is None and candidates is None:
            return complete_stored_lists(self.blocks, self.bands.read_neighbor_lists, rows, k)
        return search_neighbors(self.blocks, rows, k, new, candidates).indices

    def apply_to(self, snapshot: Snapshot, anchors: Snapshot | None = None) -> Self:
        """Return this fit on other objects, whose means are measured against `anchors`.

        By default those are the fusion's own. The result has no stored bands.
        """
        means = self.object_means
        if means and anchors:
            means = ObjectMeans.from_anchors(anchors, snapshot, self.scales)
        elif means:
            means = means.measure_objects(self.scales, snapshot)
        return replace(self, snapshot=snapshot, object_means=means, bands=None)

    def drop_objects(self, ids: Collection[str]) -> Self:
        """Return the fusion with no trace of these objects. Other distances do not change."""
        keep_mask = ~self.cohort.get_id_mask(ids)
        # A base's vocabulary may hold the words of an object that has since left the cohort.
        may_inherit_terms = bool(ids) and self.spec.base is not None
        is_named_in_spec = not set(ids).isdisjoint(self.spec.objects or ())
        if keep_mask.all() and not may_inherit_terms and not is_named_in_spec:
            return self
        bands = self.bands.select_objects(keep_mask) if self.bands else None
        snapshot = self.snapshot.drop_objects(ids)
        means = self.object_means and self.object_means.drop_objects(ids, snapshot, keep_mask)
        return replace(self, snapshot=snapshot, object_means=means, bands=bands)

    def select_objects(self, ids: Sequence[str]) -> tuple[Self, Mask]:
        """Return the fusion of those of `ids` that it contains, and their mask over `ids`.

        The two can differ, as an erasure rewrites a fusion and its dependents one after another.
        """
        is_contained = np.array([id_ in self.cohort.index_by_id for id_ in ids], dtype=bool)
        return self.drop_objects(self.cohort.index_by_id.keys() - ids), is_contained

    def select_elements(self, names: Collection[str]) -> Self:
        """Return the fusion of the elements in `names`, on the same scales and weights."""
        measures = {name: measure for name, measure in self.measures.items() if name in names}
        scales = {name: self.scales[name] for name in measures}
        snapshot = replace(self.snapshot, measures=measures)
        means = self.object_means and self.object_means.select_elements(snapshot)
        return replace(self, snapshot=snapshot, scales=scales, object_means=means, bands=None)
