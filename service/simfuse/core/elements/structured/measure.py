"""The distance between records: standardized Euclidean, Gower or Minkowski."""

from typing import Annotated, Any, Literal, Self, override

import numpy as np
import polars as pl
from pydantic import Field, model_validator

from simfuse.core.data.element import DAYS_FROM_INDEX, UNTIMED, Element
from simfuse.core.data.outliers import FieldStatistics
from simfuse.core.elements.common.transform import (
    TransformOption,
    apply_transform,
    describe_transforms,
    fit_scale,
    resolve_transforms,
)
from simfuse.core.elements.measure import Measure, MeasureSettings
from simfuse.core.elements.structured.encoding import RecordEncoder
from simfuse.core.elements.structured.kernels import compute_record_distances
from simfuse.core.utils.array_types import Distances, Floats, Indices, Mask
from simfuse.core.utils.base_model import Model
from simfuse.errors import Invalid

MAX_SUMMARY_LEVELS = 32

# The scaled `table[object, field]`, a mask of the categorical fields, and the field weights.
PackedRecords = tuple[Floats, Mask, Floats]


class StructuredOptions(Model):
    """The options of a structured element's distance."""

    metric: Literal["seuclidean", "gower", "minkowski"] = "seuclidean"
    p: float = Field(default=2, ge=1, le=16, description="The order of `minkowski`")
    weights: dict[str, Annotated[float, Field(ge=0, le=1e30)]] = {}
    transform: TransformOption = None

    @model_validator(mode="after")
    def _validate_order(self) -> Self:
        if self.p != 2 and self.metric != "minkowski":
            raise ValueError(f'`p` needs "metric": "minkowski", got "{self.metric}"')
        return self


