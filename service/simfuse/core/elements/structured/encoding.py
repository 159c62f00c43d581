"""Encode a structured element as a numeric table with one row per object."""

from hashlib import blake2b
from typing import Self

import numpy as np
import polars as pl

from simfuse.core.data.element import DAYS_FROM_INDEX, Element
from simfuse.core.data.schema import FieldKind
from simfuse.core.elements.structured.type_inference import infer_field_schemas
from simfuse.core.parsing.canonical_values import BOOLEAN_TOKENS, to_epoch_seconds, to_number
from simfuse.core.utils.array_types import Floats, Indices
from simfuse.core.utils.base_model import Model
from simfuse.errors import Invalid

ERASED_LEVEL = (
    ""  # replaces a level that only erased objects had, so that other codes are unchanged
)


class FieldEncoder(Model):
    """The fitted encoding of one field."""

    name: str
    kind: FieldKind
    levels: list[str] = []
    relative: bool = False  # a date that counts in days from the window's index

    @property
    def is_categorical(self) -> bool:
        """Whether the values are unordered."""
        return self.kind in ("categorical", "boolean")

    @property
    def encoding_key(self) -> tuple[str, FieldKind, list[str]]:
        """The properties that affect distances. A new category needs no refit; a new rank does."""
        return self.name, self.kind, self.levels if self.kind == "ordinal" else []

    def encode_tuples(self, element: Element, indices: Indices) -> Floats:
        """Return the encoded values of the element's tuples at `indices`."""
        if self.relative:
            return element.tuples[DAYS_FROM_INDEX].gather(indices).to_numpy()
        if self.kind == "numeric" and not np.isnan(numbers := element.plain_numbers[indices]).any():
            return numbers
        return self.encode(element.tuples["text"].gather(indices))

    def encode(self, texts: pl.Series) -> Floats:
        """Encode `texts` as numbers, seconds, ranks or category codes, with NaN where invalid."""
        if self.kind in ("numeric", "date"):
            parse = to_number if self.kind == "numeric" else to_epoch_seconds
            return texts.to_frame("text").select(parse(pl.col("text")).cast(float))[:, 0].to_numpy()
        words, ranks = texts.to_list(), {level: rank for rank, level in enumerate(self.levels)}
        codes = {word: self._encode_level(word, ranks) for word in set(words)}
        return np.fromiter(map(codes.__getitem__, words), float, len(words))

    def _encode_level(self, word: str, ranks: dict[str, int]) -> float:
        code = BOOLEAN_TOKENS.get(word.lower()) if self.kind == "boolean" else ranks.get(word)
        if code is not None:
            return code
        # A boolean may also have unseen values, if it is a count that was 0 or 1 during the fit.
        return np.nan if self.kind == "ordinal" else _encode_unseen_level(word)


class RecordEncoder(Model):
    """The fitted encodings of a record's fields. Ordinals are ranks, and dates are seconds."""

    columns: list[FieldEncoder]

    @classmethod
    def fit(cls, element: Element, *, relative_dates: bool = False) -> Self:
        """Fit a column per field. With `relative_dates`, dates are days from the window's index."""
        columns = []
        for name, schema in infer_field_schemas(element).items():
            levels = ["false", "true"] if schema.kind == "boolean" else schema.levels or []
            if schema.kind == "categorical":
                levels = sorted(_get_levels(element, name))
            relative = relative_dates and schema.kind == "date"
            columns.append(
                FieldEncoder(name=name, kind=schema.kind, levels=levels, relative=relative)
            )
        return cls(columns=columns)

    def encode(self, element: Element) -> Floats:
        """Return `table[object, column]`, with NaN where missing.

        A category is its index in `levels`, or a negative code if it is unseen.
        """
        table = np.full((element.size, len(self.columns)), np.nan, order="F")
        for index, column in enumerate(self.columns):
            if (indices := element.latest_indices_by_field.get(column.name)) is not None:
                table[element.owners[indices], index] = column.encode_tuples(element, indices)
        return table

    def prune_vocabulary(self, remaining: Element) -> Self:
        """Replace the levels that `remaining` does not use with `ERASED_LEVEL`."""
        columns = []
        for column in self.columns:
            if column.kind == "categorical":
                used_levels = _get_levels(remaining, column.name)
                levels = [
                    level if level in used_levels else ERASED_LEVEL for level in column.levels
                ]
                column = column.model_copy(update={"levels": levels})
            columns.append(column)
        return type(self)(columns=columns)


def get_field_dates(element: Element, field: str) -> Floats:
    """Return each object's value of the date field `field` in seconds, or NaN if missing."""
    field_element = element.filter_tuples(pl.col("field") == field)
    if any(schema.kind != "date" for schema in infer_field_schemas(field_element).values()):
        raise Invalid(f"The field {field!r} does not contain dates.")
    return RecordEncoder(columns=[FieldEncoder(name=field, kind="date")]).encode(field_element)[
        :, 0
    ]


def _get_levels(element: Element, field: str) -> set[str]:
    return set(
        element.tuples["text"].gather(element.latest_indices_by_field.get(field, [])).unique()
    )


def _encode_unseen_level(level: str) -> float:
    """Return a negative hash, so that two unseen levels match only if they are equal."""
    return -1.0 - int.from_bytes(blake2b(level.encode(), digest_size=6).digest())
