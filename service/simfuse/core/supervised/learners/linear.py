"""Ridge logistic regression, as a blend member that fits smooth trends better than trees do."""

from typing import ClassVar, Literal, Self, override

import numpy as np
from pydantic import Field
lazy from scipy.optimize import minimize
lazy from scipy.special import ndtr

from simfuse.core.supervised.learners.base import Learner
from simfuse.core.supervised.predictions import compute_log_loss, softmax
from simfuse.core.supervised.training_data import TrainingData
from simfuse.core.utils.array_types import Floats
from simfuse.core.utils.base_model import Model
from simfuse.core.utils.serialization import Array

KNOT_SCORES = np.linspace(-2.25, 2.25, 13)
PENALTIES = (1000.0, 300.0, 100.0, 30.0, 10.0, 1.0)
MAX_LEVELS_PER_FIELD = 30
MAX_MATRIX_CELLS = 20_000_000  # the rows of a larger design matrix are subsampled


class DesignEncoder(Model):
    """The mapping from feature rows to a design matrix.

    Numbers become normal scores, which limits the effect of skew and outliers. Each frequent
    category and each pattern of missing values gets an indicator column.
    """

    numeric_fields: Array = Field(alias="numeric")
    quantiles: Array  # [numeric field, knot]
    missing_fields: Array = Field(alias="gappy")
    level_fields: Array = Field(alias="flagged")  # the field of each of `levels`
    levels: Array

    @classmethod
    def fit(cls, values: Floats, categorical: Array) -> Self:
        """Choose the knots and indicators for `values`, of shape (row_count, field_count)."""
        is_missing = np.isnan(values)
        numeric_fields = np.flatnonzero(~categorical & ~is_missing.all(axis=0))
        quantiles = [
            _round_knots(np.quantile(values[~is_missing[:, field], field], ndtr(KNOT_SCORES)))
            for field in numeric_fields
        ]
        # Fields that are missing together, such as the summaries of a series, share an indicator.
        field_by_pattern = {
            pattern.tobytes(): field for field, pattern in enumerate(is_missing.T) if pattern.any()
        }
        indicators: list[tuple[int, float]] = []
        for field in np.flatnonzero(categorical).tolist():
            column = values[:, field]
            levels, counts = np.unique(column[column >= 0], return_counts=True)
            frequent_levels = levels[np.argsort(-counts)[:MAX_LEVELS_PER_FIELD]]
            indicators += [(field, level) for level in frequent_levels]
        return cls(
            numeric_fields=numeric_fields,
            quantiles=np.reshape(quantiles, (len(numeric_fields), len(KNOT_SCORES))),
            missing_fields=np.array(list(field_by_pattern.values()), dtype=np.intp),
            level_fields=np.array([field for field, _ in indicators], dtype=np.intp),
            levels=np.array([level for _, level in indicators]),
        )

    def encode(self, values: Floats) -> Floats:
        """Return the design matrix, whose last column is the intercept."""
        scores = np.empty((len(values), len(self.numeric_fields)))
        for column, field in enumerate(self.numeric_fields):
            knots, inverse = np.unique(self.quantiles[column], return_inverse=True)
            knot_scores = np.bincount(inverse, KNOT_SCORES) / np.bincount(inverse)
            scores[:, column] = np.interp(values[:, field], knots, knot_scores)
        is_missing = np.isnan(values[:, self.missing_fields])
        has_level = values[:, self.level_fields] == self.levels
        return np.column_stack([np.nan_to_num(scores), is_missing, has_level, np.ones(len(values))])

    @property
    def source_fields(self) -> Array:
        """The field of each column of the design matrix, without the intercept."""
        return np.concatenate([self.numeric_fields, self.missing_fields, self.level_fields])


