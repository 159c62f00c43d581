"""Cluster profiles: the features that distinguish each cluster from the other objects."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal, TypedDict

import numpy as np
from pydantic import Field

from simfuse.core.elements.structured.selection import select_measured
from simfuse.core.fusion.fusion import Fusion
from simfuse.core.fusion.sampling import sample_objects
from simfuse.core.utils.array_types import Floats, Indices, Mask
from simfuse.core.utils.jit import kernel
from simfuse.memory_budget import reserve_memory

_MAX_TRAITS = 8
_SAMPLE_SIZE = 20_000


class TypicalValues(TypedDict):
    """A feature's median, or its mean if it is binary, inside and outside a cluster."""

    statistic: Literal["share", "median"]
    inside: float
    outside: float


class ClusterTrait(TypicalValues):
    """A feature that distinguishes a cluster."""

    element: str
    feature: str
    effect: Annotated[float, Field(description="Cliff's delta, from -1 to 1")]


def compute_profiles(fusion: Fusion, labels: Indices, k: int) -> list[list[ClusterTrait]]:
    """Return each of the `k` clusters' traits, the most significant first.

    The effect is Cliff's delta: the probability that a member's value exceeds a non-member's, minus
    the reverse. It is based on ranks, so a mistyped value cannot produce a trait.
    """
    sample = sample_objects(fusion.cohort, np.flatnonzero(labels >= 0), _SAMPLE_SIZE)
    sampled = slice(None) if len(sample) == len(labels) else sample  # a slice copies nothing
    labels = labels[sampled]
    features = [
        (element, name, values[sampled]) for element, name, values in _iterate_features(fusion)
    ]
    effects, lower_bounds = _compute_effects([values for *_, values in features], labels, k)
    profiles = []
    for cluster in range(k):
        traits: list[ClusterTrait] = []
        for index in np.argsort(-lower_bounds[cluster], kind="stable"):
            if len(traits) == _MAX_TRAITS or not lower_bounds[cluster, index] > 0:
                break
            element, name, values = features[index]
            # A series' mean, median and maximum would be redundant traits.
            is_redundant = fusion.measures[element].has_redundant_summaries
            if not (is_redundant and any(trait["element"] == element for trait in traits)):
                has_value = ~np.isnan(values)
                typical = _compute_typical_values(values[has_value], labels[has_value] == cluster)
                effect = float(effects[cluster, index])
                traits.append({"element": element, "feature": name, "effect": effect, **typical})
        profiles.append(traits)
    return profiles


def _iterate_features(fusion: Fusion) -> Iterator[tuple[str, str, Floats]]:
    counts = [
        measure.count_summaries(fusion.cohort.elements[name])
        for name, measure in fusion.measures.items()
    ]
    # All features of the sample are kept, and one element's features of all objects at a time.
    cell_count = min(len(fusion.ids), _SAMPLE_SIZE) * sum(counts) + len(fusion.ids) * max(counts)
    reserve_memory(8 * cell_count, "the clusters' profile")
    for name, measure in fusion.measures.items():
        element = select_measured(measure, fusion.cohort.elements[name])
        yield name, "present", element.present.astype(np.float64)
        for feature, values in measure.compute_summaries(element).items():
            yield name, feature, values


def _compute_effects(features: list[Floats], labels: Indices, k: int) -> tuple[Floats, Floats]:
    """Return the effects, and their magnitudes minus two standard errors; both (k, features)."""
    totals, square_sums = np.zeros((len(features), k, 2)), np.empty(len(features))
    tag_mask = (1 << k.bit_length()) - 1
    for index, values in enumerate(features):
        tagged = _tag_values(np.ascontiguousarray(values), labels, tag_mask)
        tagged.sort()
        square_sums[index] = _add_ranks(tagged.view(np.int64), tag_mask, totals[index])
    member_counts, rank_sums = totals.T
    size = member_counts.sum(axis=0)
    pair_counts = np.where(
        member_counts * (size - member_counts) > 0, member_counts * (size - member_counts), np.nan
    )
    effects = 2 * rank_sums / pair_counts
    standard_errors = np.sqrt(4 * square_sums / (size * (size - 1)).clip(1) / pair_counts)
    return effects, np.abs(effects) - 2 * standard_errors


@kernel
def _tag_values(values: Floats, labels: Indices, tag_mask: int) -> Floats:
    """Return the finite `values`, each with its cluster stored in the low bits of `tag_mask`.

    `values` and `labels` have shape (object_count,). Sorting the result keeps values and clusters
    together, several times faster than `argsort`.
    """
    tagged, size = np.empty(len(values), np.int64), 0
    for index in range(len(values)):
        tagged[size] = (
            np.float64(values[index] + 0.0).view(np.int64) & ~tag_mask | labels[index]
        )  # no -0
        size += np.isfinite(values[index])
    return tagged[:size].view(np.float64)


@kernel
def _add_ranks(tagged: Indices, tag_mask: int, totals: Floats) -> float:
    """Add each cluster's count and sum of centered ranks to `totals`, of shape (k, 2).

    `tagged` is sorted, and ties get their mean rank. Returns the sum of all squared ranks.
    """
    start, size, square_sum = 0, len(tagged), 0.0
    for stop in range(1, size + 1):
        if stop == size or tagged[stop] | tag_mask != tagged[start] | tag_mask:
            rank = (start + stop - size) / 2
            square_sum += (stop - start) * rank * rank
            for tagged_value in tagged[start:stop]:
                totals[tagged_value & tag_mask, 0] += 1
                totals[tagged_value & tag_mask, 1] += rank
            start = stop
    return square_sum


def _compute_typical_values(values: Floats, inside: Mask) -> TypicalValues:
    is_binary = ((values == 0) | (values == 1)).all()
    compute_statistic = np.mean if is_binary else _compute_median
    return {
        "statistic": "share" if is_binary else "median",
        "inside": float(compute_statistic(values[inside])),
        "outside": float(compute_statistic(values[~inside])),
    }


def _compute_median(values: Floats) -> Any:
    """Return the median by sorting, which is faster than `np.median` at these sizes."""
    ordered = np.sort(values)
    return ordered[(len(values) - 1) // 2] / 2 + ordered[len(values) // 2] / 2