class StructuredMeasure(Measure[PackedRecords]):
    """The weighted distance over the latest value of each field."""

    Options = StructuredOptions

    options: StructuredOptions
    fields: RecordEncoder
    field_statistics: list[FieldStatistics] = Field(alias="spreads")
    log_units: dict[str, float] = {}  # by field, for those on a log scale

    @classmethod
    @override
    def fit(cls, element: Element, options: StructuredOptions, settings: MeasureSettings) -> Self:
        fields = _fit_fields(element)
        names = [column.name for column in fields.columns]
        # Options may name a field that the window has emptied, or the index field.
        absent_names = (element.schema.fields.keys() | element.schema.tallies.keys()) - {*names}
        if unknown := sorted(options.weights.keys() - names - absent_names):
            raise Invalid(f"weights: there is no field {unknown[0]!r}. Expected one of {names}.")
        if names and not any(options.weights.get(name, 1) for name in names):
            raise Invalid("weights: every field has weight 0. At least one must be positive.")
        transforms = resolve_transforms(
            options.transform, settings.transform, _get_numeric_names(fields), absent_names
        )
        field_statistics, log_units = [], {}
        for column, values in zip(
            fields.columns, _get_encoded_table(fields, element).T, strict=True
        ):
            statistics, log_unit = fit_scale(
                np.empty(0) if column.is_categorical else values[~np.isnan(values)],
                transforms.get(column.name, "none"),
                fenced=settings.fences and column.kind == "numeric",
            )
            field_statistics.append(statistics)
            if log_unit is not None:
                log_units[column.name] = log_unit
        return cls(
            options=options, fields=fields, field_statistics=field_statistics, log_units=log_units
        )

    @override
    def pack(self, element: Element) -> PackedRecords:
        is_gower = self.options.metric == "gower"
        columns, table = (
            self.fields.columns,
            _get_encoded_table(self.fields, element).copy(order="F"),
        )
        for column, values in zip(columns, table.T, strict=True):
            values[:] = apply_transform(values, self.log_units.get(column.name))
        table -= [statistics.mean for statistics in self.field_statistics]
        table /= [
            statistics.range if is_gower else statistics.deviation
            for statistics in self.field_statistics
        ]
        return (
            np.ascontiguousarray(table.clip(-1e300, 1e300)),
            np.array([column.is_categorical for column in columns], bool),
            self._get_weights(),
        )

    @override
    def compute_distances(
        self,
        left: PackedRecords,
        rows: Indices,
        right: PackedRecords,
        columns: Indices,
        out: Distances,
    ) -> None:
        is_gower = self.options.metric == "gower"
        order = 1.0 if is_gower else float(self.options.p)
        compute_record_distances(
            left[0], rows, right[0], columns, left[1], left[2], order, is_gower, out
        )

    @override
    def find_present_fields(self, element: Element) -> tuple[Mask, Floats] | None:
        weights = self._get_weights()
        if np.count_nonzero(weights) <= 1:
            return None
        return ~np.isnan(_get_encoded_table(self.fields, element)), weights

    @override
    def find_suspects(self, element: Element) -> pl.DataFrame:
        table = _get_encoded_table(self.fields, element)
        is_suspect = np.zeros(table.shape, bool)
        for index, statistics in enumerate(self.field_statistics):
            is_suspect[:, index] = statistics.find_suspects(table[:, index])
        owners, column_indices = np.nonzero(is_suspect)
        names = pl.Series(
            [self.fields.columns[index].name for index in column_indices], dtype=pl.String
        )
        return pl.DataFrame({"owner": owners, "field": names, "value": table[is_suspect]})

    @override
    def compute_summaries(self, element: Element) -> dict[str, Floats]:
        features = {}
        for column, values in zip(
            self.fields.columns, _get_encoded_table(self.fields, element).T, strict=True
        ):
            if column.kind != "categorical":
                features[column.name] = values
            elif len(column.levels) <= MAX_SUMMARY_LEVELS:
                for code, level in enumerate(column.levels):
                    is_level = np.where(np.isnan(values), np.nan, values == code)
                    features[f"{column.name}={level}"] = is_level
        return features

    @override
    def describe_choices(self) -> dict[str, Any]:
        return {"transform": describe_transforms(_get_numeric_names(self.fields), self.log_units)}

    @override
    def count_untimed(self, element: Element) -> dict[str, int]:
        is_untimed = element.tuples["time"].to_numpy() == UNTIMED
        return {
            column.name: int(is_untimed[element.latest_indices_by_field.get(column.name, [])].sum())
            for column in self.fields.columns
            if self.options.weights.get(column.name, 1) > 0
        }

    @override
    def find_unread_fields(self, element: Element) -> list[str]:
        """Return the fields that are unknown, or have a value that is not of their kind."""
        element = element.drop_index_field()
        names = (column.name for column in self.fields.columns)
        values_by_field = dict(zip(names, _get_encoded_table(self.fields, element).T, strict=True))
        return sorted(
            name
            for name, indices in element.latest_indices_by_field.items()
            if name not in values_by_field
            or np.isnan(values_by_field[name][element.owners[indices]]).any()
        )

    @override
    def find_changed_fields(self, element: Element) -> list[str]:
        fitted_keys = [column.encoding_key for column in self.fields.columns]
        return [
            column.name
            for column in _fit_fields(element).columns
            if column.encoding_key not in fitted_keys
        ]

    @override
    def prune_vocabulary(self, remaining: Element) -> Self:
        field_statistics = [
            statistics.prune_values(
                apply_transform(values[~np.isnan(values)], self.log_units.get(column.name)),
                keep_range=self.options.metric == "gower",
            )
            for column, statistics, values in zip(
                self.fields.columns,
                self.field_statistics,
                _get_encoded_table(self.fields, remaining).T,
                strict=True,
            )
        ]
        fields = self.fields.prune_vocabulary(remaining)
        return self.model_copy(update={"fields": fields, "field_statistics": field_statistics})

    def _get_weights(self) -> Floats:
        return np.array(
            [self.options.weights.get(column.name, 1) for column in self.fields.columns], float
        )


def _fit_fields(element: Element) -> RecordEncoder:
    relative_dates = DAYS_FROM_INDEX in element.tuples.columns
    return RecordEncoder.fit(element.drop_index_field(), relative_dates=relative_dates)


def _get_numeric_names(fields: RecordEncoder) -> list[str]:
    return [column.name for column in fields.columns if column.kind == "numeric"]


def _get_encoded_table(fields: RecordEncoder, element: Element) -> Floats:
    """Return `fields.encode(element)`, cached for the fit, the packing and the suspects."""
    return element.get_or_compute(fields.model_dump_json(), lambda: fields.encode(element))
