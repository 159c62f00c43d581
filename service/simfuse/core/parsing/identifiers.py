"""Validation of object ids and element names."""

import polars as pl

from simfuse.core.utils.frames import MIN_VECTORIZED_CELLS

MAX_NAME_LENGTH = 256
NAME_RULE = f"must have 1 to {MAX_NAME_LENGTH} characters, no NUL, and be neither '.' nor '..'"


def is_valid_name(name: str | None) -> bool:
    """Return whether `name` satisfies `NAME_RULE`."""
    if name is None or name in ("", ".", ".."):
        return False
    return len(name) <= MAX_NAME_LENGTH and "\0" not in name


def get_valid_name_mask(names: pl.Series) -> pl.Series:
    """Return `is_valid_name` for each value of a String column."""
    if len(names) < MIN_VECTORIZED_CELLS:
        return pl.Series(list(map(is_valid_name, names.to_list())), dtype=pl.Boolean)
    invalid_mask = (names.str.len_chars() > MAX_NAME_LENGTH) | names.str.contains(r"\x00|^\.{0,2}$")
    return ~invalid_mask.fill_null(True)
