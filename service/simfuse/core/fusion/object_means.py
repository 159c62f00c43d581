"""Each object's mean scaled distance on each element, which `missing_fill: object_mean` imputes.

The cohort's mean is less than an unusual object's distance to any other, so imputing it would make
nearly empty objects the nearest neighbors of unusual ones.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import Self

import numpy as np

from simfuse.core.data.cohort import Cohort
from simfuse.core.elements.structured.selection import select_measured
from simfuse.core.fusion.blocks import compute_raw_distances
from simfuse.core.fusion.combine import ABSENT, scale_in_place
from simfuse.core.fusion.scales import Scale, select_reference_objects
from simfuse.core.fusion.snapshot import Snapshot
from simfuse.core.utils.array_types import Distances, Indices, Mask
from simfuse.core.utils.jit import kernel
from simfuse.core.utils.parallel import map_in_threads

ANCHOR_COUNT = 64
ROW_BATCH_SIZE = 2048
MIN_THREADED_OBJECTS = 256
MEANS_FILE = "object-means.npy"


@dataclass(frozen=True, eq=False)
class ObjectMeans:
    """The means `values[element, object]`, which are `ABSENT` where an object lacks the element.

    `anchors` holds each element's anchors with their values at the fit, so that objects which are
    queried or added later are measured as the fitted ones were. Only erasure changes it.
    """

    anchors: Snapshot
    values: Distances

    @classmethod
    def fit(cls, snapshot: Snapshot, scales: Mapping[str, Scale]) -> Self:
        """Select each element's anchors, and measure every object of `snapshot` against them."""
        cohort, elements = snapshot.cohort, {}
        is_any_anchor = np.zeros(len(cohort), bool)
        for name in snapshot.measures:
            is_anchor = np.zeros(len(cohort), bool)
            is_anchor[select_reference_objects(snapshot, name, ANCHOR_COUNT)] = True
            elements[name] = cohort.elements[name].filter_tuples(
                is_anchor[cohort.elements[name].owners]
            )
            is_any_anchor |= is_anchor
        anchors = replace(
            snapshot, cohort=Cohort(cohort.ids, elements).filter_objects(is_any_anchor)
        )
        return cls.from_anchors(anchors, snapshot, scales)

    @classmethod
    def from_anchors(
        cls,
        anchors: Snapshot,
        snapshot: Snapshot,
        scales: Mapping[str, Scale],
        object_mask: Mask | None = None,
    ) -> Self:
        """Measure the objects of `snapshot` against `anchors`; all, or those in `object_mask`."""
        values = np.full((len(scales), len(snapshot.cohort)), ABSENT)

        def measure_element(item: tuple[int, str]) -> None:
            index, name = item
            measure = snapshot.measures[name]
            present = select_measured(measure, snapshot.cohort.elements[name]).present
            rows = np.flatnonzero(present if object_mask is None else present & object_mask)
            columns = np.flatnonzero(anchors.cohort.elements[name].present)
            values[index, rows] = scales[name].mean
            scale = np.array([scales[name].scale], np.float32)
            for start in range(0, len(rows) if len(columns) else 0, ROW_BATCH_SIZE):
                block_rows = rows[start : start + ROW_BATCH_SIZE]
                block = compute_raw_distances(
                    measure, snapshot.packed[index], block_rows, anchors.packed[index], columns
                )
                scale_in_place(block.reshape(1, -1), scale, snapshot.spec.has_soft_scale)
                _write_row_means(block, block_rows, values[index])

        is_large = len(snapshot.cohort) >= MIN_THREADED_OBJECTS
        map_in_threads(measure_element, list(enumerate(scales)), None if is_large else 1)
        return cls(anchors, values)

    @property
    def nbytes(self) -> int:
        """The estimated memory use."""
        return self.anchors.nbytes + self.values.nbytes

    def measure_objects(self, scales: Mapping[str, Scale], snapshot: Snapshot) -> Self:
        """Return the means of other objects against these anchors, cached with `snapshot`."""
        return snapshot.get_or_compute(
            self, lambda: self.from_anchors(self.anchors, snapshot, scales)
        )

    def get_values(self, scales: Mapping[str, Scale], new: Snapshot | None) -> Distances:
        """Return `means[element, object]` of `new`, or of the fitted objects if it is None."""
        return (self.measure_objects(scales, new) if new else self).values

    def update_objects(
        self, base: Cohort, snapshot: Snapshot, scales: Mapping[str, Scale], changed_mask: Mask
    ) -> Self:
        """Measure the objects in `changed_mask`. The others keep their means from `base`."""
        updated = self.from_anchors(self.anchors, snapshot, scales, changed_mask)
        unchanged_ids = compress(snapshot.cohort.ids, ~changed_mask)
        updated.values[:, ~changed_mask] = self.values[:, base.get_indices(unchanged_ids)]
        return updated

    def drop_objects(self, ids: Collection[str], remaining: Snapshot, keep_mask: Mask) -> Self:
        """Remove these objects, also from the anchors. The other objects keep their means."""
        anchors = replace(remaining, cohort=self.anchors.cohort.drop_objects(ids))
        return type(self)(anchors, self.values.compress(keep_mask, axis=1))

    def select_elements(self, snapshot: Snapshot) -> Self:
        """Keep the elements that `snapshot` measures."""
        keep_mask = [name in snapshot.measures for name in self.anchors.measures]
        return type(self)(replace(snapshot, cohort=self.anchors.cohort), self.values[keep_mask])

    def save(self, directory: Path) -> None:
        """Write the anchors and the means to `directory`."""
        self.anchors.cohort.save(directory)
        np.save(directory / MEANS_FILE, self.values)

    @classmethod
    def load(cls, directory: Path, snapshot: Snapshot) -> Self:
        """Read what `save` wrote, with the measures of `snapshot`."""
        anchors = replace(snapshot, cohort=Cohort.load(directory))
        return cls(anchors, np.load(directory / MEANS_FILE))


@kernel
def _write_row_means(distances: Distances, rows: Indices, out: Distances) -> None:
    """Set `out[rows[n]]` to the mean of the non-null `distances[n, :]`, if there are any."""
    for n in range(len(rows)):
        total, count = 0.0, 0
        for distance in distances[n]:
            if not np.isnan(distance):
                total += distance
                count += 1
        if count:
            out[rows[n]] = total / count
