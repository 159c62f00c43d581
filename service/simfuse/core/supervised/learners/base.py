"""The interface of every fitted learner."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar, Self

from simfuse.core.similarity_space.record_plane import SuspectSummary
from simfuse.core.supervised.predictions import DecisionRule, PredictionBatch
from simfuse.core.supervised.results import LearnerDescription, RoutingScores
from simfuse.core.supervised.trees.tree import NamedTree
from simfuse.core.utils.array_types import Floats, Indices
from simfuse.core.utils.base_model import Model


class Learner(Model):
    """A fitted mapping from feature rows to predictions, which is stored as JSON.

    A subclass has a literal `kind` field and implements `predict` and `compute_importance`. The
    other methods have defaults. `values` always has shape (row_count, field_count).
    """

    # False if the learner reads only the k-NN probabilities that are appended to the features.
    reads_features: ClassVar[bool] = True
    # Whether a prediction compares each row with every training record.
    reads_training_records: ClassVar[bool] = False
    # Whether the parameters can hold a training value, so that an erasure needs `prune_values`.
    stores_training_values: ClassVar[bool] = False

    @abstractmethod
    def predict(self, values: Floats) -> Floats:
        """Return an array of shape (row_count, output_count): for classes, their probabilities."""

    @abstractmethod
    def compute_importance(self, field_count: int) -> Floats:
        """Return each field's non-negative importance, on an arbitrary scale."""

    def assign_subspaces(self, values: Floats, training_values: Floats) -> Indices | None:
        """Return each row's subspace, or None if the learner does not route by subspace."""
        return None

    def classify(
        self, values: Floats, decision: DecisionRule, subspace_indices: Indices | None = None
    ) -> PredictionBatch:
        """Return each row's probabilities and class, with the learner's explanation columns.

        `subspace_indices` is the result of `assign_subspaces` for `values`.
        """
        return decision.build_batch(self.predict(values))

    def list_trees(self) -> list[NamedTree]:
        """Return the trees whose leaves explain the predictions as rules, if there are any."""
        return []

    def describe_parameters(self) -> LearnerDescription:
        """Return the fitted parameters that a classifier's result reports."""
        return {}

    def describe_suspects(
        self, records: Floats, ids: Sequence[str], field_names: Sequence[str]
    ) -> SuspectSummary:
        """Return the values of the training `records` that the learner treats as suspect."""
        return {}

    def score_routing(self, batch: PredictionBatch, true_labels: Indices) -> RoutingScores:
        """Return the metrics by subspace of a batch from `classify`, if the learner routes."""
        return {}

    def prune_values(self, remaining_values: Floats) -> Self:
        """Return a copy that holds no training value other than those in `remaining_values`."""
        return self
