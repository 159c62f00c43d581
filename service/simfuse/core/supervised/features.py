"""The feature matrix of a classifier: a table's fields, or the summary features of a fusion."""

from collections.abc import Iterator, Sequence
from hashlib import blake2b
from typing import Literal, NamedTuple, Self

import numpy as np

from simfuse.core.data.cohort import Cohort
from simfuse.core.data.element import Element
from simfuse.core.elements import get_codec
from simfuse.core.elements.set import SetMeasure
from simfuse.core.elements.structured.encoding import ERASED_LEVEL, RecordEncoder
from simfuse.core.elements.structured.measure import StructuredMeasure
from simfuse.core.elements.structured.selection import get_field_weights, select_measured
from simfuse.core.elements.text import TextMeasure
from simfuse.core.fusion.fusion import Fusion
from simfuse.core.supervised.spec import ClassifierSpec
from simfuse.core.utils.array_types import Floats, Mask
from simfuse.core.utils.base_model import Model
from simfuse.core.utils.caching import locked_cached_property
from simfuse.core.utils.serialization import Array
from simfuse.errors import Conflict, Invalid
from simfuse.memory_budget import reserve_memory

MAX_UNCOUNTED_OBJECTS = 100
BYTES_PER_SUMMARY_CELL = 32  # a float64 in four copies
MAX_MISSING_FRACTION = 0.1  # `clean` drops a field with more, as the 2DSS paper does


class TableFeatures(Model):
    """The encoded fields of one structured element.

    `values` has a row for each of `ids`. These include unlabeled objects, so that any stored object
    can be classified.
    """

    kind: Literal["table"] = "table"
    element: str
    fields: RecordEncoder
    ids: list[str]
    values: Array

    @classmethod
    def fit(cls, cohort: Cohort, spec: ClassifierSpec, *, labeled_mask: Mask) -> Self:
        """Encode `spec.element`, without the fields that `spec.ignore` and `spec.clean` remove."""
        assert spec.element is not None
        element = cohort.elements[spec.element]
        fields = RecordEncoder.fit(element)
        names = [column.name for column in fields.columns]
        if unknown := [name for name in spec.ignore if name not in names]:
            raise Invalid(f"ignore: {spec.element!r} has no field {unknown[0]!r}.")
        input_fields = set(names) - set(spec.ignore)
        _validate_label_not_input(spec, spec.element, input_fields, "Name it in `ignore`")
        values = fields.encode(element)
        keep_mask = np.array([name in input_fields for name in names], dtype=bool)
        if spec.clean:
            keep_mask &= np.isnan(values[labeled_mask]).mean(axis=0) <= MAX_MISSING_FRACTION
            keep_mask &= np.array([column.kind != "ordinal" for column in fields.columns], bool)
        if not keep_mask.any():
            raise Invalid(f"No field of {spec.element!r} is left after `ignore` and `clean`.")
        fields = RecordEncoder(
            columns=[fields.columns[index] for index in np.flatnonzero(keep_mask)]
        )
        return cls(element=spec.element, fields=fields, ids=cohort.ids, values=values[:, keep_mask])

    @property
    def names(self) -> list[str]:
        """The field name of each column."""
        return [column.name for column in self.fields.columns]

    @property
    def categorical(self) -> Mask:
        """Whether each column holds category indices."""
        return np.array([column.is_categorical for column in self.fields.columns])

    @locked_cached_property
    def row_by_id(self) -> dict[str, int]:
        """The row of each stored object."""
        return {id_: row for row, id_ in enumerate(self.ids)}

    def get_records(self, ids: Sequence[str]) -> Floats:
        """Return the rows of the stored objects `ids`."""
        return self.values[np.array([self.row_by_id[id_] for id_ in ids], dtype=np.intp)]

    def encode(self, cohort: Cohort) -> Floats:
        """Return a row for each object of `cohort`, with NaN for missing values."""
        if (element := cohort.elements.get(self.element)) is None:
            return np.full((len(cohort), len(self.names)), np.nan)
        return self.fields.encode(element)

    def select_objects(self, keep_mask: Mask) -> Self:
        """Return the rows in `keep_mask`, removing the names of categories that none has."""
        values, columns = self.values[keep_mask], []
        for column, codes in zip(self.fields.columns, values.T, strict=True):
            if column.kind == "categorical":
                remaining_codes = set(codes.tolist())
                levels = [
                    level if code in remaining_codes else ERASED_LEVEL
                    for code, level in enumerate(column.levels)
                ]
                column = column.model_copy(update={"levels": levels})
            columns.append(column)
        ids = [self.ids[row] for row in np.flatnonzero(keep_mask)]
        fields = RecordEncoder(columns=columns)
        return type(self)(element=self.element, fields=fields, ids=ids, values=values)


class _Summary(NamedTuple):
    """One summary feature: the element or `element.field` that it describes, and its values."""

    input_name: str
    values: Floats


