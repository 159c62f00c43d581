"""Detect features that predict the label alone, and so were probably recorded after it."""

import numpy as np

from simfuse.core.supervised.learners.tree_ensemble import fit_trees
from simfuse.core.supervised.training_data import TrainingData, assign_stratified_group_folds

MAX_ROWS_PER_CLASS = 1000
MIN_BASELINE_ERRORS = 10  # with fewer, one of many features avoids them all by chance
MAX_RELATIVE_ERROR = 0.05


def find_leaking_features(data: TrainingData, *, seed: int) -> dict[int, float]:
    """Return the held-out accuracy of each feature that leaks the label, by column index.

    A feature leaks if a tree on it alone avoids 95% of the errors of predicting the majority
    class. The tree also reads whether the value is missing, as with a date of death.
    """
    # The limit is per class, so that a rare outcome stays in the sample.
    target, order = data.target, np.random.default_rng(seed).permutation(len(data))
    class_rows = [order[target.labels[order] == label] for label in range(target.class_count)]
    sample = data.take(np.concatenate([rows[:MAX_ROWS_PER_CLASS] for rows in class_rows]))
    labels, sample_prior = sample.target.labels, sample.target.prior
    row_weights = (target.prior / sample_prior.clip(1e-12))[labels] / len(sample)
    if len(sample) * (1 - sample_prior.max()) < MIN_BASELINE_ERRORS:
        return {}
    folds = assign_stratified_group_folds(labels, np.arange(len(sample)), fold_count=2, seed=seed)
    max_error = MAX_RELATIVE_ERROR * (1 - target.prior.max())
    accuracies = {}
    for field, column in enumerate(sample.values.T):
        field_data = TrainingData(
            np.column_stack([column, np.isnan(column)]),
            np.array([sample.categorical[field], True]),
            sample.target,
            sample.groups,
        )
        error = 0.0
        for validation_mask in (folds == 0, folds != 0):
            model = fit_trees(field_data.take(~validation_mask))
            predicted = model.predict(field_data.values[validation_mask]).argmax(axis=1)
            error += row_weights[validation_mask] @ (predicted != labels[validation_mask])
            if error > max_error:
                break
        else:
            accuracies[field] = 1 - float(error)
    return accuracies
