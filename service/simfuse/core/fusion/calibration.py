"""Complete a fusion from its scales: fit its object means, weights and thresholds."""

from dataclasses import replace

import numpy as np

from simfuse.core.fusion.blocks import iterate_lower_triangle
from simfuse.core.fusion.fusion import Fusion
from simfuse.core.fusion.object_means import ObjectMeans
from simfuse.core.fusion.scales import REFERENCE_OBJECT_COUNT, Scale
from simfuse.core.fusion.snapshot import Snapshot
from simfuse.core.fusion.thresholds import Thresholds
from simfuse.core.fusion.weight_learning import learn_weights, validate_class_count
from simfuse.core.utils.array_types import Distances, Indices
from simfuse.core.utils.parallel import map_in_threads

THRESHOLD_PERCENTILE = 95
MAX_RAISED_UFM = 0.6  # a pair that lacks more is uncertain, however sparse the cohort


def calibrate_fusion(snapshot: Snapshot, scales: dict[str, Scale]) -> Fusion:
    """Return the fusion of `snapshot`. Raises `Invalid` if `learn_weights` has only one class."""
    has_means = snapshot.spec.missing_fill == "object_mean"
    object_means = ObjectMeans.fit(snapshot, scales) if has_means else None
    fusion = Fusion(snapshot, scales, snapshot.spec_weights, object_means)
    if (label := snapshot.spec.learn_weights) is not None:
        labels = snapshot.cohort.get_labels(label)
        validate_class_count(label, labels)
        fusion = replace(fusion, weights=learn_weights(fusion, labels))
    if snapshot.spec.thresholds == "raised":
        fusion = replace(fusion, thresholds=_fit_thresholds(fusion))
    return fusion


def _fit_thresholds(fusion: Fusion) -> Thresholds:
    """Raise the paper's thresholds, which would flag nearly every pair of a sparse cohort."""
    thresholds = {}
    for (name, minimum), values in zip(Thresholds(), _sample_uncertainties(fusion), strict=True):
        non_null = values[~np.isnan(values)]
        percentile = np.percentile(non_null, THRESHOLD_PERCENTILE) if len(non_null) else 0
        thresholds[name] = max(minimum, float(str(np.float32(percentile))))
    thresholds["max_ufm"] = min(thresholds["max_ufm"], MAX_RAISED_UFM)
    return Thresholds(**thresholds)


def _sample_uncertainties(fusion: Fusion) -> Distances:
    """Return `ufm` and `dfm`, of shape (2, pair_count), among the objects of smallest hash."""
    sample = fusion.cohort.indices_by_hash[:REFERENCE_OBJECT_COUNT]

    def compute_batch(batch: tuple[Indices, Indices]) -> list[Distances]:
        (rows, columns), parts = batch, []
        blocks = fusion.blocks.iterate_blocks(sample[rows], sample[columns])
        for row_slice, column_slice, block in blocks:
            is_below = columns[column_slice] < rows[row_slice, None]
            parts.append(np.stack([block.ufm[is_below], block.dfm[is_below]]))
        return parts

    batches = list(iterate_lower_triangle(0, len(sample)))
    return np.hstack([*parts for parts in map_in_threads(compute_batch, batches)])
