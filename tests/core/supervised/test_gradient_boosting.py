"""Gradient-boosted trees."""

import numpy as np
import pytest

from simfuse.core.supervised.learners.gradient_boosting import BoostedTrees, fit_boosted
from simfuse.core.supervised.targets import ClassTarget
from simfuse.core.supervised.training_data import TrainingData


@pytest.fixture(scope="module")
def data():
    """Some categories are so rare that they occur only in a booster's validation rows."""
    rng = np.random.default_rng(0)
    codes, numbers = rng.geometric(0.15, 300) - 1.0, rng.normal(size=300)
    target = ClassTarget(((codes % 2 == 0) ^ (numbers > 1)).astype(np.intp), 2)
    values = np.column_stack([codes, numbers, np.full(300, np.nan)])
    return TrainingData(values, np.array([True, False, True]), target, np.arange(300))


@pytest.fixture(scope="module")
def fitted(data):
    return fit_boosted(data, seed=0)


def test_boosting_learns_categorical_interaction(data, fitted):
    _, probabilities = fitted
    assert np.mean(probabilities.argmax(axis=1) == data.target.labels) > 0.8


def test_out_of_fold_probabilities_match_saved_boosters(data, fitted):
    model, probabilities = fitted
    for booster, (_, mask) in zip(model.boosters, data.iter_inner_splits(0), strict=True):
        fold_model = BoostedTrees(
            boosters=[booster], categorical=model.categorical, base_margin=model.base_margin
        )
        assert fold_model.predict(data.values[mask]) == pytest.approx(probabilities[mask], abs=1e-5)
