"""The calibrated, distance-weighted vote of the nearest labeled objects."""

from dataclasses import dataclass
from typing import ClassVar, Literal, Self, override

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from simfuse.core.fusion.top_k import NeighborLists
from simfuse.core.supervised.learners.base import Learner
from simfuse.core.supervised.learners.calibration import Calibration
from simfuse.core.supervised.predictions import normalize_rows
from simfuse.core.supervised.targets import ClassTarget
from simfuse.core.utils.array_types import Distances, Floats, Indices, Mask
from simfuse.core.utils.base_model import Model
from simfuse.core.utils.jit import kernel

K_CANDIDATES = (1, 3, 5, 8, 12, 20, 30, 50, 70, 100, 140, 200)


@dataclass(frozen=True)
class LabeledNeighbors:
    """Neighbor lists with each neighbor's class index, which is -1 past the end of a list."""

    lists: NeighborLists
    labels: NDArray[np.int16]

    @classmethod
    def from_lists(cls, lists: NeighborLists, training_labels: Indices) -> Self:
        """Look up the classes of `lists`, whose entries index `training_labels`."""
        return cls(lists, np.append(training_labels, -1).astype(np.int16)[lists.indices])

    def take(self, rows: Mask) -> Self:
        """Return the lists of `rows`."""
        lists = NeighborLists(self.lists.indices[rows], self.lists.distances[rows])
        return type(self)(lists, self.labels[rows])

    def compute_vote_fractions(self, k: int, prior: Floats) -> Floats:
        """Return each class's fraction of the first `k` votes, plus one vote split by `prior`."""
        counts = np.zeros((len(self.labels), len(prior)))
        _count_votes(self.labels, self.lists.distances, k, counts)
        return normalize_rows(np.asfortranarray(counts) + prior)


@kernel
def _count_votes(labels: NDArray[np.int16], distances: Distances, k: int, counts: Floats) -> None:
    """Write the weighted votes of each row's first `k` neighbors to the zeroed `counts`.

    `labels` and `distances` have shape (row_count, list_length), and `counts` has shape
    (row_count, class_count). A weight falls linearly with the distance, to 0 just past the last
    neighbor. A row's weights sum to its number of voters.
    """
    for row in range(len(labels)):
        voter_count = min(k, labels.shape[1])
        while voter_count and labels[row, voter_count - 1] < 0:
            voter_count -= 1
        max_distance, total_weight = np.float64(distances[row, voter_count - 1]), 0.0
        min_weight = (max_distance - distances[row, 0]) / k + 1e-12
        for rank in range(voter_count):
            weight = max_distance - distances[row, rank] + min_weight
            counts[row, labels[row, rank]] += weight
            total_weight += weight
        for label in range(counts.shape[1] if voter_count else 0):
            counts[row, label] *= voter_count / total_weight


class KnnVote(Model):
    """The mapping from neighbor lists to calibrated class probabilities."""

    k: int
    prior: list[float]
    calibration: Calibration

    @classmethod
    def fit(cls, target: ClassTarget, neighbors: LabeledNeighbors, *, k: int | None) -> Self:
        """Fit the calibration, and choose `k` by the Brier score if it is None.

        No list contains its own row or group, so the choice is leave-one-out validation.
        """
        # A vote of most of the cohort mainly encodes which row was left out.
        median_length = int(np.median((neighbors.labels >= 0).sum(axis=1)))
        max_k = max(1, min(len(target.labels) // 4, median_length))
        prior, one_hot, trials = target.prior, target.one_hot, []
        for candidate in [k] if k else [size for size in K_CANDIDATES if size <= max_k]:
            fractions = neighbors.compute_vote_fractions(candidate, prior)
            calibration = Calibration.fit(fractions, one_hot)
            loss = ((calibration.calibrate(fractions) - one_hot) ** 2).sum()
            trials.append((loss, candidate, calibration))
        _, best_k, calibration = min(trials)
        return cls(k=best_k, prior=prior.tolist(), calibration=calibration)

    def predict(self, neighbors: LabeledNeighbors) -> Floats:
        """Return each row's class probabilities. A row without neighbors gets the prior."""
        fractions = neighbors.compute_vote_fractions(self.k, np.array(self.prior))
        has_neighbors = neighbors.labels[:, :1] >= 0
        return np.where(has_neighbors, self.calibration.calibrate(fractions), self.prior)


class KnnPassthrough(Learner):
    """A learner that returns the k-NN probabilities, which are the last columns of its input."""

    reads_features: ClassVar[bool] = False

    kind: Literal["vote"] = "vote"
    class_count: int = Field(alias="classes")

    @override
    def predict(self, values: Floats) -> Floats:
        return values[:, -self.class_count :]

    @override
    def compute_importance(self, field_count: int) -> Floats:
        return (np.arange(field_count) >= field_count - self.class_count).astype(float)
