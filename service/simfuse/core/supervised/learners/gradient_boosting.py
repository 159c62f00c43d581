"""Gradient-boosted trees, trained with XGBoost.

One booster is trained per inner fold. All stop at the round with the least validation loss, and
the model is their mean, so that choosing the number of rounds needs no refit.
"""

import json
from collections import defaultdict
from collections.abc import Callable
from typing import Any, ClassVar, Literal, Self, override

import numpy as np
from pydantic import Field
lazy from xgboost import Booster, DMatrix, QuantileDMatrix

from simfuse.core.supervised.learners.base import Learner
from simfuse.core.supervised.predictions import softmax
from simfuse.core.supervised.training_data import TrainingData
from simfuse.core.utils.array_types import FLOAT32_MAX, Floats, Mask
from simfuse.core.utils.caching import locked_cached_property
from simfuse.core.utils.serialization import Array

MAX_ROUNDS = 400
ROUNDS_PER_VALIDATION = 10
EARLY_STOPPING_ROUNDS = 20
MAX_MAGNITUDE = 1e38  # XGBoost rejects values that overflow float32


class BoostedTrees(Learner):
    """The mean of several XGBoost boosters."""

    stores_training_values: ClassVar[bool] = True

    kind: Literal["boosted"] = "boosted"
    boosters: list[Array]  # bytes in XGBoost's UBJSON format
    categorical: Array
    base_margin: Array = Field(alias="start")  # the log odds that the trees add to

    @locked_cached_property
    def _loaded_boosters(self) -> list[Booster]:
        return [Booster({"nthread": 1}, model_file=bytearray(raw)) for raw in self.boosters]

    @override
    def predict(self, values: Floats) -> Floats:
        matrix = DMatrix(**_build_matrix_arguments(values, self.categorical, self.base_margin))
        mean: Floats = np.mean(
            [_predict_probabilities(booster, matrix) for booster in self._loaded_boosters], axis=0
        )
        return mean

    @override
    def compute_importance(self, field_count: int) -> Floats:
        gains = np.zeros(field_count)
        for booster in self._loaded_boosters:
            for name, gain in booster.get_score(importance_type="total_gain").items():
                gains[int(name[1:])] += gain
        return gains

    @override
    def prune_values(self, remaining_values: Floats) -> Self:
        """Replace each cut that only an erased object's value can have produced.

        XGBoost cuts at training values. A cut moves without passing any of `remaining_values`,
        so those objects keep their predictions. Fields beyond its columns are k-NN probabilities,
        which are not an object's own values.
        """
        models = [json.loads(booster.save_raw("json")) for booster in self._loaded_boosters]
        splits = defaultdict(list)
        for model in models:
            for tree in model["learner"]["gradient_booster"]["model"]["trees"]:
                for node, field in enumerate(tree["split_indices"]):
                    if tree["left_children"][node] >= 0 and not self.categorical[field]:
                        splits[field].append((tree, node))
        for field in splits.keys() & range(remaining_values.shape[1]):
            cuts = _move_cuts(
                np.array([tree["split_conditions"][node] for tree, node in splits[field]], "f4"),
                np.array([tree["default_left"][node] for tree, node in splits[field]], bool),
                remaining_values[:, field],
            )
            for (tree, node), cut in zip(splits[field], cuts.tolist(), strict=True):
                tree["split_conditions"][node] = cut
        boosters = [Booster(model_file=bytearray(json.dumps(model), "ascii")) for model in models]
        return type(self)(
            boosters=[np.array(booster.save_raw("ubj")) for booster in boosters],
            categorical=self.categorical,
            base_margin=self.base_margin,
        )


def _move_cuts(cuts: Array, missing_goes_left: Mask, values: Floats) -> Array:
    """Keep each float32 cut that `values` can produce, and coarsen the others.

    A value goes left if it is less than the cut. A cut's offset from the next lower value (from
    the minimum, if there is none) is rounded up to the grid `2 ** (k + 1/2)`. That discloses the
    offset only to a factor of two, and reroutes few new values. The grid has no round number, which
    could be the erased value again.
    """
    values = values[~np.isnan(values)].clip(-MAX_MAGNITUDE, MAX_MAGNITUDE)
    values = np.unique(values.astype(np.float32))
    if len(values) == 0:  # the splits can only separate missing values from present ones
        return np.where(missing_goes_left, -FLOAT32_MAX, FLOAT32_MAX)
    # For that split, XGBoost cuts this far outside the extreme value of an inner fold.
    margins = np.abs(values) + np.float32(1e-5)
    move_mask = np.isfinite(cuts) & ~np.isin(cuts, [values - margins, values, values + margins])
    next_indices = np.searchsorted(values, cuts[move_mask])
    anchors = values[(next_indices - 1).clip(min=0)]
    offsets = cuts[move_mask].astype(np.float64) - anchors
    offsets = np.sign(offsets) * 2 ** (np.ceil(np.log2(np.abs(offsets)) - 0.5) + 0.5)
    coarse = (anchors + offsets).clip(-FLOAT32_MAX, FLOAT32_MAX).astype(np.float32)
    coarse = np.nextafter(coarse, anchors)  # so that a later purge finds the same grid point
    lower_bounds = np.append(-FLOAT32_MAX, np.nextafter(values, FLOAT32_MAX))
    upper_bounds = np.append(values, FLOAT32_MAX)
    moved = cuts.copy()
    moved[move_mask] = coarse.clip(lower_bounds[next_indices], upper_bounds[next_indices])
    return moved


