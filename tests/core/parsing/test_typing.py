"""Parsing of numbers, dates, units and names, through the cohort builder."""

from datetime import UTC, datetime

import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from simfuse.core.data.element import UNTIMED
from simfuse.core.elements.structured.type_inference import infer_field_schemas
from simfuse.core.loading.cohort_builder import build_cohort_from_objects, build_cohort_from_tuples
from simfuse.core.parsing.canonical_values import format_date, to_epoch_seconds
from simfuse.core.parsing.identifiers import get_valid_name_mask, is_valid_name
from simfuse.core.parsing.value_format import ValueFormat, ValueParseError, map_distinct
from simfuse.errors import BadRows


def build_long_table(*rows, columns=("object", "element", "field", "value")):
    return pl.DataFrame(list(rows), schema=dict.fromkeys(columns, pl.String), orient="row")


def parse_field(*values, schemas=None):
    rows = [(f"p{index:03}", "e", "f", value) for index, value in enumerate(values)]
    return build_cohort_from_tuples(build_long_table(*rows), schemas).elements["e"]


def parse_series(*values):
    rows = [("p", "e", str(time), value) for time, value in enumerate(values)]
    return (
        build_cohort_from_tuples(build_long_table(*rows)).elements["e"].tuples["number"].to_list()
    )


def test_objects_and_tuples_give_equal_cohorts():
    objects = {
        "7": {"HIS": {"age": 57.0, "smoker": True}, "PSA": [[30, 13.6], [0, 13.2], [0, 13.2]]},
        "007": {"PSA": {"5": "<0.1"}, "outcome": "relapse"},
    }
    frame = pd.DataFrame(
        [
            ("007", "outcome", None, "relapse"),
            ("007", "PSA", 5, 0.1),
            ("7", "PSA", 0, 13.2),
            ("7", "HIS", "smoker", True),
            ("7", "HIS", "age", 56),
            ("7", "PSA", 30, 13.6),
            ("7", "HIS", "age", 57),
        ],
        columns=["object", "element", "field", "value"],
    )
    schemas = {"outcome": {"type": "label"}}
    for cohort in (
        build_cohort_from_objects(objects, schemas),
        build_cohort_from_tuples(frame, schemas),
    ):
        assert cohort.ids == ["007", "7"]
        assert {name: element.tuples.rows() for name, element in cohort.elements.items()} == {
            "HIS": [(1, "age", UNTIMED, "57"), (1, "smoker", UNTIMED, "true")],
            "PSA": [(0, 5, 0.1), (1, 0, 13.2), (1, 30, 13.6)],
            "outcome": [(0, "relapse")],
        }


@given(
    st.lists(st.none() | st.text(".a\0\n", max_size=3) | st.sampled_from(["\xe9" * 256, "a" * 257]))
)
def test_name_mask_matches_scalar_validation(names):
    names = (names or [None]) * 200
    assert get_valid_name_mask(pl.Series(names, dtype=pl.String)).to_list() == list(
        map(is_valid_name, names)
    )


def test_multichannel_and_single_channel_series_coexist():
    cohort = build_cohort_from_objects(
        {"p": {"BP": {"sys": [[0, 120]], "dia": [[0, 80]]}, "HR": [[0, 60]]}}
    )
    assert cohort.elements["BP"].schema.channels == ["dia", "sys"]
    assert cohort.elements["BP"].tuples.rows() == [(0, "dia", 0, 80), (0, "sys", 0, 120)]
    assert cohort.elements["HR"].tuples.rows() == [(0, 0, 60)]


def test_objects_without_values_are_in_cohort():
    cohort = build_cohort_from_objects({"p": {}, "q": {"HR": []}}, {"HR": {"type": "series"}})
    assert cohort.ids == ["p", "q"]
    assert cohort.elements["HR"].present.tolist() == [False, False]


def test_no_objects_give_empty_cohort():
    assert len(build_cohort_from_objects({})) == 0


@pytest.mark.parametrize(
    ("values", "kind", "stored"),
    [
        (["0", "1", "NA"], "boolean", ["0", "1"]),
        (["0", "1"] * 10 + ["true"], "boolean", ["0", "1"] * 10 + ["true"]),
        (["Yes", "no"], "boolean", ["Yes", "no"]),
        (["F", "F"], "categorical", ["F", "F"]),
        (["0", "1", "2", "-"], "numeric", ["0", "1", "2"]),
        (["1,5", "1.200", "< 0,1"], "numeric", ["1.5", "1200", "<0.1"]),
        (["+", "-", "None"], "categorical", ["+", "-", "None"]),
        (["<40", ">=40"], "categorical", ["<40", ">=40"]),
        (["1", "2", "3a"], "categorical", ["1", "2", "3a"]),
        (["13/02/2024", "01/03/2024"], "date", ["2024-02-13", "2024-03-01"]),
        (["2024-02-01T08:00+01:00"], "date", ["2024-02-01T07:00:00Z"]),
    ],
)
def test_undeclared_field_kind_is_inferred(values, kind, stored):
    element = parse_field(*values)
    assert infer_field_schemas(element)["f"].kind == kind
    assert element.tuples["text"].to_list() == stored


