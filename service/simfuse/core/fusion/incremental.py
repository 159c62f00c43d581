"""Apply the scales of a base fusion to a cohort that has changed."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from simfuse.core.data.cohort import Cohort
from simfuse.core.data.element import Element
from simfuse.core.data.schema import Schema, get_schemas
from simfuse.core.elements import get_measure_class
from simfuse.core.fusion.result import FusionLeftOut
from simfuse.core.fusion.snapshot import Snapshot
from simfuse.core.fusion.spec import FusionSpec
from simfuse.core.utils.array_types import Indices, Mask
from simfuse.errors import Invalid

OVERRIDABLE_OPTIONS = {"base", "follow", "store", "weights"}


def inherit_spec(base: FusionSpec, spec: FusionSpec) -> FusionSpec:
    """Return the `base` spec with the `OVERRIDABLE_OPTIONS` of `spec`.

    Raises `Invalid` if `spec` changes any other option, as the scales depend on those.
    """
    for name in sorted(spec.model_fields_set - OVERRIDABLE_OPTIONS):
        if not _matches_resolved(getattr(spec, name), getattr(base, name)):
            raise Invalid(
                f"`{name}` must equal the base fusion's value, because the scales of base "
                f"{spec.base!r} depend on it."
            )
    for name, weight in spec.weights.items():
        if name not in base.elements or (weight > 0) != (base.weights.get(name, 1) > 0):
            raise Invalid(f"weights: with a base, {name!r} can be neither added nor dropped.")
    # Learned weights stay marked as such, so that a classifier learns them again in each fold.
    weight_label = spec.learn_weights if spec.weights else base.learn_weights
    missing_names = sorted(set(base.weighted_elements) - spec.weights.keys())
    if base.learn_weights and not weight_label and missing_names:
        raise Invalid(
            f"weights: base fusion {spec.base!r} has learned weights, so `weights` must be empty "
            f"or include every weighted element. Missing: {missing_names}."
        )
    return base.model_copy(
        update={
            "weights": base.weights | spec.weights,
            "learn_weights": weight_label,
            "base": spec.base,
            "follow": spec.follow,
            "store": spec.store,
        }
    )


def validate_base_schemas(base: Snapshot, schemas: Mapping[str, Schema]) -> None:
    """Raise `Invalid` if a measured element's type, clock, length or unit differs from `base`."""
    for name in sorted(base.measures.keys() & schemas.keys()):
        previous, current = base.schemas[name], schemas[name]
        fields = ("", *previous.units, *current.units)
        properties = [
            ("type", previous.type, current.type),
            ("kind of time", previous.clock, current.clock),
            ("length", previous.length, current.length),
            *(("unit", previous.get_unit(field), current.get_unit(field)) for field in fields),
        ]
        for property_name, old, new in properties:
            if old and new and old != new:
                raise Invalid(
                    f"The {property_name} of {name!r} has changed from {old} to {new} since the "
                    "base, whose scales no longer apply: fuse without `base`."
                )


def update_snapshot(
    base: Snapshot, spec: FusionSpec, ids: Sequence[str], updates: Cohort
) -> tuple[Snapshot, Mask]:
    """Return the objects of `base` that are still in `ids`, with `updates` added or replaced.

    The returned mask marks the objects whose distances may have changed. A change to a label, or
    to a value outside the time window, does not count.
    """
    if spec.objects is not None:
        updates = updates.filter_objects(updates.get_id_mask(spec.objects))
    base = _update_schemas(base, updates)
    retained = base.cohort.filter_objects(
        base.cohort.get_id_mask(ids) & ~base.cohort.get_id_mask(updates.ids)
    )
    added = base.transform_new_objects(updates).cohort
    merged = Cohort(sorted([*retained.ids, *added.ids]), {})
    if len(merged) == 0:
        raise Invalid("There are no objects to fuse.")
    retained_indices, added_indices = (
        merged.get_indices(retained.ids),
        merged.get_indices(added.ids),
    )
    elements = {
        name: _merge_elements(
            retained.elements[name].reindex_objects(retained_indices, len(merged)),
            added.elements[name].reindex_objects(added_indices, len(merged)),
        )
        for name in base.cohort.elements
    }
    base_indices = np.array([base.cohort.index_by_id.get(id_, -1) for id_ in added.ids], np.intp)
    is_unchanged = base_indices >= 0
    for name in base.measures:
        previous, current = base.cohort.elements[name], added.elements[name]
        is_unchanged = _find_unchanged(previous, base_indices, current, is_unchanged)
    changed_mask = np.zeros(len(merged), bool)
    changed_mask[added_indices] = ~is_unchanged
    selected_count = len(ids if spec.objects is None else set(ids) & set(spec.objects))
    left_out = FusionLeftOut(
        objects_without_index=selected_count - len(merged), untimed={}, sparse_elements=[]
    )
    cohort = Cohort(merged.ids, elements)
    return replace(base, cohort=cohort, spec=spec, left_out=left_out), changed_mask


