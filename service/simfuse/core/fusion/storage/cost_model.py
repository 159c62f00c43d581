"""Estimate a fusion's time and disk space, choose what it stores, and split its work into bands."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from simfuse.core.elements import get_measure_class
from simfuse.core.elements.measure import Measure
from simfuse.core.fusion.band_layout import NEIGHBOR_DTYPE, STORED_NEIGHBOR_COUNT, BandLayout
from simfuse.core.fusion.blocks import BLOCK_ROWS, ELEMENT_PAIR_SECONDS
from simfuse.core.fusion.scales import REFERENCE_OBJECT_COUNT
from simfuse.core.fusion.snapshot import Snapshot
from simfuse.core.fusion.spec import FusionSpec, Store

TARGET_STEP_SECONDS = 0.2  # amortizes a step's overhead, and still balances the workers' load
TARGET_STEP_COUNT = 64
MAX_STEP_SECONDS = 5
MAX_BAND_BYTES = 128 * 2**20
WRITE_BYTES_PER_SECOND = 2e8
MAX_UNFUSED_ELEMENTS = 2  # their planes take at most half the disk space of the fused ones


@dataclass(frozen=True)
class FusionCost:
    """The size of a fusion. `triangle_seconds` is one core's time to compute each pair once."""

    object_count: int
    element_count: int
    triangle_seconds: float

    @classmethod
    def from_counts(cls, object_count: int, elements: Iterable[tuple[str, int]]) -> Self:
        """Estimate the cost from each element's type name and tuple count."""
        element_seconds = [
            object_count**2 * ELEMENT_PAIR_SECONDS
            + (get_measure_class(type_name) or Measure).estimate_seconds(object_count, tuple_count)
            for type_name, tuple_count in elements
        ]
        return cls(object_count, len(element_seconds), sum(element_seconds) / 2)

    @classmethod
    def from_snapshot(cls, snapshot: Snapshot) -> Self:
        """Estimate the cost of a snapshot's measured elements."""
        elements = (snapshot.cohort.elements[name] for name in snapshot.measures)
        sizes = [(element.schema.type, len(element.tuples)) for element in elements]
        return cls.from_counts(len(snapshot.cohort), sizes)

    def estimate_disk_bytes(self, store: Store) -> int:
        """Return the size of the bands under `store`."""
        if store == "neighbors":
            return self.object_count * STORED_NEIGHBOR_COUNT * NEIGHBOR_DTYPE.itemsize
        plane_count = self._create_layout(store, []).count_planes(self.element_count)
        return plane_count * 4 * self.object_count**2 // 2

    def estimate_core_seconds(self, store: Store) -> float:
        """Return one core's time for the bands. Neighbor lists compute each pair twice."""
        return self.triangle_seconds * {"all": 1, "fused": 1, "neighbors": 2, "none": 0}[store]

    def estimate_scale_seconds(self, spec: FusionSpec) -> float:
        """Return one core's time to fit the scales. Only `scale: max` needs every pair."""
        sampled_fraction = min(1, REFERENCE_OBJECT_COUNT / max(self.object_count, 1))
        return (sampled_fraction if spec.has_soft_scale else 1) ** 2 * self.triangle_seconds

    def choose_store(self, spec: FusionSpec, *, max_disk_bytes: int, max_seconds: float) -> Store:
        """Return `spec.store`, or under `auto` the most complete store within both limits."""
        if spec.store != "auto":
            return spec.store
        for store in ("all", "fused", "neighbors"):
            fits_disk = self.estimate_disk_bytes(store) <= max_disk_bytes
            if fits_disk and self.estimate_core_seconds(store) <= max_seconds:
                return store
        return "none"

    def plan_layout(self, store: Store, computed_fraction: float = 1) -> BandLayout:
        """Return bands of equal work. `computed_fraction` of the pairs cannot be copied."""
        if store == "none":
            return self._create_layout(store, [self.object_count])
        disk_bytes = self.estimate_disk_bytes(store)
        seconds = self.estimate_core_seconds(store) * computed_fraction
        seconds += disk_bytes / WRITE_BYTES_PER_SECOND
        band_count = max(choose_step_count(seconds), math.ceil(disk_bytes / MAX_BAND_BYTES))
        exponent = 1 if store == "neighbors" else 0.5  # a triangle's rows grow longer
        alignment = BLOCK_ROWS if self.object_count > 2 * BLOCK_ROWS * band_count else 1
        edges = {
            round(self.object_count * (index / band_count) ** exponent / alignment) * alignment
            for index in range(band_count)
        }
        return self._create_layout(store, sorted(edges | {self.object_count}))

    def _create_layout(self, store: Store, edges: list[int]) -> BandLayout:
        is_unfused = store in ("all", "fused") and self.element_count <= MAX_UNFUSED_ELEMENTS
        return BandLayout(store=store, edges=edges, unfused=is_unfused)


def choose_step_count(seconds: float) -> int:
    """Return the number of steps into which to split `seconds` of work."""
    target_count = min(math.ceil(seconds / TARGET_STEP_SECONDS), TARGET_STEP_COUNT)
    min_count = 2 if seconds > TARGET_STEP_SECONDS / 5 else 1  # a second core speeds up a short job
    return max(min_count, target_count, math.ceil(seconds / MAX_STEP_SECONDS))
