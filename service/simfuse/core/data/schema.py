"""The declared and inferred properties of an element."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, NamedTuple, Protocol, Self

from pydantic import AfterValidator, Field, model_validator

from simfuse.core.utils.base_model import Model

FieldKind = Literal["numeric", "categorical", "ordinal", "boolean", "date"]
Clock = Literal["number", "date"]

_INFERRED_PROPERTIES = {"unit", "units", "clock", "channels", "length", "other_units", "tallies"}


def _validate_bounds(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] > bounds[1]:
        raise ValueError(f"expected [lower, upper] with lower <= upper, got {list(bounds)}")
    return bounds


Bounds = Annotated[tuple[float, float], AfterValidator(_validate_bounds)]


class FieldSchema(Model):
    """The declaration of one field of a structured element."""

    kind: FieldKind
    levels: list[Annotated[str, Field(coerce_numbers_to_str=True, min_length=1)]] | None = None
    bounds: Bounds | None = None

    @model_validator(mode="after")
    def _validate_levels(self) -> Self:
        if self.kind == "ordinal" and not self.levels:
            raise ValueError("an ordinal field needs its levels, from lowest to highest")
        if self.levels and self.kind not in ("ordinal", "categorical"):
            raise ValueError(f"only ordinal and categorical fields have levels, not {self.kind}")
        if self.levels and len(set(self.levels)) < len(self.levels):
            raise ValueError(f"levels must be distinct, got {self.levels}")
        return self


class ValueTypeCounts(NamedTuple):
    """Counts of an undeclared field's values by type, for inference. The order is stored."""

    numbers: int = 0
    dates: int = 0
    total: int = 0
    quantities: int = 0  # the numbers that are neither 0 nor 1


class Schema(Model):
    """An element's type, with its declared and inferred properties."""

    type: str
    fields: dict[str, FieldSchema] = {}
    missing: list[float | str] = []
    bounds: Bounds | None = None
    unit: str | None = None
    units: dict[str, str] = {}  # by field or channel; overrides `unit`
    unit_aliases: dict[str, str] = {}
    clock: Clock | None = None
    channels: list[str] = []
    length: int | None = None  # of a vector
    other_units: dict[str, list[str]] = {}  # by field: the other units that values had
    tallies: dict[str, ValueTypeCounts] = {}

    def apply_declaration(self, declaration: Mapping[str, Any], *, keep_inferred: bool) -> Self:
        """Return the schema of `declaration`, with the inferred properties if `keep_inferred`."""
        inferred = self.model_dump(include=_INFERRED_PROPERTIES) if keep_inferred else {}
        if "unit" in declaration:
            inferred.pop("units", None)
        units = inferred.get("units", {}) | declaration.get("units", {})
        return self.model_validate({**inferred, **declaration, "units": units})

    def get_unit(self, field: str) -> str | None:
        """Return the unit of a field or channel, or else the element's unit."""
        return self.units.get(field, self.unit)

    def get_bounds(self, field: str) -> Bounds | None:
        """Return the bounds of a field, or else the element's bounds."""
        declared = self.fields.get(field)
        return (declared and declared.bounds) or self.bounds


class HasSchema(Protocol):
    """An element, in memory or stored."""

    @property
    def schema(self) -> Schema:
        """The element's schema."""


def get_schemas(elements: Mapping[str, HasSchema]) -> dict[str, Schema]:
    """Return the schema of each element, by name."""
    return {name: element.schema for name, element in elements.items()}
