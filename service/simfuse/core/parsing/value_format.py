"""Parse numbers and dates in regional formats. An ambiguous value is an error."""

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from typing import Any, Literal, Self
from zoneinfo import ZoneInfo, available_timezones

import polars as pl
from pydantic import Field, field_validator

from simfuse.core.parsing.canonical_values import EPOCH, normalize_word, to_epoch_seconds
from simfuse.core.utils.base_model import Model
from simfuse.core.utils.frames import MIN_VECTORIZED_CELLS, broadcast_results, list_distinct_values

_COMPARATORS = {"\N{LESS-THAN OR EQUAL TO}": "<=", "\N{GREATER-THAN OR EQUAL TO}": ">="}
_NUMBER = re.compile(
    "(?P<comparator>[<>]=?|[\u2264\u2265])? *(?P<sign>[-+]?)"
    "(?P<digits>[.,]?[0-9][0-9.,' ]*?)(?P<power>[eE][-+]?[0-9]+)?\\s?%?"
)
_GROUPED = {
    mark: re.compile(rf"[1-9][0-9]{{0,2}}(?:[{group}' ][0-9]{{3}})+(?:[{mark}][0-9]*)?")
    for mark, group in [(".", ","), (",", ".")]
}
_UNGROUPED = {mark: re.compile(rf"[0-9]*[{mark}]?[0-9]*") for mark in ".,"}

_MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_MONTH = "|".join(f"{name[:3]}(?:{name[3:]})?" for name in _MONTHS) + "|sept"
_DATE = re.compile(
    rf"""(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\s)?
    (?: (?P<a>\d{{4}}|\d\d?) (?P<mark>[-/.]) (?P<b>\d\d?) (?P=mark) (?P<c>\d{{4}}|\d\d?)
      | (?: (?P<day>\d\d?) (?:st|nd|rd|th|\.)? [-/\s]? (?P<month>{_MONTH}) \.?
          | (?P<month_first>{_MONTH}) \.? [-/\s] (?P<day_second>\d\d?) (?:st|nd|rd|th)? \b )
        ,? [-/\s]? (?P<year>\d{{4}}|\d\d) )
    (?: (?:[t:]|,?\s+) (?P<hour>\d\d?) : (?P<minute>\d\d) (?: : (?P<second>[0-5]\d(?:[.,]\d+)?) )?
        \s? (?P<half>[ap]m)? \s? (?P<utc>z|utc|gmt)? (?P<offset>[-+]\d\d(?::?[0-5]\d)?)? )?""",
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)


class ValueParseError(ValueError):
    """A cell has the form of a number or a date, but is ambiguous or invalid."""


