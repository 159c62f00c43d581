"""Estimate a fusion's resource needs from the stored counts, before its job starts."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from simfuse.core.elements import get_codec
from simfuse.core.fusion.spec import FusionSpec, Store
from simfuse.core.fusion.storage.cost_model import MAX_BAND_BYTES, FusionCost
from simfuse.errors import SimfuseError
from simfuse.services.datasets.cohort_reader import BYTES_PER_ID
from simfuse.services.datasets.memory_estimate import DataSize, estimate_element_bytes
from simfuse.settings import Settings
from simfuse.store.data.datasets import Dataset
from simfuse.store.data.elements import StoredElement

# Sizes in a snapshot's files, without the text.
TUPLE_BYTES = 32
OBJECT_BYTES = 64

_LIMITS = {
    "disk_bytes": ("max_fusion_disk_bytes", "bytes of disk; choose a smaller `store`"),
    "memory_bytes": ("max_fusion_memory_bytes", "bytes of memory; take fewer elements or objects"),
    "core_seconds": ("max_fusion_seconds", "seconds on one core; take fewer elements or objects"),
}


@dataclass(frozen=True)
class FusionEstimate:
    """A fusion's resource needs. The field names are those of a dry run's response."""

    objects: int
    store: Store
    disk_bytes: int
    memory_bytes: int
    core_seconds: float

    @classmethod
    def from_counts(
        cls,
        settings: Settings,
        dataset: Dataset,
        stored_elements: Mapping[str, StoredElement],
        spec: FusionSpec,
    ) -> Self:
        """Return an upper estimate: a time window or a reused fusion only reduces the work."""
        object_count = dataset.objects if spec.objects is None else len(spec.objects)
        selected_fraction = object_count / max(dataset.objects, 1)
        weighted_elements = set(spec.weighted_elements)
        sizes = [
            (element.schema, DataSize(element.tuples, element.text_bytes).scale(selected_fraction))
            for name, element in stored_elements.items()
            if name in weighted_elements
        ]
        cost = FusionCost.from_counts(
            object_count, [(schema.type, size.tuple_count) for schema, size in sizes]
        )
        store = choose_store(settings, cost, spec)
        snapshot_bytes = object_count * OBJECT_BYTES
        memory_bytes = object_count * BYTES_PER_ID
        for schema, size in sizes:
            snapshot_bytes += size.tuple_count * TUPLE_BYTES + size.text_bytes
            memory_bytes += estimate_element_bytes(schema, object_count, size)
            memory_bytes += size.text_bytes * get_codec(schema.type).index_bytes_per_text_byte
        band_bytes = min(cost.estimate_disk_bytes(store), settings.threads * MAX_BAND_BYTES)
        seconds = cost.estimate_core_seconds(store) + cost.estimate_scale_seconds(spec)
        return cls(
            objects=object_count,
            store=store,
            disk_bytes=snapshot_bytes + cost.estimate_disk_bytes(store),
            memory_bytes=memory_bytes + band_bytes,
            core_seconds=round(seconds, 3),
        )

    def find_limit_error(self, settings: Settings) -> SimfuseError | None:
        """Return the error for the first limit that the estimate exceeds, or None."""
        for name, (limit, description) in _LIMITS.items():
            if (amount := getattr(self, name)) > getattr(settings, limit):
                return settings.create_error(
                    limit, f"This fusion needs about {amount:,.0f} {description}"
                )
        # With a broker the job runs in another process, which checks its own budget.
        if settings.broker_url is None and self.memory_bytes > settings.max_working_memory_bytes:
            cause = f"This fusion needs about {self.memory_bytes:,} {_LIMITS['memory_bytes'][1]}"
            return settings.create_error("max_working_memory_bytes", cause)
        return None


def choose_store(settings: Settings, cost: FusionCost, spec: FusionSpec) -> Store:
    """Return what to store. `auto` leaves half of each limit to the snapshot and the scales."""
    return cost.choose_store(
        spec,
        max_disk_bytes=min(settings.auto_store_bytes, settings.max_fusion_disk_bytes // 2),
        max_seconds=min(settings.auto_store_seconds, settings.max_fusion_seconds / 2),
    )
