"""Reject a spec whose job would fail, as far as the stored counts and labels show."""

from collections.abc import Mapping

from simfuse.core.data.schema import Schema, get_schemas
from simfuse.core.elements import get_codec
from simfuse.core.fusion.spec import FusionSpec
from simfuse.core.fusion.weight_learning import validate_class_count
from simfuse.errors import Invalid
from simfuse.services.context import Context
from simfuse.services.datasets import cohort_reader
from simfuse.store.data.datasets import Dataset
from simfuse.store.data.elements import StoredElement


def validate_fusion_spec(
    spec: FusionSpec, dataset: Dataset, stored_elements: Mapping[str, StoredElement]
) -> None:
    """Raise `Invalid` for bad `objects`, field weights, `time.index` or `min_coverage`."""
    weighted_elements = [stored_elements[name] for name in spec.weighted_elements]
    if spec.objects == []:
        raise Invalid("objects: the list is empty. Give at least one id, or omit it to fuse all.")
    for element in weighted_elements:
        if get_codec(element.schema.type).has_fields:
            _validate_field_weights(element, spec.elements[element.name]["weights"])
    if index := spec.time and spec.time.resolve_index(get_schemas(stored_elements)):
        _validate_index(stored_elements[index[0]].schema, index[1])
    elif spec.objects is None and all(
        element.objects / dataset.objects < spec.min_coverage for element in weighted_elements
    ):
        raise Invalid(f"min_coverage: no element has a coverage of {spec.min_coverage}.")


def validate_weight_label(
    context: Context, dataset: Dataset, spec: FusionSpec, schemas: Mapping[str, Schema]
) -> None:
    """Raise `Invalid` unless `learn_weights` has two classes among the objects to be fused."""
    if (label := spec.learn_weights) is None:
        return
    index = spec.time.resolve_index(schemas) if spec.time else None
    names = [label, index[0]] if index else [label]
    _, cohort = cohort_reader.read_cohort(context, dataset.id, elements=names, ids=spec.objects)
    if spec.time and index:
        cohort = spec.time.apply(cohort)
    validate_class_count(label, cohort.get_labels(label))


def _validate_field_weights(element: StoredElement, weights: Mapping[str, float]) -> None:
    fields = element.schema.fields.keys() | element.schema.tallies.keys()
    if unknown_fields := sorted(weights.keys() - fields):
        raise Invalid(f"elements.{element.name}.weights: there is no field {unknown_fields[0]!r}.")
    if fields and not any(weights.get(field, 1) for field in fields):
        raise Invalid(f"elements.{element.name}.weights: every field has weight 0.")


def _validate_index(schema: Schema, field: str) -> None:
    if not get_codec(schema.type).has_fields:
        if schema.clock != "date":
            raise Invalid(f"time.index: the {schema.type} element has no dates.")
        return
    declaration, type_counts = schema.fields.get(field), schema.tallies.get(field)
    if not (declaration.kind == "date" if declaration else type_counts and type_counts.dates):
        raise Invalid(f"time.index: there is no field {field!r} that holds dates.")
