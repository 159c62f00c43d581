"""Learn element weights under which objects of one class are each other's neighbors."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
lazy from scipy.optimize import minimize

from simfuse.core.fusion.combine import impute_in_place
from simfuse.core.fusion.fusion import Fusion
from simfuse.core.fusion.result import RankedWeight
from simfuse.core.utils.array_types import Distances, Floats, Indices, Mask
from simfuse.errors import Invalid

MAX_ANCHOR_COUNT = 2048
MAX_DISTANCE_COUNT = 24_000_000
ANCHOR_BATCH_SIZE = 64  # anchors that share one sample of candidates
MAX_ITERATIONS = 40
PRIOR_STRENGTH = 3  # in units of one object's loss
INVERSE_TEMPERATURE = 1.75  # per standard deviation of the distances; a higher one overfits
SHRINKAGE = 0.25
EXCLUDED_DISTANCE = 1e30


@dataclass(frozen=True)
class _TrainingSample:
    """The objects whose class is predicted (anchors), each with a sample of candidate neighbors."""

    distances: Distances  # [element, anchor, candidate]
    candidate_weights: NDArray[np.float32]  # [anchor, candidate]; 0 within the anchor's group
    is_same_class: Mask  # [anchor, candidate]
    anchor_weights: Floats  # they sum to 1


def learn_weights(
    fusion: Fusion,
    labels: Sequence[str | None],
    *,
    rows: Indices | None = None,
    groups: Indices | None = None,
    seed: int = 0,
) -> dict[str, float]:
    """Minimize the class-balanced leave-one-out log loss of a soft nearest-neighbor classifier.

    Only the labels of `rows` are read. `groups` is parallel to `rows`, and objects of one group
    are not each other's neighbors. The returned weights have a mean of 1. A prior and a final
    shrinkage pull them towards the spec's weights, so that a rare element gains no weight by
    chance and no element loses all of it.
    """
    rows = fusion.all_indices if rows is None else rows
    is_labeled = np.array([labels[row] is not None for row in rows], dtype=bool)
    rows, groups = rows[is_labeled], (rows if groups is None else groups)[is_labeled]
    classes = np.unique([str(labels[row]) for row in rows], return_inverse=True)[1]
    initial_weights = np.array(list(fusion.snapshot.spec_weights.values()), dtype=float)
    weights = initial_weights = initial_weights / initial_weights.mean()
    if len(initial_weights) > 1 and classes.any():
        sample = _draw_sample(fusion, rows, classes, groups, np.random.default_rng(seed))
        learned = _optimize_weights(sample, initial_weights)
        if learned.any():
            weights = SHRINKAGE * initial_weights + (1 - SHRINKAGE) * learned / learned.mean()
    return {
        name: float(f"{weight:.4g}") for name, weight in zip(fusion.scales, weights, strict=True)
    }


def rank_weights(weights: dict[str, float]) -> list[RankedWeight]:
    """Return the elements in order of descending weight."""
    total, names = sum(weights.values()), sorted(weights, key=lambda name: -weights[name])
    return [
        {"element": name, "weight": weights[name], "share": round(weights[name] / total, 4)}
        for name in names
    ]


def validate_class_count(name: str, labels: Sequence[str | None]) -> None:
    """Raise `Invalid` unless the `labels` of the element `name` have at least two classes."""
    if (class_count := len(set(labels) - {None})) < 2:
        raise Invalid(
            f"There is nothing to learn from {name!r}: it takes two classes or more, "
            f"and these objects have {class_count}."
        )


def _draw_sample(
    fusion: Fusion, rows: Indices, classes: Indices, groups: Indices, random: np.random.Generator
) -> _TrainingSample:
    def draw_balanced(count: int) -> tuple[Indices, Floats]:
        """Draw evenly from the classes, with weights that sum to 1 in each class."""
        order = random.permutation(len(rows))
        order = order[np.argsort(classes[order], kind="stable")]
        rank_in_class = np.arange(len(rows)) - np.searchsorted(classes[order], classes[order])
        indices = np.sort(order[np.argsort(rank_in_class + random.random(len(rows)))[:count]])
        return indices, 1 / np.bincount(classes[indices])[classes[indices]]

    anchors, anchor_weights = draw_balanced(MAX_ANCHOR_COUNT)
    permutation = random.permutation(len(anchors))
    anchors, anchor_weights = anchors[permutation], anchor_weights[permutation]
    element_count, source = len(fusion.scales), fusion.blocks
    max_candidate_count = max(16, MAX_DISTANCE_COUNT // (len(anchors) * element_count))
    candidate_count = min(len(rows), 512, max_candidate_count)
    distances = np.empty((element_count, len(anchors), candidate_count), np.float32)
    candidate_weights = np.empty_like(distances[0])
    is_same_class = np.empty(distances.shape[1:], dtype=bool)
    for start in range(0, len(anchors), ANCHOR_BATCH_SIZE):
        batch = slice(start, start + ANCHOR_BATCH_SIZE)
        candidates, weights = draw_balanced(candidate_count)
        anchor_rows, columns = rows[anchors[batch]], rows[candidates]
        for row_slice, column_slice, scaled in source.iterate_scaled_blocks(anchor_rows, columns):
            imputation = source.build_imputation(anchor_rows[row_slice], columns[column_slice])
            impute_in_place(scaled.reshape(element_count, -1), imputation)
            distances[:, batch][:, row_slice, column_slice] = np.minimum(scaled, 10)
        candidate_weights[batch] = weights * (groups[anchors[batch], None] != groups[candidates])
        is_same_class[batch] = classes[anchors[batch], None] == classes[candidates]
    anchor_weights = anchor_weights / anchor_weights.sum()
    return _TrainingSample(distances, candidate_weights, is_same_class, anchor_weights)


def _optimize_weights(sample: _TrainingSample, initial_weights: Floats) -> Floats:
    prior = PRIOR_STRENGTH * sample.anchor_weights @ sample.anchor_weights
    fused = np.tensordot(initial_weights.astype(np.float32), sample.distances, 1)
    scale = INVERSE_TEMPERATURE / max(float(fused.std(axis=1).mean()), 1e-3)

    def compute_objective(weights: Floats) -> tuple[float, Floats]:
        """Add a Cauchy prior, which suppresses weak evidence but not a strong signal."""
        loss, gradient = _compute_loss(scale * weights, sample)
        offsets = weights - initial_weights
        penalty = float(prior * np.log1p(offsets**2).sum())
        return loss + penalty, scale * gradient + 2 * prior * offsets / (1 + offsets**2)

    optimum: Floats = minimize(
        compute_objective,
        initial_weights,
        jac=True,
        method="L-BFGS-B",
        bounds=[(0, None)] * len(initial_weights),
        options={"maxiter": MAX_ITERATIONS, "ftol": 1e-5},
    ).x
    return optimum


def _compute_loss(weights: Floats, sample: _TrainingSample) -> tuple[float, Floats]:
    """Return the log loss and its gradient. A candidate's probability falls as exp(-distance)."""
    distances, priors = sample.distances.reshape(len(weights), -1), sample.candidate_weights
    fused = (weights.astype(np.float32) @ distances).reshape(priors.shape)
    fused = np.where(priors > 0, fused, EXCLUDED_DISTANCE)
    probabilities = priors * np.exp((fused.min(axis=1, keepdims=True) - fused).clip(min=-50))
    # The sum is 0 if all of an anchor's candidates are in its group.
    probabilities /= probabilities.sum(axis=1, keepdims=True).clip(1 / EXCLUDED_DISTANCE)
    likelihoods = (probabilities * sample.is_same_class).sum(axis=1)
    smoothed = likelihoods + 1e-3  # so that one mislabeled object cannot dominate the loss
    factors = (sample.anchor_weights / smoothed).astype(np.float32)
    gradients = probabilities * (sample.is_same_class - likelihoods[:, None]) * factors[:, None]
    loss = float(-sample.anchor_weights @ np.log(smoothed))
    return loss, (distances @ gradients.ravel()).astype(float)
