"""Two objects' series, with the points that DTW matched."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self, TypedDict

import numpy as np
from pydantic import Field
lazy from matplotlib.collections import LineCollection

from simfuse.core.elements.series.alignment import compute_warping_path
from simfuse.core.elements.series.channels import align_channels, get_elapsed_times
from simfuse.core.elements.series.measure import SeriesMeasure
from simfuse.core.fusion.fusion import Fusion
from simfuse.core.plotting.figure import GRAY, format_label, get_color, open_canvas
from simfuse.core.utils.array_types import Floats, Indices
from simfuse.core.utils.json_schema import publish_as
from simfuse.errors import Invalid, NotFound

_MAX_CHANNELS = 4
_MAX_LINKS = 400
_MAX_MARKERS = 150
_SECONDS_PER_DAY = 86_400


class AlignedSeries(TypedDict):
    """One object's series, as measured."""

    id: str
    times: Annotated[
        list[float], Field(description="If the clock is `date`, seconds from the first point")
    ]
    values: Annotated[
        list[float] | list[list[float | None]],
        Field(description="By point, and by channel if the series has channels"),
    ]


class AlignmentContent(TypedDict):
    """Two objects' series and their warping path."""

    element: str
    unit: str | None
    clock: Literal["number", "date"]
    channels: list[str]
    a: AlignedSeries
    b: AlignedSeries
    path: Annotated[list[list[int]], Field(description="The indices of each two matched points")]
    distance: Annotated[
        np.float32, publish_as(float | None), Field(description="The element's scaled distance")
    ]


@dataclass(frozen=True)
class Series:
    """One object's points. `values` has shape (point_count, channel_count) and is unscaled."""

    id: str
    times: Floats
    values: Floats


@dataclass(frozen=True)
class Alignment:
    """The DTW alignment of two series. `path` has shape (step_count, 2)."""

    element: str
    unit: str | None
    has_dates: bool
    channels: list[str]
    a: Series
    b: Series
    path: Indices
    distance: np.float32

    @classmethod
    def from_fusion(cls, fusion: Fusion, element: str, a: str, b: str) -> Self:
        """Align the series `element` of the objects `a` and `b`.

        Raises `NotFound` for an unknown element or object, and `Invalid` for another type.
        """
        measure = fusion.measures.get(element)
        if measure is None:
            raise NotFound(f"This fusion does not measure an element {element!r}.")
        if not isinstance(measure, SeriesMeasure):
            raise Invalid(f"The element {element!r} is not a series, so it has no alignment.")
        indices, element_data = fusion.cohort.get_indices([a, b]), fusion.cohort.elements[element]
        packed = fusion.snapshot.packed[list(fusion.measures).index(element)]
        series, scaled_values = [], []
        for id_, index in zip((a, b), indices, strict=True):
            object_points, values = align_channels(
                element_data.filter_tuples(element_data.owners == index), list(measure.channels)
            )
            series.append(Series(id_, get_elapsed_times(object_points), values))
            scaled_values.append(packed.values64[packed.starts[index] : packed.starts[index + 1]])
        return cls(
            element,
            unit=element_data.schema.unit,
            has_dates=element_data.schema.clock == "date",
            channels=list(measure.channels),
            a=series[0],
            b=series[1],
            path=compute_warping_path(scaled_values[0], scaled_values[1], measure.options.band),
            distance=fusion.get_element_distances(element, indices[:1], indices[1:])[0, 0],
        )

    def describe(self) -> AlignmentContent:
        """Return the numbers behind the plot."""

        def describe_series(series: Series) -> AlignedSeries:
            values = series.values[:, 0] if self.channels == [""] else series.values
            return {"id": series.id, "times": series.times.tolist(), "values": values.tolist()}

        return {
            "element": self.element,
            "unit": self.unit,
            "clock": "date" if self.has_dates else "number",
            "channels": [] if self.channels == [""] else self.channels,
            "a": describe_series(self.a),
            "b": describe_series(self.b),
            "path": self.path.tolist(),
            "distance": self.distance,
        }

    def render_png(self) -> bytes:
        """Render each channel twice: over time with its matches, and along the warping path."""
        channels = self.channels[:_MAX_CHANNELS]
        with open_canvas(11, 1.4 + 3.2 * len(channels) ** 0.7) as canvas:
            grid = canvas.figure.subplots(
                len(channels), 2, sharey="row", sharex="col", squeeze=False, width_ratios=[3, 2]
            )
            for channel, (time_axes, warped_axes) in enumerate(grid):
                lines = self._draw_channel(channel, time_axes, warped_axes)
                unit = f" ({format_label(self.unit, 12)})" if self.unit else ""
                time_axes.set_ylabel(format_label(channels[channel] or self.element) + unit)
            grid[0, 0].set_title("As measured; grey joins the matched points", fontsize=10)
            grid[0, 1].set_title("Warped onto each other", fontsize=10)
            grid[-1, 0].set_xlabel(
                "Days from each series' first point" if self.has_dates else "Time"
            )
            grid[-1, 1].set_xlabel("Step of the warping path")
            grid[-1, 1].xaxis.get_major_locator().set_params(integer=True)
            names = [
                f"{format_label(series.id)} (points: {len(series.times):,})"
                for series in (self.a, self.b)
            ]
            canvas.figure.legend(lines, names, loc="outside lower center", ncols=2)
            canvas.figure.suptitle(self._format_title(), x=0.01, ha="left", fontsize=12)
            return canvas.render_png()

    def _format_title(self) -> str:
        summary = "no distance, as a series is missing"
        if not np.isnan(self.distance):
            summary = f"scaled distance {self.distance:.3g}"
        if len(self.channels) > _MAX_CHANNELS:
            summary += f" (the first {_MAX_CHANNELS} of {len(self.channels)} channels)"
        return f"{format_label(self.element)}: {summary}"

    def _draw_channel(self, channel: int, time_axes: Any, warped_axes: Any) -> list[Any]:
        lines, link_ends = [], []
        for side, series in enumerate((self.a, self.b)):
            times, values = (
                series.times / (_SECONDS_PER_DAY if self.has_dates else 1),
                series.values[:, channel],
            )
            style = {"color": get_color(side), "marker": "os"[side], "linewidth": 1.4}
            style["markersize"] = 3.5 if len(times) <= _MAX_MARKERS else 0
            lines += time_axes.plot(times, values, **style)
            steps = self.path[:, side]
            warped_axes.plot(values[steps], **style)
            link_ends.append(np.column_stack([times[steps], values[steps]]))
        links = np.stack(link_ends, axis=1)[:: len(self.path) // _MAX_LINKS + 1]
        time_axes.add_collection(LineCollection(list(links), colors=GRAY, linewidths=0.7, zorder=1))
        return lines