class SummaryFeatures(Model):
    """The summary features of a fusion's elements, such as the mean of a series.

    A feature's name may contain a patient's word or code, so `keys` has only its hash. `names` has
    the element or `element.field` of each key.
    """

    kind: Literal["summaries"] = "summaries"
    keys: list[str]
    names: list[str]
    ignore: list[str] = []  # the inputs that are excluded from the fusion, also for the vote

    @classmethod
    def fit(cls, fusion: Fusion, ignore: list[str]) -> tuple[Self, Floats]:
        """Return the features and the stored objects' values.

        The method `knn` reads no feature, but the values are still checked for leaks.
        """
        cohort = Cohort(fusion.ids, select_measured_elements(fusion))
        # A feature that only one object has cannot be learned from, and would identify it.
        summaries = {
            key: summary
            for key, summary in _compute_summaries(fusion, cohort).items()
            if np.sum(np.abs(summary.values) > 0) > 1
        }
        names = [summary.input_name for summary in summaries.values()]
        features = cls(keys=list(summaries), names=names, ignore=ignore)
        return features, features._build_matrix(summaries, len(fusion.ids))

    @property
    def categorical(self) -> Mask:
        """All false, as every summary feature is numeric."""
        return np.zeros(len(self.keys), dtype=bool)

    def encode(self, fusion: Fusion, cohort: Cohort) -> Floats:
        """Return the values of `cohort`, with one column for each of `keys`.

        A word, code or category that only erased objects had reads as 0. Any other key that
        matches no summary raises `Conflict`.
        """
        summaries = _compute_summaries(fusion, cohort)
        input_names = zip(self.keys, self.names, strict=True)
        if unmatched := {key: name for key, name in input_names if key not in summaries}:
            _validate_erased_terms(fusion, unmatched)
        return self._build_matrix(summaries, len(cohort))

    def _build_matrix(self, summaries: dict[str, _Summary], object_count: int) -> Floats:
        matrix = np.zeros((object_count, len(self.keys)))
        for column, key in enumerate(self.keys):
            if key in summaries:
                matrix[:, column] = summaries[key].values
        return np.where(np.isinf(matrix), np.nan, matrix)


def list_measured_fields(fusion: Fusion) -> dict[str, list[str]]:
    """Return the fields of positive weight in each structured element that the fusion measures."""
    return {
        name: [field for field, weight in get_field_weights(measure).items() if weight > 0]
        for name, measure in fusion.measures.items()
        if isinstance(measure, StructuredMeasure)
    }


def validate_label_not_fused(fusion: Fusion, spec: ClassifierSpec) -> None:
    """Raise `Invalid` if the fusion measures a field that has the name of `spec.label`."""
    for name, fields in list_measured_fields(fusion).items():
        hint = f"Name '{name}.{spec.label}' in `ignore`"
        _validate_label_not_input(spec, name, set(fields), hint)


def select_measured_elements(fusion: Fusion) -> dict[str, Element]:
    """Return the stored tuples that enter the fusion's distances, by element."""
    return {
        name: select_measured(measure, fusion.cohort.elements[name])
        for name, measure in fusion.measures.items()
    }


def _validate_label_not_input(
    spec: ClassifierSpec, element: str, fields: set[str], hint: str
) -> None:
    if spec.label in fields:
        raise Invalid(f"The label {spec.label!r} is also a field of the input {element!r}. {hint}.")


def _compute_summaries(fusion: Fusion, cohort: Cohort) -> dict[str, _Summary]:
    """Return all summary features of `cohort` by key. No input name has a word or a code."""
    if len(cohort) > MAX_UNCOUNTED_OBJECTS:
        feature_count = sum(
            measure.count_summaries(cohort.elements[element])
            for element, measure in fusion.measures.items()
        )
        byte_count = len(cohort) * feature_count * BYTES_PER_SUMMARY_CELL
        reserve_memory(byte_count, "the objects' summary features")
    summaries = {}
    for element, measure in fusion.measures.items():
        has_fields = get_codec(cohort.elements[element].schema.type).has_fields
        for name, values in measure.compute_summaries(cohort.elements[element]).items():
            input_name = f"{element}.{name.partition('=')[0]}" if has_fields else element
            summaries[_hash_summary_name(element, name)] = _Summary(input_name, values)
    return summaries


def _hash_summary_name(element: str, name: str) -> str:
    return blake2b(repr((element, name)).encode(), digest_size=8).hexdigest()


def _validate_erased_terms(fusion: Fusion, unmatched: dict[str, str]) -> None:
    """Raise `Conflict` unless an erasure can account for each key of `unmatched` (key to input)."""
    vocabularies = {
        input_name: {_hash_summary_name(element, name) for name in summary_names}
        for element, input_name, summary_names in _list_vocabularies(fusion)
    }
    for key, input_name in unmatched.items():
        if input_name not in vocabularies or key in vocabularies[input_name]:
            raise Conflict(
                f"The classifier reads a summary feature of {input_name!r} (key {key}) that this "
                "release does not compute. Train the classifier again."
            )


def _list_vocabularies(fusion: Fusion) -> Iterator[tuple[str, str, list[str]]]:
    """Yield each input that can lose terms: its element, its name and its remaining summary names.

    The names are spelled as stored classifiers hashed them. They are not taken from the measures,
    where a rename would then be mistaken for an erasure.
    """
    for element, measure in fusion.measures.items():
        if isinstance(measure, SetMeasure):
            yield element, element, ["count", *(f"has {code}" for code in measure.summary_terms)]
        elif isinstance(measure, TextMeasure):
            names = ["distinct words", *(f"word {word}" for word in measure.summary_terms)]
            yield element, element, names
        elif isinstance(measure, StructuredMeasure):
            for column in measure.fields.columns:
                if ERASED_LEVEL in column.levels:
                    names = [f"{column.name}={level}" for level in column.levels]
                    yield element, f"{element}.{column.name.partition('=')[0]}", names
