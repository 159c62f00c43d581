"""A calibrated weighted mean of learners, with weights fitted on out-of-fold predictions."""

from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal, Self, override

import numpy as np
from pydantic import Field
lazy from scipy.optimize import nnls

from simfuse.core.supervised.learners.base import Learner
from simfuse.core.supervised.learners.calibration import Calibration
from simfuse.core.supervised.learners.gradient_boosting import BoostedTrees
from simfuse.core.supervised.learners.knn import KnnPassthrough
from simfuse.core.supervised.learners.linear import LogisticModel
from simfuse.core.supervised.learners.tree_ensemble import TreeEnsemble
from simfuse.core.supervised.predictions import normalize_rows
from simfuse.core.supervised.results import LearnerDescription
from simfuse.core.utils.array_types import Floats

BlendMember = Annotated[
    TreeEnsemble | BoostedTrees | LogisticModel | KnnPassthrough, Field(discriminator="kind")
]

MIN_MEMBER_WEIGHT = 0.02


class Blend(Learner):
    """Named learners with positive weights that sum to 1."""

    stores_training_values: ClassVar[bool] = True

    kind: Literal["blend"] = "blend"
    members: dict[str, BlendMember]
    weights: dict[str, float] = Field(alias="shares")
    calibration: Calibration

    @classmethod
    def fit(
        cls, candidates: Mapping[str, tuple[BlendMember, Floats]], one_hot: Floats
    ) -> tuple[Self, Floats]:
        """Return the blend and its out-of-fold probabilities.

        `candidates` has each learner with its own out-of-fold probabilities. The weights come
        from non-negative least squares, and a candidate below `MIN_MEMBER_WEIGHT` is dropped.
        """
        stacked = np.stack([probabilities for _, probabilities in candidates.values()], axis=-1)
        weights = normalize_rows(nnls(stacked.reshape(one_hot.size, -1), one_hot.ravel())[0] + 1e-9)
        weights = normalize_rows(np.where(weights >= MIN_MEMBER_WEIGHT, weights, 0))
        member_weights = {
            name: weight for name, weight in zip(candidates, weights, strict=True) if weight
        }
        blended = stacked @ weights
        calibration = Calibration.fit(blended, one_hot)
        members = {name: candidates[name][0] for name in member_weights}
        blend = cls(members=members, weights=member_weights, calibration=calibration)
        return blend, calibration.calibrate(blended)

    @override
    def predict(self, values: Floats) -> Floats:
        weighted = [
            self.weights[name] * member.predict(values) for name, member in self.members.items()
        ]
        return self.calibration.calibrate(np.sum(weighted, axis=0))

    @override
    def compute_importance(self, field_count: int) -> Floats:
        total = np.zeros(field_count)
        for name, member in self.members.items():
            importance = normalize_rows(member.compute_importance(field_count) + 1e-12)
            total += self.weights[name] * importance
        return total

    @override
    def describe_parameters(self) -> LearnerDescription:
        return {"blend": self.weights}

    @override
    def prune_values(self, remaining_values: Floats) -> Self:
        members = {
            name: member.prune_values(remaining_values) for name, member in self.members.items()
        }
        return self.model_copy(update={"members": members})
