"""A cohort filtered by a spec, with a fitted measure per element: the input of every block."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from simfuse.core.data.cohort import Cohort
from simfuse.core.data.element import Element
from simfuse.core.data.schema import Clock, Schema, get_schemas
from simfuse.core.elements import get_measure_class
from simfuse.core.elements.measure import Measure
from simfuse.core.elements.structured.selection import select_measured
from simfuse.core.fusion.presence import FieldBits
from simfuse.core.fusion.result import FusionLeftOut
from simfuse.core.fusion.spec import FORMER_DEFAULTS, FusionSpec
from simfuse.core.utils.array_types import Floats
from simfuse.core.utils.caching import Memoizing, locked_cached_property
from simfuse.core.utils.serialization import load_json, save_json
from simfuse.errors import Invalid

MAX_FAST_PAIR_COST = 2**21  # tuples times tuples
MIN_DEFAULT_WEIGHT = 1e-9  # of an element with coverage 0, so that the weights have a positive sum


@dataclass(frozen=True)
class Snapshot(Memoizing):
    """A cohort and its fitted measures. New objects are a snapshot too, with the same measures.

    `schemas` are those from before the time window, and are used to parse new objects. `left_out`
    counts what the spec removed. `coverages` has each measured element's coverage at the fit under
    `default_weight: coverage`, and is otherwise empty.
    """

    cohort: Cohort
    spec: FusionSpec
    measures: Mapping[str, Measure[Any]]
    schemas: Mapping[str, Schema]
    left_out: FusionLeftOut
    coverages: Mapping[str, float]

    @classmethod
    def fit(cls, cohort: Cohort, spec: FusionSpec) -> Self:
        """Apply `spec` to `cohort` and fit the measures.

        Raises `Invalid` if `spec` does not match the elements, or leaves no object or element.
        """
        schemas = get_schemas(cohort.elements)
        spec = spec.resolve(schemas)
        if spec.objects is not None:
            cohort = cohort.filter_objects(cohort.get_id_mask(spec.objects))
        weighted_names = spec.weighted_elements
        unfiltered = _select_required_elements(cohort, weighted_names, spec)
        cohort = _apply_window(unfiltered, spec)
        if len(cohort) == 0:
            cause = ": none has the index date" if len(unfiltered) else ""
            raise Invalid(f"There are no objects to fuse{cause}.")
        sparse_names = [
            name
            for name in weighted_names
            if cohort.elements[name].present.mean() < spec.min_coverage
        ]
        if sparse_names == weighted_names:
            raise Invalid(f"No element has a coverage of {spec.min_coverage}.")
        measures = {
            name: _fit_measure(name, cohort.elements[name], spec)
            for name in weighted_names
            if name not in sparse_names
        }
        left_out: FusionLeftOut = {
            "objects_without_index": len(unfiltered) - len(cohort),
            "untimed": spec.time.count_untimed_tuples(unfiltered) if spec.time else {},
            "sparse_elements": sparse_names,
        }
        coverages = {
            name: float(select_measured(measure, cohort.elements[name]).present.mean())
            for name, measure in measures.items()
            if spec.default_weight == "coverage"
        }
        return cls(
            _select_required_elements(cohort, measures, spec),
            spec,
            measures,
            schemas,
            left_out,
            coverages,
        )

    @property
    def spec_weights(self) -> dict[str, float]:
        """Each measured element's weight before any is learned."""
        return {
            name: self.spec.weights.get(name, self.coverages.get(name) or MIN_DEFAULT_WEIGHT)
            for name in self.measures
        }

    @locked_cached_property
    def packed(self) -> list[Any]:
        """Each element's values as its measure's kernel reads them, in the order of `measures`."""
        return [measure.pack(self.cohort.elements[name]) for name, measure in self.measures.items()]

    @locked_cached_property
    def field_bits(self) -> dict[int, FieldBits]:
        """By element index: the fields that each object has, where presence can be a fraction."""
        if self.spec.missing_fill != "object_mean":
            return {}
        return {
            index: FieldBits.from_mask(*present_fields)
            for index, (name, measure) in enumerate(self.measures.items())
            if (present_fields := measure.find_present_fields(self.cohort.elements[name]))
        }

    def compute_time_spans(self, clock: Clock) -> tuple[Floats, Floats]:
        """Return each object's first and last measured time on `clock`; NaN if it has none."""
        first, last = np.full((2, len(self.cohort)), np.nan)
        for name in self.measures:
            element = self.cohort.elements[name]
            if element.schema.clock == clock and len(element.tuples):
                times = element.tuples["time"].to_numpy()
                is_timed = np.isfinite(times)
                np.fmin.at(first, element.owners[is_timed], times[is_timed])
                np.fmax.at(last, element.owners[is_timed], times[is_timed])
        return first, last

    @locked_cached_property
    def median_time_span(self) -> tuple[float, float]:
        """The median first and last time, over the elements with numeric times."""
        first, last = self.compute_time_spans("number")
        return _compute_median(first), _compute_median(last)

    @locked_cached_property
    def median_duration_seconds(self) -> float:
        """The median duration of an object's data, over the elements with calendar dates."""
        first, last = self.compute_time_spans("date")
        return _compute_median(last - first)

    @property
    def has_fast_pairs(self) -> bool:
        """Whether the values are packed, and no pair takes more than a few milliseconds."""
        return "packed" in vars(self) and self.max_pair_cost <= MAX_FAST_PAIR_COST

    @locked_cached_property
    def max_pair_cost(self) -> int:
        """An upper bound of one pair's work, in tuples times tuples."""
        elements = (self.cohort.elements[name] for name in self.measures)
        return sum(int(np.diff(element.starts).max(initial=0)) ** 2 for element in elements)

    @property
    def nbytes(self) -> int:
        """The estimated memory use: the tuples, their packed form and derived values."""
        return 3 * sum(
            int(element.tuples.estimated_size()) for element in self.cohort.elements.values()
        )

    def transform_new_objects(self, objects: Cohort) -> Self:
        """Return `objects` with this snapshot's time window and measures."""
        elements = {
            name: objects.elements.get(name)
            or Element(self.schemas[name], element.tuples.clear(), len(objects))
            for name, element in self.cohort.elements.items()
        }
        cohort = Cohort(objects.ids, elements)
        if self.spec.time:
            self.spec.time.validate_schemas(get_schemas(elements))
        return replace(self, cohort=_apply_window(cohort, self.spec))

    def count_uncut(self) -> dict[str, int]:
        """Count the objects whose measured value passed the window because it has no time.

        The keys are `element` or `element.field`. Without a window there are none.
        """
        return {
            f"{name}.{field}" if field else name: object_count
            for name, measure in (self.measures.items() if self.spec.time else ())
            for field, object_count in measure.count_untimed(self.cohort.elements[name]).items()
            if object_count
        }

    def list_unread_fields(self) -> list[str]:
        """Return the fields and channels, as `element.field`, whose values enter no distance."""
        return [
            f"{name}.{field}"
            for name, measure in self.measures.items()
            for field in measure.find_unread_fields(self.cohort.elements[name])
        ]

    def clear_ids(self) -> Self:
        """Return the objects with empty ids, so that none is taken for a stored object."""
        return replace(self, cohort=Cohort([""] * len(self.cohort), self.cohort.elements))

    def drop_objects(self, ids: Collection[str]) -> Self:
        """Remove these objects from the cohort, the spec and the measures' vocabularies."""
        cohort = self.cohort.drop_objects(ids)
        spec = self.spec
        if spec.objects is not None:
            spec = spec.model_copy(
                update={"objects": [id_ for id_ in spec.objects if id_ not in ids]}
            )
        measures = {
            name: measure.prune_vocabulary(cohort.elements[name])
            for name, measure in self.measures.items()
        }
        return replace(self, cohort=cohort, spec=spec, measures=measures)

    def save(self, directory: Path) -> None:
        """Write the cohort and `snapshot.json` to `directory`."""
        self.cohort.save(directory)
        content = {
            "spec": self.spec.model_dump(mode="json"),
            "measures": {
                name: measure.model_dump(mode="json") for name, measure in self.measures.items()
            },
            "schemas": {
                name: schema.model_dump(mode="json") for name, schema in self.schemas.items()
            },
            "left_out": self.left_out,
            "coverages": self.coverages,
        }
        save_json(directory / "snapshot.json", content)

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Read what `save` wrote."""
        cohort, saved = Cohort.load(directory), load_json(directory / "snapshot.json")
        measures = {
            name: _get_measure_type(cohort.elements[name]).model_validate(state)
            for name, state in saved["measures"].items()
        }
        schemas = {name: Schema(**schema) for name, schema in saved["schemas"].items()}
        spec = FusionSpec(**FORMER_DEFAULTS | saved["spec"])
        return cls(cohort, spec, measures, schemas, saved["left_out"], saved.get("coverages", {}))


def _apply_window(cohort: Cohort, spec: FusionSpec) -> Cohort:
    if spec.time is None:
        return cohort
    return spec.time.apply(cohort, relative_dates=spec.date_fields == "relative")


def _compute_median(values: Floats) -> float:
    return 0 if np.isnan(values).all() else float(np.nanmedian(values))


def _get_measure_type(element: Element) -> type[Measure[Any]]:
    measure = get_measure_class(element.schema.type)
    assert measure is not None  # a resolved spec names no label
    return measure


def _fit_measure(name: str, element: Element, spec: FusionSpec) -> Measure[Any]:
    measure = _get_measure_type(element)
    try:
        return measure.fit(element, measure.Options.model_validate(spec.elements[name]), spec.rules)
    except Invalid as error:
        raise type(error)(f"elements.{name}: {error.detail}", **error.extra) from None


def _select_required_elements(
    cohort: Cohort, measured: Collection[str], spec: FusionSpec
) -> Cohort:
    elements = {
        name: element
        for name, element in cohort.elements.items()
        if name in measured or spec.is_always_retained(name, element.schema)
    }
    return Cohort(cohort.ids, elements)
