"""A fitted learner of any method, with its decision rule and, on a fusion, its k-NN vote."""

from typing import Annotated

import numpy as np
from pydantic import Field

from simfuse.core.fusion.top_k import NeighborLists
from simfuse.core.supervised.evaluation.metrics import compute_scores
from simfuse.core.supervised.learners.ensemble import Blend
from simfuse.core.supervised.learners.knn import KnnPassthrough, KnnVote, LabeledNeighbors
from simfuse.core.supervised.learners.subspace_trees import SubspaceTrees
from simfuse.core.supervised.learners.tree_ensemble import TreeEnsemble
from simfuse.core.supervised.predictions import MAX_LISTED_NEIGHBORS, DecisionRule, PredictionBatch
from simfuse.core.supervised.results import ModelScores
from simfuse.core.utils.array_types import Floats, Indices
from simfuse.core.utils.base_model import Model

StoredLearner = Annotated[
    TreeEnsemble | SubspaceTrees | Blend | KnnPassthrough, Field(discriminator="kind")
]


class FittedModel(Model):
    """The model of one fold, or the final one. `vote` and `weights` are None on a table."""

    learner: StoredLearner
    decision: DecisionRule
    vote: KnnVote | None = None
    weights: dict[str, float] | None = None  # of the fusion's elements

    def classify_records(
        self, records: Floats, subspace_indices: Indices | None
    ) -> PredictionBatch:
        """Classify a table's rows. `subspace_indices` is from `Learner.assign_subspaces`."""
        return self.learner.classify(records, self.decision, subspace_indices)

    def classify_with_neighbors(
        self, summaries: Floats, neighbors: LabeledNeighbors
    ) -> PredictionBatch:
        """Classify objects from their summary features and their neighbors in the fusion."""
        assert self.vote is not None
        values = np.column_stack([summaries, self.vote.predict(neighbors)])
        # The lists are padded to one length, because each fold has its own `k`.
        listed, lists = (
            NeighborLists.create_empty(len(values), MAX_LISTED_NEIGHBORS),
            neighbors.lists,
        )
        length = min(self.vote.k, MAX_LISTED_NEIGHBORS, lists.indices.shape[1])
        listed.indices[:, :length] = lists.indices[:, :length]
        listed.distances[:, :length] = lists.distances[:, :length]
        return self.learner.classify(values, self.decision).model_copy(
            update={"neighbors": listed.indices, "distances": listed.distances}
        )

    def score_predictions(
        self, batch: PredictionBatch, true_labels: Indices, classes: list[str]
    ) -> ModelScores:
        """Return the metrics of `batch`. `classes` may end with classes unseen in training."""
        unseen_count = len(classes) - batch.probabilities.shape[1]
        scores = compute_scores(
            true_labels,
            np.pad(batch.probabilities, ((0, 0), (0, unseen_count))),
            batch.labels,
            classes=classes,
            positive=self.decision.positive,
        )
        return {**scores, **self.learner.score_routing(batch, true_labels)}
