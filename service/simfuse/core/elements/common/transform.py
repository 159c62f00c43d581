"""Compare a skewed quantity on a log scale: `asinh(x / unit)`, which is also defined for x <= 0."""

from collections.abc import Collection, Mapping
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from simfuse.core.data.outliers import MIN_VALUE_COUNT, FieldStatistics
from simfuse.core.utils.array_types import Floats
from simfuse.errors import Invalid

Transform = Literal["auto", "log", "none"]
TransformOption = Annotated[
    Transform | dict[str, Transform] | None,
    Field(description="Overrides the fusion's `transform`, for all fields or channels or by name"),
]

MIN_TAIL_RATIO = 2  # of the upper tail's length to the lower tail's, for `auto` to choose `log`
TAIL_FRACTION = 0.05


def resolve_transforms(
    option: TransformOption,
    default: Transform,
    names: Collection[str],
    known_names: Collection[str],
) -> dict[str, Transform]:
    """Return the transform of each of `names`. Raise `Invalid` if `option` has an unknown name."""
    if not isinstance(option, Mapping):
        return dict.fromkeys(names, option or default)
    if unknown := sorted(option.keys() - {*names, *known_names}):
        raise Invalid(
            f"transform: {unknown[0]!r} is not a numeric field or a channel. "
            f"Expected one of {sorted(filter(None, names))}."
        )
    return {name: option.get(name, default) for name in names}


def fit_scale(
    values: Floats, transform: Transform, *, fenced: bool
) -> tuple[FieldStatistics, float | None]:
    """Return the statistics of the transformed `values`, and the log unit (None if linear).

    The fences stay in the units of `values`, so the suspects do not depend on the transform.
    """
    statistics = FieldStatistics.fit(values, fenced=fenced)
    log_unit = _choose_log_unit(values, transform)
    if log_unit is None:
        return statistics, None
    transformed = apply_transform(values[~statistics.find_suspects(values)], log_unit)
    log_statistics = FieldStatistics.fit(transformed, fenced=False)
    return log_statistics.model_copy(update={"fences": statistics.fences}), log_unit


def apply_transform(values: Floats, log_unit: float | None) -> Floats:
    """Return `values` on the scale that `fit_scale` chose."""
    if log_unit is None:
        return values
    with np.errstate(over="ignore"):
        return np.arcsinh((values / log_unit).clip(-1e300, 1e300))


def describe_transforms(names: Collection[str], log_units: Collection[str]) -> dict[str, Transform]:
    """Return the choice for each of `names`, in the form that the option accepts."""
    return {name: "log" if name in log_units else "none" for name in names}


def _choose_log_unit(values: Floats, transform: Transform) -> float | None:
    if transform == "none" or (transform == "auto" and len(values) < MIN_VALUE_COUNT):
        return None
    values = np.sort(values)
    if transform == "auto":
        low, median, high = (
            _get_quantile(values, q) for q in (TAIL_FRACTION, 0.5, 1 - TAIL_FRACTION)
        )
        if low < 0 or high - median <= MIN_TAIL_RATIO * (median - low):
            return None
    positive_values = values[np.searchsorted(values, 0, side="right") :]
    if len(positive_values) == 0:
        return 1.0
    # One significant digit, since the quantile is an object's own value and outlives its erasure.
    return float(f"{_get_quantile(positive_values, TAIL_FRACTION):.0e}")


def _get_quantile(sorted_values: Floats, fraction: float) -> float:
    """Return the value at the nearest rank, as `np.quantile(method="nearest")` does."""
    return float(sorted_values[round(fraction * (len(sorted_values) - 1))])