def _round_knots(quantiles: Floats) -> Floats:
    """Round each quantile by at most a quarter of its difference from the nearest other one.

    An exact quantile is an object's value or interpolates two, and could not be changed at an
    erasure without changing every prediction. The knot of a constant field has no effect.
    """
    knots, inverse = np.unique(quantiles, return_inverse=True)
    if len(knots) == 1:
        return np.zeros_like(quantiles)
    with np.errstate(all="ignore"):
        differences = np.diff(knots, prepend=-np.inf, append=np.inf)
        units = 10 ** np.floor(np.log10(np.minimum(differences[:-1], differences[1:]) / 2))
        rounded = np.round(knots / units) * units
    return np.where(np.isfinite(rounded), rounded, knots)[inverse]


class LogisticModel(Learner):
    """Multinomial logistic regression, with `coefficients[design column, class]`."""

    stores_training_values: ClassVar[bool] = True

    kind: Literal["linear"] = "linear"
    design: DesignEncoder
    coefficients: Array

    @override
    def predict(self, values: Floats) -> Floats:
        return softmax(self.design.encode(values) @ self.coefficients)

    @override
    def compute_importance(self, field_count: int) -> Floats:
        squares = (self.coefficients[:-1] ** 2).sum(axis=1)
        return np.bincount(self.design.source_fields, squares, field_count).astype(float)

    @override
    def prune_values(self, remaining_values: Floats) -> Self:
        """Reset the knots of constant fields, where 0.1.0 stored the field's only value."""
        quantiles = self.design.quantiles
        is_constant = (quantiles == quantiles[:, :1]).all(axis=1, keepdims=True)
        design = self.design.model_copy(update={"quantiles": np.where(is_constant, 0, quantiles)})
        return self.model_copy(update={"design": design})


def fit_linear(data: TrainingData, *, seed: int) -> tuple[LogisticModel, Floats]:
    """Return the model and each row's out-of-fold probabilities.

    The coefficients are the mean over the inner folds, at the penalty with the best Brier score.
    """
    design = DesignEncoder.fit(data.values, data.categorical)
    matrix, one_hot = design.encode(data.values).astype(np.float32), data.target.one_hot
    splits = list(data.iter_inner_splits(seed))
    stride = 1 + matrix.size // MAX_MATRIX_CELLS
    coefficients = np.zeros((len(splits), matrix.shape[1], data.target.class_count))
    best_loss, best_coefficients, best_probabilities = np.inf, coefficients[0], one_hot
    for penalty in PENALTIES:
        probabilities = np.empty_like(one_hot)
        for fold, (training_mask, validation_mask) in enumerate(splits):
            rows = np.flatnonzero(training_mask)[::stride]
            coefficients[fold] = _fit_coefficients(
                matrix[rows], one_hot[rows], penalty, initial=coefficients[fold]
            )
            probabilities[validation_mask] = softmax(matrix[validation_mask] @ coefficients[fold])
        loss = ((probabilities - one_hot) ** 2).sum()
        if loss > best_loss * 1.002:
            break
        if loss < best_loss:
            best_loss, best_probabilities = loss, probabilities
            best_coefficients = coefficients.mean(axis=0)
    return LogisticModel(design=design, coefficients=best_coefficients), best_probabilities


def _fit_coefficients(matrix: Array, one_hot: Floats, penalty: float, *, initial: Floats) -> Floats:
    """Minimize the penalized log loss, starting from the coefficients `initial`."""
    one_hot = np.asfortranarray(one_hot)
    penalties = np.append(np.full(len(initial) - 1, penalty), 0.01)[:, None]

    def compute_loss_and_gradient(parameters: Floats) -> tuple[float, Floats]:
        coefficients = parameters.reshape(initial.shape)
        probabilities = softmax((matrix @ coefficients.astype(np.float32)).astype(np.float64))
        loss = (penalties * coefficients**2).sum() / 2 + compute_log_loss(probabilities, one_hot)
        residuals = (probabilities - one_hot).astype(np.float32)
        return loss, (matrix.T @ residuals + penalties * coefficients).ravel()

    options = {"maxiter": 60, "ftol": 1e-5}
    solution = minimize(
        compute_loss_and_gradient, initial.ravel(), jac=True, method="L-BFGS-B", options=options
    )
    return np.reshape(solution.x, initial.shape)
