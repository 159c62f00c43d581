"""Detect a label that is predicted by the time span or the number of observations alone.

Data that continue until the outcome leak it: a long stay has many results, and a death ends the
visits. A model then scores well on stored objects, but not on those with an unknown outcome.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl
lazy from scipy.special import chdtrc

from simfuse.core.data.element import Element
from simfuse.core.preprocessing.time_window import Window
from simfuse.core.supervised.spec import ClassifierSpec
from simfuse.core.utils.array_types import Floats, Indices
from simfuse.core.utils.base_model import Model
from simfuse.errors import OutcomeLeak

Feature = Literal["span", "count"]

# A false positive only requires `retrospective`, while a false negative gives a wrong model. So the
# test must have power on a small cohort: 15 deaths among the MIMIC-IV demo's 100 patients give
# p = 0.01.
MAX_P_VALUE_OPEN_ENDED = 0.05
MAX_P_VALUE_COMMON_END = 0.002
MAX_P_VALUE_WARNING = 0.1
# Where each object's data end at a time of its own. Death in pbcseq gives 0.64.
MIN_AUROC_OPEN_ENDED = 0.6
# Where the data share an end, sicker patients still have more of them. MIMIC-IV stays of over
# 7 days give 0.77 in the first 48 hours, and 0.91 in the first 5 days.
MIN_AUROC_COMMON_END = 0.85

_FEATURE_DESCRIPTIONS = {"span": "time span", "count": "number"}


class FollowUpEvidence(Model):
    """How well one feature ranks the classes. With over two, `auroc` is the mean by class size.

    Evidence that `is_conclusive` rejects the request. Any other evidence gives a warning.
    """

    feature: Feature
    auroc: float
    p_value: float
    is_conclusive: bool


@dataclass(frozen=True)
class _Extent:
    """By object: the number of timed observations, and the first and last time."""

    counts: Floats
    first_times: Floats
    last_times: Floats

    @property
    def spans(self) -> Floats:
        """The time from each object's first to its last observation, or 0 if it has none."""
        return np.nan_to_num(self.last_times - self.first_times)


def find_follow_up_evidence(
    elements: Collection[Element],
    window: Window | None,
    *,
    rows: Indices,
    labels: Indices,
    groups: Indices,
) -> list[FollowUpEvidence]:
    """Return the features that alone predict `labels` too well, the strongest first.

    `elements` hold the tuples that the model reads, after `window`. `labels` and `groups` belong
    to the objects at `rows`.
    """
    window = window or Window()
    end = window.resolve_bound(window.to, np.inf)
    if window.index is not None and end <= 0:  # all data precede the index date
        return []
    by_clock: dict[str, list[Element]] = {}
    for element in elements:
        if element.schema.clock is not None and len(element.tuples):
            by_clock.setdefault(element.schema.clock, []).append(element)
    evidence = []
    for timed_elements in by_clock.values():
        extent = _measure_extent(timed_elements, rows)
        if not extent.counts.any():
            continue
        features: dict[Feature, Floats] = {"span": extent.spans, "count": extent.counts}
        has_samples = len(elements) == 1 and _has_sample_indices(extent)
        has_common_end = has_samples or _has_common_span(extent)
        if np.isfinite(end) and _reaches_window_end(extent, window):
            has_common_end = True
            del features["count"]  # known at the window's end, like any other input
        for feature, values in features.items():
            auroc, p_value = _test_ranks(values, labels, len(np.unique(groups)))
            if auroc < MIN_AUROC_OPEN_ENDED or p_value > MAX_P_VALUE_WARNING:
                continue
            if has_common_end:
                is_conclusive = auroc >= MIN_AUROC_COMMON_END and p_value <= MAX_P_VALUE_COMMON_END
            else:
                is_conclusive = p_value <= MAX_P_VALUE_OPEN_ENDED
            if is_conclusive or not has_common_end or (feature == "span" and not has_samples):
                rounded = {"auroc": round(auroc, 3), "p_value": float(f"{p_value:.2g}")}
                evidence.append(
                    FollowUpEvidence(feature=feature, is_conclusive=is_conclusive, **rounded)
                )
    return sorted(evidence, key=lambda item: -item.auroc)


