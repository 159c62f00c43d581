"""The element types. Each is the module of its name, and is imported on first use.

A type's module defines `CODEC`, which parses and formats its values, and `MEASURE`, unless the type
never enters a distance. Their base classes, in `codec.py` and `measure.py`, list the properties
that a type declares.
"""

from collections.abc import Mapping
from functools import cache
from importlib import import_module
from typing import Any

from simfuse.core.data.schema import Schema
from simfuse.core.elements.codec import Codec
from simfuse.core.elements.measure import Measure
from simfuse.errors import Invalid

# These names are stored in schemas, and published as the enum of `Declaration.type`.
TYPES = ("image", "label", "series", "set", "structured", "text", "vector")


@cache
def get_measure_class(type_name: str) -> type[Measure[Any]] | None:
    """Return the measure class of a type in `TYPES`, or None if it never enters a distance."""
    return getattr(import_module(f"{__name__}.{type_name}"), "MEASURE", None)


@cache
def get_codec(type_name: str) -> Codec:
    """Return the codec of a type in `TYPES`."""
    codec: Codec = import_module(f"{__name__}.{type_name}").CODEC
    return codec


def resolve_record_element(schemas: Mapping[str, Schema], element: str | None) -> str:
    """Return `element`, which must have fields, or the only such element if it is None."""
    names = sorted(name for name, schema in schemas.items() if get_codec(schema.type).has_fields)
    if element is None and len(names) == 1:
        return names[0]
    if element is None or element not in names:
        raise Invalid(f"element: name one of the structured elements {names}, or a `fusion`.")
    return element
