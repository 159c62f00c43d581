"""Each element's scale and mean distance, measured on its reference pairs."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping

import numpy as np

from simfuse.core.elements.measure import Measure
from simfuse.core.elements.structured.selection import select_measured
from simfuse.core.fusion.blocks import BLOCK_ROWS, compute_raw_distances, iterate_tiles
from simfuse.core.fusion.combine import scale_in_place
from simfuse.core.fusion.snapshot import Snapshot
from simfuse.core.utils.array_types import Distances, Indices
from simfuse.core.utils.base_model import Model

REFERENCE_OBJECT_COUNT = 512
SCALE_PERCENTILE = 99

# Of some reference pairs of one element: their scale, their count and their sum after scaling.
ScaleStatistics = tuple[float, int, float]


class Scale(Model):
    """The raw distance that normalizes an element, and its mean distance after scaling."""

    scale: float
    mean: float


UNFITTED_SCALE = Scale(scale=0, mean=1)  # of an element with no reference pair


def compute_scale_statistics(
    snapshot: Snapshot,
    part: int = 0,
    part_count: int = 1,
    raise_if_cancelled: Callable[[], None] = lambda: None,
) -> dict[str, list[ScaleStatistics]]:
    """Return the statistics of one part of the reference pairs, by element.

    The result of `merge_scale_statistics` does not depend on `part_count`.
    """
    statistics: dict[str, list[ScaleStatistics]] = {}
    for index, (name, measure) in enumerate(snapshot.measures.items()):
        if snapshot.spec.has_soft_scale:
            if index % part_count == part:
                objects = select_reference_objects(snapshot, name, REFERENCE_OBJECT_COUNT)
                blocks = list(_iterate_distances(measure, snapshot.packed[index], objects, 0, 1))
                statistics[name] = [_summarize_percentile(np.concatenate(blocks))] if blocks else []
            continue
        statistics[name] = []
        is_clean = measure.get_clean_mask(select_measured(measure, snapshot.cohort.elements[name]))
        for distances in _iterate_distances(
            measure, snapshot.packed[index], np.flatnonzero(is_clean), part, part_count
        ):
            raise_if_cancelled()
            maximum = float(distances.max())
            scaled_sum = distances.sum(dtype=float) / (maximum or 1)
            statistics[name].append((maximum, len(distances), scaled_sum))
    return statistics


def select_reference_objects(snapshot: Snapshot, name: str, max_count: int) -> Indices:
    """Return the objects of smallest hash among those that have the element and no suspect."""
    hash_order, measure = snapshot.cohort.indices_by_hash, snapshot.measures[name]
    is_clean = measure.get_clean_mask(select_measured(measure, snapshot.cohort.elements[name]))
    return hash_order[is_clean[hash_order]][:max_count]


def merge_scale_statistics(
    snapshot: Snapshot, parts: Iterable[Mapping[str, list[ScaleStatistics]]]
) -> dict[str, Scale]:
    """Combine the results of `compute_scale_statistics` into one scale per element."""
    statistics: dict[str, list[ScaleStatistics]] = {name: [] for name in snapshot.measures}
    for part in parts:
        for name in part:
            statistics[name] += part[name]
    return {name: _merge_blocks(blocks) for name, blocks in statistics.items()}


def _merge_blocks(blocks: list[ScaleStatistics]) -> Scale:
    if not blocks:
        return UNFITTED_SCALE
    scale = max(block_scale for block_scale, _, _ in blocks)
    total = math.fsum(
        scaled_sum * block_scale / (scale or 1) for block_scale, _, scaled_sum in blocks
    )
    return Scale(scale=scale, mean=total / sum(count for _, count, _ in blocks))


def _summarize_percentile(distances: Distances) -> ScaleStatistics:
    """Return the statistics under `scale: percentile`. `distances` are scaled in place."""
    scale = np.float32(np.percentile(np.sort(distances), SCALE_PERCENTILE) or distances.max())
    scale_in_place(distances.reshape(1, -1), np.array([scale]), True)
    return float(scale), len(distances), float(distances.sum(dtype=float))


def _iterate_distances[Packed](
    measure: Measure[Packed], packed: Packed, objects: Indices, part: int, part_count: int
) -> Iterator[Distances]:
    """Yield the non-null raw distances of each pair of different `objects`, block by block."""
    for top in range(part * BLOCK_ROWS, len(objects), part_count * BLOCK_ROWS):
        rows = objects[top : top + BLOCK_ROWS]
        for _, column_slice in iterate_tiles(len(rows), top + len(rows), depth=1):
            block = compute_raw_distances(measure, packed, rows, packed, objects[column_slice])
            is_below = np.tri(len(rows), block.shape[1], top - column_slice.start - 1, dtype=bool)
            if len(distances := block[is_below & ~np.isnan(block)]):
                yield distances