class ValueFormat(Model):
    """The number and date formats of one upload. Unset options are inferred from its cells."""

    decimal: Literal[".", ","] | None = Field(None, description="The decimal mark")
    dates: Literal["dmy", "mdy", "ymd"] | None = Field(None, description="The order in 01/02/03")
    timezone: str = Field("UTC", description="The IANA zone of times without an offset")
    missing: list[str] = Field([], description="Additional missing-value code; repeatable")

    # The decimal mark may be a comma, with too little evidence to parse 1.234 as 1234.
    _is_decimal_uncertain: bool = False

    @field_validator("timezone")
    @classmethod
    def _validate_timezone(cls, name: str) -> str:
        if name != "UTC" and name not in available_timezones():
            raise ValueError(f"must be an IANA time zone, such as Europe/London, not {name[:80]!r}")
        return name

    def assume_semicolon_locale(self) -> Self:
        """Return a copy for a semicolon-delimited file, in which 1.234 may mean 1234."""
        copy = self.model_copy()
        copy._is_decimal_uncertain |= self.decimal is None
        return copy

    def infer_from_cells(self, cells: pl.Series) -> Self:
        """Return a copy with the decimal mark and date order that unambiguous `cells` imply."""
        inferred: dict[str, str] = {}
        candidates = cells.filter(cells.str.contains(r"^[^a-zA-Z]*\d(,\d|[-/]\d\d?[-/]|\.\d{3}\.)"))
        is_uncertain = self._is_decimal_uncertain
        if candidates.is_empty() and not is_uncertain:
            return self
        if self.decimal is None:
            comma_count, point_count = (
                _count_decimal_evidence(candidates, ",", "."),
                _count_decimal_evidence(cells, ".", ","),
            )
            if comma_count != point_count:
                inferred["decimal"] = "," if comma_count > point_count else "."
                is_uncertain = comma_count > point_count and (point_count > 0 or comma_count < 2)
            elif is_uncertain and cells.str.contains(r"^-?[1-9]\d{0,2}\.\d{3}$").any():
                inferred["decimal"] = ","
        if self.dates is None:
            parts = candidates.str.extract_groups(r"^(\d\d?)[-/](\d\d?)[-/](?:\d\d){1,2}(?:\D|$)")
            first, second = (
                part.cast(pl.Int8, strict=False).is_between(13, 31).any()
                for part in parts.struct.unnest()
            )
            if first != second:
                inferred["dates"] = "dmy" if first else "mdy"
        copy = self.model_copy(update=inferred)
        copy._is_decimal_uncertain = is_uncertain
        return copy

    def parse_number(self, cell: str) -> tuple[str, str] | None:
        """Return the comparator (or "") and the canonical digits, or None if `cell` is no number.

        Raise `ValueParseError` if the decimal mark is ambiguous.
        """
        match = _NUMBER.fullmatch(normalize_word(cell))
        if match is None:
            return None
        digits, mark = match["digits"], self.decimal or "."
        if _GROUPED[mark].fullmatch(digits):
            if (self.decimal is None or self._is_decimal_uncertain) and re.fullmatch(
                r"\d+[.,]\d+", digits
            ):
                raise ValueParseError(
                    "could be a fraction or thousands: set decimal=. or decimal=,"
                )
            digits = re.sub(f"[^0-9{mark}]", "", digits)
        elif not (_UNGROUPED[mark].fullmatch(digits) or _UNGROUPED["."].fullmatch(digits)):
            return None
        sign = "" if match["sign"] in ("", "+") else "-"
        comparator = match["comparator"] or ""
        text = sign + digits.replace(",", ".") + (match["power"] or "")
        return _COMPARATORS.get(comparator, comparator), text

    def parse_date(self, cell: str) -> float | None:
        """Return the epoch seconds of a date or timestamp, or None if `cell` is neither.

        Raise `ValueParseError` if the date is ambiguous or does not exist.
        """
        match = _DATE.fullmatch(normalize_word(cell))
        if match is None or (day := self._parse_calendar_date(match)) is None:
            return None
        hour = int(match["hour"] or 0)
        if match["half"]:
            hour = hour % 12 + (12 if match["half"].lower() == "pm" else 0)
        second = float((match["second"] or "0")[:9].replace(",", "."))  # truncated, as in polars
        try:
            timestamp = datetime(
                *day, hour, int(match["minute"] or 0), tzinfo=self._get_timezone(match)
            )
            return (timestamp.astimezone(UTC) + timedelta(seconds=second) - EPOCH).total_seconds()
        except ValueError, OverflowError:
            raise ValueParseError("is not a valid calendar date or time") from None

    def parse_dates(self, cells: pl.Series) -> pl.Series:
        """Return `parse_date` of each cell as Float64, with null where it fails."""
        if len(cells) < MIN_VECTORIZED_CELLS:
            return map_distinct(cells, self.parse_date, pl.Float64())
        distinct_cells = cells.drop_nulls().unique()
        seconds = pl.select(
            _parse_iso_timestamps(pl.lit(distinct_cells), in_utc=self.timezone == "UTC")
        ).to_series()
        unparsed_indices = seconds.is_null().arg_true()
        seconds.scatter(
            unparsed_indices,
            map_distinct(distinct_cells[unparsed_indices], self.parse_date, pl.Float64()),
        )
        return broadcast_results(seconds, distinct_cells, cells)

    def _parse_calendar_date(self, match: re.Match[str]) -> tuple[int, int, int] | None:
        if name := match["month"] or match["month_first"]:
            month = [month[:3] for month in _MONTHS].index(name[:3].lower()) + 1
            return _parse_year(match["year"]), month, int(match["day"] or match["day_second"])
        first, second, third = match["a"], int(match["b"]), match["c"]
        if len(first) == 4 or (self.dates == "ymd" and len(first) == 2 and len(third) <= 2):
            return _parse_year(first), second, int(third)
        if len(third) == 1:
            return None
        order = self.dates or ("dmy" if match["mark"] == "." or int(first) == second else None)
        if order is None and max(int(first), second) <= 31:
            raise ValueParseError(
                "could be day or month first: set dates=dmy or dates=mdy, or use ISO"
            )
        return (
            (_parse_year(third), int(first), second)
            if order == "mdy"
            else (_parse_year(third), second, int(first))
        )

    def _get_timezone(self, match: re.Match[str]) -> tzinfo:
        if offset := match["offset"]:
            shift = timedelta(hours=int(offset[1:3]), minutes=int(offset[3:].lstrip(":") or 0))
            return timezone(-shift if offset[0] == "-" else shift)
        return UTC if match["utc"] or self.timezone == "UTC" else ZoneInfo(self.timezone)