def test_declared_level_is_stored_verbatim():
    fields = {"f": {"kind": "categorical", "levels": ["NA", "1,5"]}}
    element = parse_field("NA", "1,5", "?", schemas={"e": {"type": "structured", "fields": fields}})
    assert element.tuples["text"].to_list() == ["NA", "1,5"]


def test_text_in_numeric_field_is_rejected():
    with pytest.raises(BadRows, match=r"Row 21.*'tall' in the field 'f' is not a number"):
        parse_field(*map(str, range(20)), "tall")


def test_text_in_previously_numeric_field_is_rejected():
    schema = parse_field(*map(str, range(20))).schema
    with pytest.raises(BadRows, match="'tall'"):
        parse_field("tall", schemas={"e": schema})


DATE, SERIAL_DATE = "2024-02-01", "45324"


@pytest.mark.parametrize(("date_count", "serial_count"), [(30, 1), (3, 2), (2, 3), (1, 30)])
def test_mixed_dates_and_serial_dates_are_rejected(date_count, serial_count):
    message = "number among dates" if date_count > serial_count else "date among numbers"
    with pytest.raises(BadRows, match=message):
        parse_field(*[DATE] * date_count, *[SERIAL_DATE] * serial_count)


@pytest.mark.parametrize(("stored_count", "new_count"), [(30, 1), (3, 2), (2, 3), (1, 30)])
@pytest.mark.parametrize(
    ("stored", "new", "message"),
    [
        (DATE, SERIAL_DATE, "'45324' in the field 'f' is a number among dates"),
        (SERIAL_DATE, DATE, "date among numbers"),
    ],
)
def test_later_upload_cannot_mix_dates_and_numbers(stored, new, message, stored_count, new_count):
    schema = parse_field(*[stored] * stored_count).schema
    with pytest.raises(BadRows, match=message):
        parse_field(*[new] * new_count, schemas={"e": schema})


@pytest.mark.parametrize("count", [1, 2, 3, 30])
def test_declared_date_field_rejects_serial_dates(count):
    schemas = {"e": {"type": "structured", "fields": {"f": {"kind": "date"}}}}
    with pytest.raises(BadRows, match="is not a date"):
        parse_field(*[SERIAL_DATE] * count, schemas=schemas)


@pytest.mark.parametrize(
    ("values", "numbers"),
    [
        (["1,234.5", "1,234", "2"], [1234.5, 1234, 2]),
        (["1.234,5", "1.234", "0,5"], [1234.5, 1234, 0.5]),
        (["1 234", "\u22122", "1e3", ">=5", "NaN", "."], [1234, -2, 1000, 5]),
    ],
)
def test_regional_number_formats_are_parsed(values, numbers):
    assert parse_series(*values) == numbers


@pytest.mark.parametrize(
    ("value", "message"),
    [("high", "not a number"), ("inf", "finite"), ("1e39", "finite"), ("1,234", "decimal=")],
)
def test_invalid_point_error_names_its_row(value, message):
    with pytest.raises(BadRows, match=f"Row 2: object 'p', element 'e'.*{message}"):
        parse_series("1", value)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([("p", "death", "", "yes")], "type declared"),
        ([("..", "e", "1", "1")], "id must"),
        ([(None, "e", "1", "1")], "id must"),
        ([("p", "e", "f", "a\0b")], "NUL"),
        ([("p", "e", "f", "66.5"), ("q", "e", "f", "(0.5)")], "not a number"),
        ([("p", "e", "f", "66.5"), ("q", "e", "f", "0.5-")], "not a number"),
        ([("p", "e", time, "1") for time in ("1", "2", "3o")], "'3o' is neither"),
        ([("p", "e", time, "1") for time in ("1", "2", "2024-01-01")], "times are numbers"),
        ([("p", "e", "01/02/2024", "1")], "dates=dmy"),
        ([("p", "e", "2024-02-30", "1")], "calendar"),
    ],
)
def test_invalid_rows_are_rejected(rows, message):
    with pytest.raises(BadRows, match=message):
        build_cohort_from_tuples(build_long_table(*rows))


@pytest.mark.parametrize(
    "cell",
    [
        *("2024-02-01 13:30", "2024/2/1 1:30 PM", "01.02.2024 13:30:00", "1 Feb 2024 13:30"),
        *("February 1st, 2024 1:30pm", "01FEB2024:13:30:00", "01-Feb-24 13:30"),
        *("Thu, 01 Feb 2024 13:30:00 GMT", "2024-02-01T08:30:00-05:00", "2024-02-01 14:30:00+01"),
    ],
)
def test_regional_date_formats_are_parsed(cell):
    assert ValueFormat().parse_date(cell) == datetime(2024, 2, 1, 13, 30, tzinfo=UTC).timestamp()


