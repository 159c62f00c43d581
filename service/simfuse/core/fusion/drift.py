"""Detect when the scales that a fusion inherited from its base no longer fit its cohort."""

from collections.abc import Iterator

import numpy as np

from simfuse.core.fusion.fusion import Fusion
from simfuse.core.fusion.incremental import list_unmeasured_elements
from simfuse.core.fusion.result import FusionDrift
from simfuse.core.fusion.scales import UNFITTED_SCALE
from simfuse.core.fusion.storage.artifact import PublishedFusion
from simfuse.core.utils.array_types import Distances
from simfuse.core.utils.parallel import map_in_threads

MAX_SAMPLE_SIZE = 256
MIN_SAMPLE_SIZE = 64  # in a smaller sample, one outlier moves the mean
MAX_RELATIVE_SHIFT = 0.2
MAX_CHANGED_FRACTION = 0.5


def sample_mean_distances(fusion: Fusion) -> dict[str, float]:
    """Return each element's mean scaled distance between two halves of a sample of its objects.

    An element that fewer than `MIN_SAMPLE_SIZE` objects have is left out.
    """
    hash_order = fusion.cohort.indices_by_hash

    def sample_distances(name: str) -> Distances:
        sample = hash_order[fusion.cohort.elements[name].present[hash_order]][:MAX_SAMPLE_SIZE]
        if len(sample) < MIN_SAMPLE_SIZE:
            return np.empty(0, np.float32)
        distances = fusion.get_element_distances(name, sample[::2], sample[1::2])
        return np.extract(~np.isnan(distances), distances)

    samples = zip(fusion.scales, map_in_threads(sample_distances, list(fusion.scales)), strict=True)
    return {name: float(values.mean(dtype=float)) for name, values in samples if len(values)}


def detect_drift(fusion: PublishedFusion) -> FusionDrift:
    """Compare the fusion's cohort with the one on which its scales were fitted."""
    shifts = {
        name: round(mean / fusion.baseline_means[name] - 1, 4)
        for name, mean in sample_mean_distances(fusion).items()
        if fusion.baseline_means.get(name)
    }
    reasons = [
        f"The distances of {name!r} have moved by {shift:+.0%}."
        for name, shift in shifts.items()
        if abs(shift) > MAX_RELATIVE_SHIFT
    ]
    for name in list_unmeasured_elements(fusion.snapshot):
        if name not in fusion.snapshot.left_out["sparse_elements"]:
            change = "has reached `min_coverage`" if name in fusion.spec.elements else "is new"
            reasons.append(f"{name!r} {change}, and takes no part.")
    reasons += _describe_element_changes(fusion)
    changed_count, object_count = fusion.changes.total_count, len(fusion.ids)
    if changed_count > MAX_CHANGED_FRACTION * object_count:
        reasons.append(
            f"{changed_count} objects have come, gone or changed, in a cohort of {object_count}."
        )
    return {"refit": bool(reasons), "reasons": reasons, "changed": changed_count, "shifts": shifts}


def _describe_element_changes(fusion: Fusion) -> Iterator[str]:
    """Yield a reason for each measured element that a new fit would treat differently."""
    for name, measure in fusion.measures.items():
        element, is_fitted = fusion.cohort.elements[name], fusion.scales[name] != UNFITTED_SCALE
        if is_fitted and not element.present.any():
            yield f"{name!r} no longer has values."
        elif element.present.mean() < fusion.spec.min_coverage:
            yield f"{name!r} has fallen below `min_coverage`."
        elif not is_fitted and element.present.sum() > 1:
            yield f"{name!r} had too few values to be given a scale."
        elif fields := measure.find_changed_fields(element):
            yield f"In {name!r}, these are new or of another kind: {', '.join(fields[:20])}."