def map_distinct(cells: pl.Series, parse: Callable[[str], Any], dtype: pl.DataType) -> pl.Series:
    """Map `parse` over `cells`, calling it once per distinct cell. `ValueParseError` gives null."""

    def parse_or_none(cell: str) -> Any:
        try:
            return parse(cell)
        except ValueParseError:
            return None

    if len(cells) < MIN_VECTORIZED_CELLS:
        parsed = {
            cell: parse_or_none(cell) for cell in list_distinct_values(cells) if cell is not None
        }
        return pl.Series(list(map(parsed.get, cells.to_list())), dtype=dtype)
    distinct_cells = cells.drop_nulls().unique()
    return broadcast_results(
        pl.Series(list(map(parse_or_none, distinct_cells.to_list())), dtype=dtype),
        distinct_cells,
        cells,
    )


def describe_parse_error(parse: Callable[[str], object], cell: str, default_reason: str) -> str:
    """Return why `parse` fails on `cell`: its `ValueParseError`, or else `default_reason`."""
    try:
        parse(cell)
    except ValueParseError as error:
        return f"{cell[:80]!r} {error}"
    return f"{cell[:80]!r} {default_reason}"


def _parse_iso_timestamps(text: pl.Expr, *, in_utc: bool) -> pl.Expr:
    """Vectorize `parse_date` for ISO timestamps. Offsets apply in the years 1000 to 2999 only."""
    has_offset = text.str.contains(r"^[12]\d{3}-.{5}T.{8}[-+]([01][0-9]|2[0-3]):[0-5][0-9]$")
    hours, minutes = (text.str.slice(start, 2).cast(pl.Int64, strict=False) for start in (20, 23))
    sign = pl.when(text.str.slice(19, 1) == "-").then(-1).otherwise(1)
    seconds = to_epoch_seconds(pl.when(has_offset).then(text.str.head(19)).otherwise(text))
    utc_seconds = pl.when(has_offset).then(seconds - sign * (3600 * hours + 60 * minutes))
    return utc_seconds.when(text.str.ends_with("Z") | in_utc).then(seconds)


def _count_decimal_evidence(cells: pl.Series, mark: str, group: str) -> int:
    """Count the cells that are numbers only if `mark` is the decimal mark."""
    grouped = rf"[1-9]\d{{0,2}}[{group}]\d{{3}}(([{group}]\d{{3}})+|([{group}]\d{{3}})*[{mark}]\d+)"
    fraction = rf"[\d\s']*[{mark}](\d\d?|\d{{4,}})|(0|[\d\s']{{4,}})[{mark}]\d+"
    pattern = rf"^[-+<>=\u2212\s]*({grouped}|{fraction})([eE][-+]?\d+)?\s?%?$"
    return int(cells.str.contains(pattern).sum())


def _parse_year(digits: str) -> int:
    """Parse a year. Two digits mean the latest matching year up to next year."""
    latest = datetime.now(UTC).year + 1
    return int(digits) if len(digits) == 4 else latest - (latest - int(digits)) % 100