def list_unmeasured_elements(snapshot: Snapshot) -> list[str]:
    """Return the elements without a scale that a new fit would measure, unless they are sparse."""
    spec = snapshot.spec
    return [
        name
        for name, schema in snapshot.schemas.items()
        if name not in snapshot.measures
        and get_measure_class(schema.type)
        and spec.weights.get(name, spec.only is None or name in spec.only)
    ]


def select_elements_to_recount(snapshot: Snapshot) -> set[str]:
    """Return the elements that `recount_left_out` needs in full, which no snapshot holds."""
    names = set(list_unmeasured_elements(snapshot) if snapshot.spec.min_coverage else ())
    if (window := snapshot.spec.time) is None:
        return names
    schemas = get_schemas(snapshot.cohort.elements)
    names |= {name for name, schema in schemas.items() if window.requires_times(name, schema)}
    index = window.resolve_index(schemas)
    return names | {index[0]} if names and index else names


def recount_left_out(snapshot: Snapshot, unfiltered: Cohort) -> Snapshot:
    """Return `snapshot` with the sparse elements and the untimed counts of `unfiltered`."""
    spec = snapshot.spec
    left_out = snapshot.left_out.copy()
    left_out["untimed"] = spec.time.count_untimed_tuples(unfiltered) if spec.time else {}
    elements = (spec.time.apply(unfiltered) if spec.time else unfiltered).elements
    left_out["sparse_elements"] = [
        name
        for name in sorted(elements.keys() & list_unmeasured_elements(snapshot))
        if elements[name].present.mean() < spec.min_coverage
    ]
    return replace(snapshot, left_out=left_out)


def _matches_resolved(requested: object, resolved: object) -> bool:
    """Return whether an option equals its resolved form, which is sorted and has every default."""
    if isinstance(requested, dict) and isinstance(resolved, dict):
        return all(
            key in resolved and _matches_resolved(requested[key], resolved[key])
            for key in requested
        )
    if isinstance(requested, list) and isinstance(resolved, list):
        return set(map(str, requested)) == set(map(str, resolved))
    return requested == resolved


def _update_schemas(base: Snapshot, updates: Cohort) -> Snapshot:
    """Return `base` with the current schemas, and the unmeasured elements that a new fit keeps."""
    schemas = get_schemas(updates.elements)
    validate_base_schemas(base, schemas)
    elements = {
        name: Element(element.schema, element.tuples.clear(), len(base.cohort))
        for name, element in updates.elements.items()
        if base.spec.is_always_retained(name, element.schema)
    }
    elements |= {
        name: element
        for name, element in base.cohort.elements.items()
        if name in elements or name in base.measures
    }
    schemas = {name: base.schemas[name] for name in base.measures} | schemas
    return replace(base, cohort=Cohort(base.cohort.ids, elements), schemas=schemas)


def _find_unchanged(
    previous: Element, previous_indices: Indices, current: Element, candidate_mask: Mask
) -> Mask:
    """Return the candidates in `current` whose tuples equal those at `previous_indices`."""
    if not candidate_mask.any() or previous.tuples.columns != current.tuples.columns:
        return np.zeros_like(candidate_mask)
    has_same_count = np.diff(previous.starts)[previous_indices] == np.diff(current.starts)
    is_unchanged: Mask = candidate_mask & has_same_count
    rows = np.flatnonzero(is_unchanged[current.owners])
    owners = current.owners[rows]
    previous_rows = rows - current.starts[owners] + previous.starts[previous_indices[owners]]
    for column in current.tuples.columns[1:]:
        differs = current.tuples[column][rows].ne_missing(previous.tuples[column][previous_rows])
        is_unchanged[owners[differs.to_numpy()]] = False
    return is_unchanged


def _merge_elements(retained: Element, added: Element) -> Element:
    if len(retained.tuples) == 0:
        return added
    tuples: pl.DataFrame = retained.tuples.merge_sorted(added.tuples, "owner").rechunk()
    return replace(added, tuples=tuples)