def validate_follow_up(spec: ClassifierSpec, evidence: list[FollowUpEvidence]) -> None:
    """Raise `OutcomeLeak` on conclusive `evidence`, unless `spec.retrospective` is set."""
    evidence = [item for item in evidence if item.is_conclusive]
    if evidence and not spec.retrospective:
        raise OutcomeLeak(
            f"{_describe_evidence(spec.label, evidence)} To predict the outcome in advance, train "
            "on a fusion whose `time` window ends before it. To classify finished records, send "
            '`"retrospective": true`.',
            evidence=[item.model_dump(exclude={"is_conclusive"}) for item in evidence],
        )


def format_follow_up_warning(label: str, evidence: list[FollowUpEvidence]) -> str:
    """Return the warning of a classifier that was trained despite `evidence`."""
    description = _describe_evidence(label, evidence)
    if any(item.is_conclusive for item in evidence):
        return f"{description} The scores hold only for finished records."
    return f"{description} If so, the scores are too high: use a `time` window that ends earlier."


def _describe_evidence(label: str, evidence: list[FollowUpEvidence]) -> str:
    """Return two sentences that state the evidence and its likely cause."""
    features = " or ".join(
        f"the {_FEATURE_DESCRIPTIONS[item.feature]} (AUROC {item.auroc:.2f})" for item in evidence
    )
    cause = (
        "The data likely run up to or past the outcome."
        if any(item.is_conclusive for item in evidence)
        else "Some outcomes may precede the end of the data."
    )
    return f"{label!r} is predicted by {features} of an object's observations alone. {cause}"


def _measure_extent(elements: list[Element], rows: Indices) -> _Extent:
    object_count = elements[0].size
    counts, (first_times, last_times) = np.zeros(object_count), np.full((2, object_count), np.nan)
    for element in elements:
        times = element.tuples["time"].to_numpy()
        is_timed = np.isfinite(times)
        owners, times = element.owners[is_timed], times[is_timed]
        counts += np.bincount(owners, minlength=object_count)
        np.fmin.at(first_times, owners, times)
        np.fmax.at(last_times, owners, times)
    return _Extent(counts[rows], first_times[rows], last_times[rows])


def _reaches_window_end(extent: _Extent, window: Window) -> bool:
    """Return whether a quarter of the objects have data in the window's last quarter."""
    start = 0.0 if window.index is not None else float(np.nanmedian(extent.first_times))
    start, end = (
        max(start, window.resolve_bound(window.start, -np.inf)),
        window.resolve_bound(window.to, 0),
    )
    return bool(np.nanquantile(extent.last_times, 0.75) >= start + 0.75 * (end - start))


def _has_common_span(extent: _Extent) -> bool:
    """Return whether half the spans are near the longest, as if truncated before upload."""
    spans = extent.spans[extent.counts > 0]
    return bool(np.median(spans) >= 0.9 * spans.max() > 0)


def _has_sample_indices(extent: _Extent) -> bool:
    """Return whether the times are sample indices of a signal, whose length is a valid input."""
    channel_counts = (extent.counts / (extent.spans + 1))[extent.counts > 0]
    return bool(np.ptp(channel_counts) == 0)


def _test_ranks(values: Floats, labels: Indices, group_count: int) -> tuple[float, float]:
    """Return the AUROC in either direction, and the p-value of the Kruskal-Wallis test.

    The test counts each group as one observation, as its members are not independent.
    """
    object_count, class_sizes = len(labels), np.bincount(labels)
    ranks = pl.Series(values).rank().to_numpy() - (object_count + 1) / 2
    if not ranks.any():
        return 0.5, 1.0
    rank_sums = np.bincount(labels, ranks)
    aurocs = 0.5 + np.abs(rank_sums) / (class_sizes * (object_count - class_sizes))
    statistic = (group_count - 1) * (rank_sums**2 / class_sizes).sum() / (ranks @ ranks)
    p_value = chdtrc(len(class_sizes) - 1, statistic)
    return float(np.average(aurocs, weights=class_sizes)), float(p_value)