def fit_boosted(
    data: TrainingData, *, seed: int, raise_if_cancelled: Callable[[], None] = lambda: None
) -> tuple[BoostedTrees, Floats]:
    """Return the model and each row's out-of-fold probabilities."""
    target = data.target
    base_margin = np.log(target.prior + 0.5 / len(data))
    base_margin = base_margin[1:] - base_margin[0] if target.class_count == 2 else base_margin
    folds: list[tuple[Booster, DMatrix, DMatrix, Mask]] = []

    def build_arguments(rows: Mask) -> dict[str, Any]:
        return _build_matrix_arguments(data.values[rows], data.categorical, base_margin)

    for training_mask, validation_mask in data.iter_inner_splits(seed):
        parameters = _choose_parameters(data, seed=seed + len(folds))
        # Binned rows take an eighth of the memory. Validation rows are not binned, as that would
        # map a category that is absent from the training rows to one that is present.
        training = QuantileDMatrix(**build_arguments(training_mask), max_bin=parameters["max_bin"])
        training.set_label(target.labels[training_mask])
        validation = DMatrix(**build_arguments(validation_mask))
        booster = Booster(parameters, [training, validation])
        folds.append((booster, training, validation, validation_mask))

    best_loss, best_round_count, best_probabilities = np.inf, 0, target.one_hot
    for round_count in range(ROUNDS_PER_VALIDATION, MAX_ROUNDS + 1, ROUNDS_PER_VALIDATION):
        raise_if_cancelled()
        probabilities = np.empty((len(data), target.class_count))
        for booster, training_matrix, validation_matrix, validation_mask in folds:
            for round_index in range(round_count - ROUNDS_PER_VALIDATION, round_count):
                booster.update(training_matrix, round_index)
            probabilities[validation_mask] = _predict_probabilities(booster, validation_matrix)
        loss = ((probabilities - target.one_hot) ** 2).sum()
        if loss < best_loss * 0.9995:
            best_loss, best_round_count, best_probabilities = loss, round_count, probabilities
        elif round_count >= best_round_count + EARLY_STOPPING_ROUNDS:
            break
    boosters = [np.array(booster[:best_round_count].save_raw("ubj")) for booster, *_ in folds]
    model = BoostedTrees(boosters=boosters, categorical=data.categorical, base_margin=base_margin)
    return model, best_probabilities


def _choose_parameters(data: TrainingData, *, seed: int) -> dict[str, Any]:
    """Return XGBoost's parameters.

    Wide tables get shallow trees on few columns each, which is faster and overfits less.
    """
    is_wide, class_count = data.field_count > 100, data.target.class_count
    learning_rate = 0.05 if is_wide else 0.1 if class_count == 2 else 0.2
    objective: dict[str, object] = (
        {"objective": "binary:logistic"}
        if class_count == 2
        else {"objective": "multi:softprob", "num_class": class_count}
    )
    return objective | {
        # With many rows the gradient has little noise, which permits a larger step.
        "eta": learning_rate * 2 if len(data) > 20_000 else learning_rate,
        "max_depth": 4 if is_wide else 6,
        "min_child_weight": min(5 if is_wide else 1, len(data) / 200),
        "lambda": 5,
        "subsample": 0.8,
        "colsample_bytree": max(0.1, 50 / data.field_count) if is_wide else 0.8,
        "max_bin": 32 if is_wide else 128,
        "seed": seed,
        "nthread": 1,  # the outer folds run in parallel
    }


def _build_matrix_arguments(
    values: Floats, categorical: Mask, base_margin: Floats
) -> dict[str, Any]:
    """Return the keyword arguments of a `DMatrix`. An unseen category becomes a missing value."""
    data = values.clip(-MAX_MAGNITUDE, MAX_MAGNITUDE).astype(np.float32)
    data[categorical & (data < 0)] = np.nan
    feature_types = ["c" if is_categorical else "q" for is_categorical in categorical]
    return {
        "data": data,
        # XGBoost copies the types into Python in each round, so they are omitted if possible.
        "feature_types": feature_types if categorical.any() else None,
        "enable_categorical": True,
        "base_margin": np.tile(base_margin, (len(values), 1)),
        "nthread": 1,
    }


def _predict_probabilities(booster: Booster, matrix: DMatrix) -> Floats:
    margins = booster.predict(matrix, output_margin=True).astype(np.float64)
    if margins.ndim == 1:
        margins = np.column_stack([np.zeros(len(margins)), margins])
    return softmax(margins)
