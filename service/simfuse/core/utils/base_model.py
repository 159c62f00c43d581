"""The base class of every spec, set of options and fitted state."""

from collections.abc import Mapping, Sequence

from pydantic import BaseModel, ConfigDict

from simfuse.core.utils.caching import locked_cached_property


class Model(BaseModel):
    """An immutable model that rejects unknown fields, NaN and infinity."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        serialize_by_alias=True,
        validate_by_name=True,
        ignored_types=(locked_cached_property,),
    )


def get_non_default_options(spec: Model) -> set[str]:
    """Return the fields that differ from their defaults.

    `model_fields_set` cannot be used, because a stored spec sets every field.
    """
    return {name for name, value in spec if value != type(spec).model_fields[name].default}


def validate_method_options(
    spec: Model, method: str, methods_by_option: Mapping[str, Sequence[str]]
) -> None:
    """Raise `ValueError` if `spec` sets an option that `method` would ignore.

    `methods_by_option` has the methods that read each method-specific option.
    """
    for name in sorted(get_non_default_options(spec) & methods_by_option.keys()):
        if method not in methods_by_option[name]:
            methods = " or ".join(methods_by_option[name])
            raise ValueError(f"`{name}` is for the method {methods}")
