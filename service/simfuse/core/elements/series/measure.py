"""The distance between series: DTW on values that are z-normalized over the cohort."""

from typing import Any, Self, override

import numpy as np
import polars as pl
from pydantic import Field

from simfuse.core.data.element import Element
from simfuse.core.data.outliers import FieldStatistics
from simfuse.core.elements.common.transform import (
    TransformOption,
    apply_transform,
    describe_transforms,
    fit_scale,
    resolve_transforms,
)
from simfuse.core.elements.measure import NO_SUSPECTS, Measure, MeasureSettings
from simfuse.core.elements.series.channels import (
    align_channels,
    get_elapsed_times,
    normalize_each_series,
    split_channels,
    summarize_channel,
)
from simfuse.core.elements.series.dtw import NO_BAND
from simfuse.core.elements.series.precision import (
    PackedSeries,
    compute_dtw_distances,
    estimate_float32_limit,
)
from simfuse.core.utils.array_types import Distances, Floats, Indices
from simfuse.core.utils.base_model import Model

SECONDS_PER_DTW_CELL = 4e-11


class SeriesOptions(Model):
    """The options of a series element's distance."""

    band: int | None = Field(
        default=None, ge=0, le=10**6, description="Sakoe-Chiba radius, in points"
    )
    time_gap: float = Field(
        default=0, ge=0, le=1e6, description="What a gap in time costs, against one in value"
    )
    normalize_each: bool = Field(default=False, description="Compare shapes, not levels")
    transform: TransformOption = None


class SeriesMeasure(Measure[PackedSeries]):
    """The DTW distance, with all channels on one warping path."""

    Options = SeriesOptions
    has_redundant_summaries = True

    options: SeriesOptions
    length_under_root: bool
    channels: dict[str, FieldStatistics]
    time: FieldStatistics = FieldStatistics()
    float32_limit: float = Field(default=0, alias="float32_reach")
    log_units: dict[str, float] = {}  # by channel, for those on a log scale

    @classmethod
    @override
    def fit(cls, element: Element, options: SeriesOptions, settings: MeasureSettings) -> Self:
        element_channels = split_channels(element)
        # A log scale would make a shape depend on its level, which `normalize_each` is to remove.
        default = "none" if options.normalize_each else settings.transform
        transforms = resolve_transforms(
            options.transform, default, element_channels, element.schema.channels
        )
        scales = {
            name: fit_scale(
                channel.tuples["number"].to_numpy(), transforms[name], fenced=settings.fences
            )
            for name, channel in element_channels.items()
        }
        measure = cls(
            options=options,
            length_under_root=settings.dtw_length == "root",
            channels={name: statistics for name, (statistics, _) in scales.items()},
            log_units={name: unit for name, (_, unit) in scales.items() if unit is not None},
            time=FieldStatistics.fit(get_elapsed_times(element), fenced=False)
            if options.time_gap
            else FieldStatistics(),
        )
        float32_limit = estimate_float32_limit(
            *measure._normalize_values(element), np.flatnonzero(measure.get_clean_mask(element))
        )
        return measure.model_copy(update={"float32_limit": float32_limit})

    @classmethod
    @override
    def estimate_seconds(cls, object_count: int, tuple_count: int) -> float:
        return tuple_count**2 * SECONDS_PER_DTW_CELL

    @override
    def pack(self, element: Element) -> PackedSeries:
        return PackedSeries.from_values(*self._normalize_values(element), self.float32_limit)

    @override
    def compute_distances(
        self,
        left: PackedSeries,
        rows: Indices,
        right: PackedSeries,
        columns: Indices,
        out: Distances,
    ) -> None:
        band = NO_BAND if self.options.band is None else self.options.band
        compute_dtw_distances(left, rows, right, columns, band, self.length_under_root, out)

    @override
    def find_suspects(self, element: Element) -> pl.DataFrame:
        frames = [NO_SUSPECTS]
        for name, channel in split_channels(element).items():
            values = channel.tuples["number"].to_numpy()
            is_suspect = self.channels.get(name, FieldStatistics()).find_suspects(values)
            if is_suspect.any():
                columns = {
                    "owner": channel.owners[is_suspect],
                    "field": name,
                    "value": values[is_suspect],
                }
                frames.append(pl.DataFrame(columns))
        return pl.concat(frames)

    @override
    def compute_summaries(self, element: Element) -> dict[str, Floats]:
        element_channels = split_channels(element)
        return {
            f"{name} {statistic}".strip(): values
            for name in self.channels
            for statistic, values in summarize_channel(
                element_channels.get(name) or element.filter_tuples(pl.lit(False))
            ).items()
        }

    @override
    def describe_choices(self) -> dict[str, Any]:
        transforms = describe_transforms(self.channels, self.log_units)
        return {"transform": transforms[""] if list(transforms) == [""] else transforms}

    @override
    def find_unread_fields(self, element: Element) -> list[str]:
        element_channels = split_channels(element) if len(element.tuples) else {}
        return [name for name in element_channels if name not in self.channels]

    @override
    def prune_vocabulary(self, remaining: Element) -> Self:
        remaining_channels, pruned = split_channels(remaining), {}
        for name, statistics in self.channels.items():
            channel = remaining_channels.get(name)
            values = np.empty(0) if channel is None else channel.tuples["number"].to_numpy()
            pruned[name] = statistics.prune_values(
                apply_transform(values, self.log_units.get(name))
            )
            if len(self.channels) > 1 and len(values):  # a missing channel is imputed by its mean
                pruned[name] = pruned[name].model_copy(update={"mean": statistics.mean})
        time = self.time
        if self.options.time_gap:
            time = time.prune_values(get_elapsed_times(remaining))
        return self.model_copy(update={"channels": pruned, "time": time})

    def _normalize_values(self, element: Element) -> tuple[Floats, Indices]:
        """Return `values[point, channel]` and each object's offset. `time_gap` adds a channel."""
        aligned, values = align_channels(element, list(self.channels))
        if self.log_units:
            units = map(self.log_units.get, self.channels)
            values = np.column_stack(list(map(apply_transform, values.T, units, strict=True)))
        if self.options.normalize_each:
            values = normalize_each_series(values, aligned.owners)
        else:
            channel_statistics = self.channels.values()
            values = (values - [statistics.mean for statistics in channel_statistics]) / [
                statistics.deviation for statistics in channel_statistics
            ]
        if len(self.channels) > 1:
            values = np.nan_to_num(values)  # a channel that an object lacks lies at the mean
        if self.options.time_gap:
            times = (get_elapsed_times(aligned) - self.time.mean) / self.time.deviation
            values = np.column_stack([values, times * self.options.time_gap])
        return np.ascontiguousarray(values), aligned.starts
