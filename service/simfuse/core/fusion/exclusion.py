"""A fusion without some of its elements or fields, on the same scales."""

from collections.abc import Sequence
from dataclasses import replace

from simfuse.core.elements import get_codec
from simfuse.core.elements.structured.measure import StructuredMeasure
from simfuse.core.elements.structured.selection import exclude_fields, get_field_weights
from simfuse.core.fusion.fusion import Fusion
from simfuse.errors import Invalid


def exclude_inputs(fusion: Fusion, ignore: Sequence[str]) -> Fusion:
    """Return the fusion with none of the inputs in `ignore`, each `element` or `element.field`.

    Raises `Invalid` if a name is unknown, or if no input remains.
    """
    if not ignore:
        return fusion
    return fusion.variants.get_or_compute(
        tuple(ignore), lambda: _build_without_inputs(fusion, ignore)
    )


def _build_without_inputs(fusion: Fusion, ignore: Sequence[str]) -> Fusion:
    _validate_names(fusion, ignore)
    measures = {name: measure for name, measure in fusion.measures.items() if name not in ignore}
    has_new_measure = False
    for name, measure in list(measures.items()):
        if not isinstance(measure, StructuredMeasure):
            continue
        if fields := [field for field in get_field_weights(measure) if f"{name}.{field}" in ignore]:
            if (reduced_measure := exclude_fields(measure, fields)) is None:
                del measures[name]
            else:
                measures[name], has_new_measure = reduced_measure, True
    if not measures:
        raise Invalid("ignore: it names every input of the fusion, but at least one must remain.")
    weights = {name: fusion.weights[name] for name in measures}
    fusion = replace(fusion.select_elements(measures), weights=weights)
    if not has_new_measure:
        return fusion
    means = fusion.object_means
    anchors = replace(means.anchors, measures=measures) if means else None
    return fusion.apply_to(replace(fusion.snapshot, measures=measures), anchors)


def _validate_names(fusion: Fusion, ignore: Sequence[str]) -> None:
    """Raise `Invalid` for a label or an unknown name. An unmeasured input is accepted."""
    known_names = set()
    for name, schema in fusion.snapshot.schemas.items():
        codec = get_codec(schema.type)
        if not codec.is_label:
            known_names.add(name)
        if codec.has_fields:
            known_names.update(f"{name}.{field}" for field in (*schema.fields, *schema.tallies))
    for name, measure in fusion.measures.items():
        if isinstance(measure, StructuredMeasure):
            known_names.update(f"{name}.{field}" for field in get_field_weights(measure))
    if unknown_names := [name for name in ignore if name not in known_names]:
        raise Invalid(
            f"ignore: the fusion has no input {unknown_names[0]!r}. "
            "Name an element, or a field of a structured element as `element.field`."
        )
