"""A fusion as a step of a scikit-learn pipeline."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from simfuse.core.data.cohort import Cohort
from simfuse.core.fusion.combine import Matrix
from simfuse.core.library.input_conversion import RECORD_ELEMENT, compute_content_ids, to_objects
from simfuse.core.library.similarity import fuse, to_cohort
from simfuse.core.loading.cohort_builder import Schemas, build_cohort_from_objects
from simfuse.core.utils.array_types import Distances, Indices
from simfuse.core.utils.parallel import map_in_threads
from simfuse.errors import Invalid

TARGET_ELEMENT = "(y)"
ROW_BATCH_SIZE = 256


class FusedDistance(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Maps objects to their distances to the fitted ones, for `metric="precomputed"`.

    `X` is a table with one row per object, or a list of `{element: value}`. A column that is
    declared in `schemas`, or that holds lists or dicts, is an element. The other columns are the
    fields of the element `record`. Scales and weights are fitted on the rows of `fit` alone.

    Args:
        data: Any `data` that `fuse` accepts. If it is given, `X` is a list of its ids.
        schemas: Declarations by element name.
        preset: The defaults of the fusion's options: `robust` or `paper`.
        weights: Weights by element name.
        learn_weights: Whether `fit` learns the weights from `y`.
        spec: Further fields of a fusion's spec.
        matrix: The output: `expected`, `fm`, `ufm`, `dfm` or `uncertainty`.
        fill: The value that replaces a null in the output. `expected` has no nulls.

    Attributes:
        similarity_: The fitted `Similarity`.
        weights_: The fitted weight of each element.
    """

    def __init__(
        self,
        data: Any = None,
        *,
        schemas: Schemas | None = None,
        preset: Literal["robust", "paper"] = "robust",
        weights: Mapping[str, float] | None = None,
        learn_weights: bool = False,
        spec: Mapping[str, Any] | None = None,
        matrix: Matrix = "expected",
        fill: float = 1.0,
    ) -> None:
        self.data = data
        self.schemas = schemas
        self.preset = preset
        self.weights = weights
        self.learn_weights = learn_weights
        self.spec = spec
        self.matrix = matrix
        self.fill = fill

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the scales, and under `learn_weights` the weights.

        Args:
            X: The training objects.
            y: The class of each row of `X`. It is read only under `learn_weights`.

        Returns:
            This transformer.

        Raises:
            Invalid: `X` cannot be parsed, the spec does not match it or excludes one of its rows,
                or `y` is required but is missing, has another length or has only one class.
            NotFound: An id in `X` is not in `data`.
            pydantic.ValidationError: `spec` has an unknown field, or a value of the wrong type.
        """
        self.cohort_ = None if self.data is None else to_cohort(self.data, self.schemas)
        cohort, ids = self._build_cohort(X, self.schemas or {})
        spec = {"preset": self.preset, "weights": dict(self.weights or {}), **(self.spec or {})}
        if self.learn_weights:
            cohort, spec = _add_labels(cohort, ids, y), spec | {"learn_weights": TARGET_ELEMENT}
        self.similarity_ = fuse(cohort, **spec)
        self.weights_ = self.similarity_.fusion.weights
        self.positions_ = _get_indices(self.similarity_.fusion.cohort, ids)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Distances:
        """Fit on `X`, and return the distances among its rows.

        The parameters and exceptions are those of `fit`.

        Returns:
            A float32 array of shape (len(X), len(X)). An object's distance to itself is 0.
        """
        matrix = self.fit(X, y).similarity_.matrix(self.matrix)
        return self._fill_nulls(matrix[self.positions_].take(self.positions_, axis=1))

    def transform(self, X: Any) -> Distances:
        """Return the distances of new objects to the fitted ones.

        Args:
            X: The objects, in the same form as for `fit`.

        Returns:
            A float32 array with a row for each row of `X`, and a column for each row of the fit.

        Raises:
            Invalid: `X` cannot be parsed, or a row lacks the index date of the time window.
            NotFound: An id in `X` is not in `data`.
            sklearn.exceptions.NotFittedError: `fit` has not been called.
        """
        check_is_fitted(self)
        fusion = self.similarity_.fusion
        cohort, ids = self._build_cohort(X, fusion.snapshot.schemas)
        new = fusion.prepare_queries(cohort)
        rows = _get_indices(new.cohort, ids)
        out = np.empty((len(rows), len(self.positions_)), np.float32)

        def fill_batch(start: int) -> None:
            block = fusion.get_block(rows[start : start + ROW_BATCH_SIZE], fusion.all_indices, new)
            out[start : start + ROW_BATCH_SIZE] = block[self.matrix].take(self.positions_, axis=1)

        map_in_threads(fill_batch, range(0, len(rows), ROW_BATCH_SIZE))
        return self._fill_nulls(out)

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[np.object_]:
        """Return the names of the output columns.

        Args:
            input_features: Ignored. It is part of scikit-learn's interface.

        Returns:
            `fuseddistance0`, `fuseddistance1` and so on, one for each row of the fit.

        Raises:
            sklearn.exceptions.NotFittedError: `fit` has not been called.
        """
        check_is_fitted(self)
        return np.array(
            [f"fuseddistance{index}" for index in range(len(self.positions_))], dtype=object
        )

    def _build_cohort(self, samples: Any, schemas: Schemas) -> tuple[Cohort, list[str]]:
        """Return the cohort of `samples`, and each row's id in it."""
        if self.cohort_ is not None:
            ids = list(map(str, np.asarray(samples).reshape(len(samples))))
            self.cohort_.get_indices(ids)  # raises for an unknown id
            return self.cohort_.filter_objects(self.cohort_.get_id_mask(ids)), ids
        objects = to_objects(samples, schemas)
        if any(
            elements.get(RECORD_ELEMENT) for elements in objects
        ):  # its fields' names may look like times
            schemas = {RECORD_ELEMENT: {"type": "structured"}, **schemas}
        ids = compute_content_ids(objects)
        return build_cohort_from_objects(dict(zip(ids, objects, strict=True)), schemas), ids

    def _fill_nulls(self, matrix: Distances) -> Distances:
        matrix[np.isnan(matrix)] = self.fill
        return matrix


def _add_labels(cohort: Cohort, ids: Sequence[str], y: Any) -> Cohort:
    if y is None or len(y) != len(ids):
        received = "None" if y is None else f"{len(y)} values"
        raise Invalid(
            f"learn_weights needs y, with a class for each of the {len(ids)} rows of X. "
            f"Received {received}."
        )
    objects = {id_: {TARGET_ELEMENT: f"class {label}"} for id_, label in zip(ids, y, strict=True)}
    labels = build_cohort_from_objects(objects, {TARGET_ELEMENT: {"type": "label"}})
    return Cohort(cohort.ids, {**cohort.elements, **labels.elements})


def _get_indices(cohort: Cohort, ids: Sequence[str]) -> Indices:
    for row, id_ in enumerate(ids):
        if id_ not in cohort.index_by_id:
            raise Invalid(f"Row {row} of X has no index date, or is not in the spec's `objects`.")
    return cohort.get_indices(ids)
