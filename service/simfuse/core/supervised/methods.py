"""The learner that each value of a spec's `method` trains."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from simfuse.core.similarity_space.plane import WantedBoundaries
from simfuse.core.supervised.cross_validation import TrainingPlan
from simfuse.core.supervised.features import TableFeatures
from simfuse.core.supervised.fitted_model import StoredLearner
from simfuse.core.supervised.learners.ensemble import Blend, BlendMember
from simfuse.core.supervised.learners.forest import fit_forest
from simfuse.core.supervised.learners.gradient_boosting import fit_boosted
from simfuse.core.supervised.learners.knn import KnnPassthrough
from simfuse.core.supervised.learners.linear import fit_linear
from simfuse.core.supervised.learners.subspace_trees import fit_subspace_trees
from simfuse.core.supervised.learners.tree_ensemble import TreeEnsemble, fit_trees
from simfuse.core.supervised.spec import Method
from simfuse.core.supervised.training_data import TrainingData, restrict_order
from simfuse.core.utils.array_types import Floats, Indices, Mask


@dataclass(frozen=True)
class TrainedLearner:
    """A learner, with its training rows' out-of-fold probabilities and subspaces.

    `probabilities` may be None if the spec has no `sensitivity`.
    """

    learner: StoredLearner
    probabilities: Floats | None
    subspace_indices: Indices | None = None


@dataclass(frozen=True)
class LearnerTrainer:
    """The training of one learner on `data`, which has the plan's rows in `training_mask`."""

    plan: TrainingPlan
    data: TrainingData
    training_mask: Mask
    raise_if_cancelled: Callable[[], None]

    def train(self) -> TrainedLearner:
        """Train the learner of the spec's `method`."""
        trainers: dict[Method, Callable[[], TrainedLearner]] = {
            "tree": self._train_tree,
            "2dss": self._train_subspace_trees,
            "knn": self._train_knn,
            "boosted": self._train_boosted,
            "auto": self._train_auto,
        }
        return trainers[self.plan.spec.method]()

    def _train_tree(self) -> TrainedLearner:
        learner = self._fit_trees(self.data)
        if self.plan.spec.sensitivity is None:
            return TrainedLearner(learner, None)
        return TrainedLearner(learner, self._predict_trees_out_of_fold())

    def _train_subspace_trees(self) -> TrainedLearner:
        spec, features = self.plan.spec, self.plan.features
        assert isinstance(features, TableFeatures)
        is_numeric = np.array([column.kind == "numeric" for column in features.fields.columns])
        learner, probabilities, subspace_indices = fit_subspace_trees(
            self.data,
            fit_trees=self._fit_trees,
            costs=self.plan.costs,
            hash_order=restrict_order(self.plan.assignment.hash_order, self.training_mask),
            p=spec.p or 2.0,
            fenced_mask=is_numeric & bool(spec.fences),
            boundaries=spec.boundaries or WantedBoundaries(),
            support=spec.support,
            force_specialists=spec.specialists == "always",
            seed=spec.seed,
        )
        return TrainedLearner(learner, probabilities, subspace_indices)

    def _train_knn(self) -> TrainedLearner:
        return TrainedLearner(*self._fit_knn())

    def _train_boosted(self) -> TrainedLearner:
        candidates = {"boosted": self._fit_boosted()}
        return TrainedLearner(*Blend.fit(candidates, self.data.target.one_hot))

    def _train_auto(self) -> TrainedLearner:
        data, spec = self.data, self.plan.spec
        candidates = {"boosted": self._fit_boosted()}
        candidates["forest"] = fit_forest(data, seed=spec.seed)
        self.raise_if_cancelled()
        candidates["linear"] = fit_linear(data, seed=spec.seed)
        if spec.fusion is None:
            candidates["tree"] = self._fit_trees(data), self._predict_trees_out_of_fold()
        else:
            candidates["knn"] = self._fit_knn()
        return TrainedLearner(*Blend.fit(candidates, data.target.one_hot))

    def _fit_knn(self) -> tuple[KnnPassthrough, Floats]:
        learner = KnnPassthrough(class_count=self.data.target.class_count)
        return learner, learner.predict(self.data.values)

    def _fit_boosted(self) -> tuple[BlendMember, Floats]:
        seed = self.plan.spec.seed
        return fit_boosted(self.data, seed=seed, raise_if_cancelled=self.raise_if_cancelled)

    def _fit_trees(self, data: TrainingData, fields: Indices | None = None) -> TreeEnsemble:
        self.raise_if_cancelled()
        spec = self.plan.spec
        return fit_trees(
            data,
            fields=fields,
            trials=spec.trials,
            min_cases=spec.min_cases,
            confidence=spec.confidence,
            costs=self.plan.costs,
        )

    def _predict_trees_out_of_fold(self) -> Floats:
        seed = self.plan.spec.seed
        return self.data.predict_out_of_fold(lambda subset: self._fit_trees(subset).predict, seed)
