"""The canonical text form of values, in which structured fields are stored.

Each `to_*` function maps a String expression to a typed one, with null for any other content.
"""

from datetime import UTC, datetime, timedelta
from unicodedata import normalize

import polars as pl

MISSING_TOKENS = [
    *("", "?", "NA", "N/A", "n/a", "<NA>", "null", "NULL", "NaN", "nan", r"\N"),
    *("#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!"),  # failed formulas
]

# These mean a missing value in a numeric or date field, but can be a category ("-" and "+").
MISSING_PLACEHOLDERS = frozenset(
    [
        "-",
        "--",
        ".",
        "\N{EN DASH}",
        "\N{EM DASH}",
        "na",
        "n/a",
        "n.a.",
        "nan",
        "nat",
        "none",
        "null",
    ]
)

BOOLEAN_TOKENS = {
    **dict.fromkeys(["1", "1.0", "true", "t", "yes", "y"], True),
    **dict.fromkeys(["0", "0.0", "false", "f", "no", "n"], False),
}

_ASCII_EQUIVALENTS = {
    **{0xFEE0 + code: code for code in range(0x21, 0x7F)},  # full-width forms
    **{ord(space): ord(" ") for space in "\u00a0\u2009\u202f\u3000"},
    ord("\N{RIGHT SINGLE QUOTATION MARK}"): ord("'"),
    ord("\N{MINUS SIGN}"): ord("-"),
}

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# The common sentinel 9999-12-31 23:59:59.999999 rounds into the year 10000 as a float.
_MAX_EPOCH_OFFSET = datetime.max.replace(tzinfo=UTC) - EPOCH


def to_number(text: pl.Expr) -> pl.Expr:
    """Parse a finite Float64. A censored value such as `<0.1` gives its bound."""
    number = text.str.strip_chars_start("<>=").cast(pl.Float64, strict=False)
    return pl.when(number.is_finite()).then(number)


def to_epoch_seconds(text: pl.Expr) -> pl.Expr:
    """Parse `2024-02-01` or `2024-02-01T08:30:00Z` to Float64 seconds since the Unix epoch."""
    day = pl.when(text.str.contains(r"^\d{4}-\d\d-\d\d$")).then(text + "T00:00:00")
    timestamp = pl.when(
        text.str.contains(r"^\d{4}-\d\d-\d\d[T ]\d\d:\d\d:[0-5]\d(\.\d+)?Z?$")
    ).then(text.str.replace(" ", "T", literal=True).str.strip_suffix("Z"))
    parsed = pl.coalesce(day, timestamp).str.to_datetime(
        "%Y-%m-%dT%H:%M:%S%.f", time_unit="us", strict=False
    )
    microseconds = pl.when(text >= "0001").then(parsed.dt.epoch("us"))  # Python has no year 0
    # Whole seconds are split off because polars divides by multiplying with an inexact reciprocal.
    return microseconds // 1_000_000 + (microseconds % 1_000_000) / 1e6


def to_boolean(text: pl.Expr) -> pl.Expr:
    """Parse a key of `BOOLEAN_TOKENS`, ignoring case."""
    return text.str.to_lowercase().replace_strict(
        BOOLEAN_TOKENS, default=None, return_dtype=pl.Boolean
    )


def format_date(seconds: float) -> str:
    """Format epoch seconds in ISO 8601 and UTC, without the time if it is midnight."""
    text = (EPOCH + min(timedelta(seconds=seconds), _MAX_EPOCH_OFFSET)).isoformat()
    return text.removesuffix("T00:00:00+00:00").replace("+00:00", "Z")


def normalize_word(word: str) -> str:
    """Apply Unicode NFC, and convert full-width forms, spaces, apostrophes and minus to ASCII."""
    return word if word.isascii() else normalize("NFC", word).translate(_ASCII_EQUIVALENTS)


def simplify_number(number: float) -> int | float:
    """Return an `int` if `number` is an exact integer: 57 instead of 57.0."""
    return int(number) if number.is_integer() and abs(number) < 2**53 else number