def test_ambiguous_date_raises():
    with pytest.raises(ValueParseError, match="day or month first"):
        ValueFormat().parse_date("01/02/50")


def test_date_order_resolves_ambiguous_date():
    assert format_date(ValueFormat(dates="mdy").parse_date("01/02/50")) == "1950-01-02"


def test_timezone_applies_daylight_saving_time():
    seconds = ValueFormat(timezone="Europe/London").parse_date("2024-07-01 12:00")
    assert format_date(seconds) == "2024-07-01T11:00:00Z"


@given(st.lists(st.datetimes(datetime(1800, 1, 1), datetime(2250, 1, 1)), min_size=1))
def test_date_parsers_match_standard_library(timestamps):
    timestamps = [timestamp.replace(microsecond=0, tzinfo=UTC) for timestamp in timestamps]
    seconds = [timestamp.timestamp() for timestamp in timestamps]
    cells = pl.Series([format_date(second) for second in seconds])
    assert pl.select(to_epoch_seconds(pl.lit(cells))).to_series().to_list() == seconds
    assert [ValueFormat().parse_date(cell) for cell in cells] == seconds


@given(
    st.lists(st.datetimes() | st.datetimes(datetime(1900, 1, 1), datetime(2100, 1, 1)), min_size=1),
    st.sampled_from(["UTC", "America/New_York"]),
)
def test_vectorized_date_parser_matches_scalar_parser(timestamps, zone):
    endings = ("", "Z", "+01:00", "-03:30", "+24:00", "+0100", ".5+01:00")
    cells = [
        timestamp.isoformat(timespec="seconds") + ending
        for timestamp in timestamps
        for ending in endings
    ]
    cells, value_format = (
        pl.Series([*cells, None, "2023-02-29T00:00:00+01:00"]),
        ValueFormat(timezone=zone),
    )
    many = value_format.parse_dates(pl.concat([cells] * 30)).head(len(cells))
    assert many.to_list() == map_distinct(cells, value_format.parse_date, pl.Float64).to_list()


@pytest.mark.parametrize("copies", [1, 2000])
def test_edge_case_timestamps_are_independent_of_batch_size(copies):
    timestamp = datetime(2024, 3, 29, 2, 59, 59, 999_999, UTC).timestamp()
    expected = {
        "2024-03-29 02:59:59.9999999": timestamp,
        "2024-03-29T02:59:59.999999876Z": timestamp,
        "0000-12-01": None,
        "0000-12-01T00:30:00Z": None,
        "0001-01-01": datetime.min.replace(tzinfo=UTC).timestamp(),
    }
    seconds = ValueFormat().parse_dates(pl.Series(list(expected) * copies))
    assert seconds.to_list() == list(expected.values()) * copies


def parse_with_units(*values, schema=None):
    rows = [("p", "e", str(index), value, unit) for index, (value, unit) in enumerate(values)]
    table = build_long_table(*rows, columns=("object", "element", "field", "value", "unit"))
    schemas = {"e": {"type": "series", **(schema or {})}}
    return build_cohort_from_tuples(table, schemas).elements["e"].tuples["number"].to_list()


def test_values_are_converted_to_most_frequent_unit():
    assert parse_with_units(("120", "g/L"), ("12", "g/dL"), ("130", "g/L")) == [120, 120, 130]


@pytest.mark.parametrize(
    ("values", "schema", "expected"),
    [
        ([("98.6", "\u00b0F")], {"unit": "Cel"}, [37]),
        ([("4500", "/uL"), ("4", "10*9/L")], {"unit": "K/uL"}, [4.5, 4]),
        ([("5", "a b")], {"unit": "%", "unit_aliases": {"a b": "%"}}, [5]),
        ([("5", "ng/mL FEU")], {"unit": "ug/L{FEU}"}, [5]),
    ],
)
def test_values_are_converted_to_declared_unit(values, schema, expected):
    assert parse_with_units(*values, schema=schema) == expected


@pytest.mark.parametrize(
    ("unit", "target"),
    [
        ("ng/mL FEU", "ng/mL DDU"),
        ("mEq/L", "mmol/L"),
        ("IU/L", "/L"),
        ("mmol/L", "mg/dL"),
        ("nonsense(", "mg/dL"),
        ("10*999999999/L", "mg/dL"),
    ],
)
def test_unconvertible_unit_is_rejected(unit, target):
    with pytest.raises(BadRows, match=f"cannot be converted to '{target}'"):
        parse_with_units(("5", unit), schema={"unit": target})


def test_declared_missing_codes_are_omitted():
    schema = {"missing": [-1, "___"], "bounds": [6, 8]}
    assert parse_with_units(("-1.0", ""), ("___", ""), ("7.4", ""), schema=schema) == [7.4]


def test_value_outside_bounds_is_rejected():
    with pytest.raises(BadRows, match="735 is outside the bounds, 6 to 8"):
        parse_with_units(("735", ""), schema={"bounds": [6, 8]})
