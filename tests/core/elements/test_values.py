"""Parsing and formatting of text, set, vector and image values."""

from base64 import b64encode

import numpy as np
import polars as pl
import pytest

from simfuse.core.elements import get_codec
from simfuse.core.loading.cohort_builder import build_cohort_from_objects, build_cohort_from_tuples
from simfuse.errors import Invalid
from tests.support.images import build_uniform_png


def format_first_object(cohort):
    element = cohort.elements["e"]
    tuples = element.tuples.filter(owner=0)["time", "text"].rows()
    return get_codec(element.schema.type).format_value(
        [("", time, 0, text) for time, text in tuples], element.schema
    )


def round_trip(type_name, value):
    return format_first_object(
        build_cohort_from_objects({"p": {"e": value}}, {"e": {"type": type_name}})
    )


def parse_vector_cells(*cells):
    rows = [("p", "e", field, value) for field, value in cells]
    table = pl.DataFrame(rows, schema=["object", "element", "field", "value"], orient="row")
    return format_first_object(build_cohort_from_tuples(table, {"e": {"type": "vector"}}))


@pytest.mark.parametrize(
    ("type_name", "value"),
    [
        ("text", "Dry cough.\nNo fever."),
        ("text", ["one note", "two notes"]),
        ("text", [["2024-02-01", "a"], ["2024-02-01", "b"], ["2024-02-03T08:00:00Z", "c"]]),
        ("set", ["007"]),
        ("set", ["I10", [3, "E11"]]),
        ("vector", [0.1, -2.0, 1e-30]),
        ("vector", [[0, [1.0, 2.0]], [30, [3.0, 4.0]]]),
    ],
)
def test_value_survives_round_trip(type_name, value):
    assert round_trip(type_name, value) == value


def test_set_accepts_python_set():
    assert round_trip("set", {250, "I10"}) == ["250", "I10"]


def test_vector_accepts_numpy_array():
    assert round_trip("vector", np.array([0.5, 2], dtype=np.float32)) == [0.5, 2]


@pytest.mark.parametrize(
    "cell", ["[0.5, -2, 3]", "0.5,-2,3", "[ 0.5 -2.\n  3. ]", "{0.5,-2,3}", "0,5; -2; 3"]
)
def test_vector_is_parsed_from_one_cell(cell):
    assert parse_vector_cells(("", cell)) == [0.5, -2, 3]
    assert parse_vector_cells(("30", cell)) == [[30, [0.5, -2, 3]]]


def test_vector_is_assembled_from_one_cell_per_dimension():
    assert parse_vector_cells(("e10", "3"), ("e2", "2"), ("e1", "1")) == [1, 2, 3]
    assert parse_vector_cells(("1", "0,5"), ("0", "1,25")) == [1.25, 0.5]
    assert parse_vector_cells(("0", "1,200.5"), ("1", "\N{MINUS SIGN}2")) == [1200.5, -2]


@pytest.mark.parametrize("cell", ["(1.5)", "1,200", "<3"])
def test_ambiguous_vector_number_is_rejected(cell):
    with pytest.raises(Invalid, match="not a list of numbers"):
        parse_vector_cells(("0", cell), ("1", "2"))


def test_vectors_with_different_dimensions_are_rejected():
    table = pl.DataFrame(
        {"object": ["p", "q"], "element": "e", "field": ["d1", "d2"], "value": "1"}
    )
    with pytest.raises(Invalid, match="only 1 of the 2 numbers"):
        build_cohort_from_tuples(table, {"e": {"type": "vector"}})


def test_image_input_forms_give_same_stored_value():
    stored_value = round_trip("image", build_uniform_png(40))
    assert round_trip("image", b64encode(build_uniform_png(40)).decode()) == stored_value
    assert (
        round_trip("image", "data:image/png;base64," + b64encode(build_uniform_png(40)).decode())
        == stored_value
    )
    assert round_trip("image", [[3, stored_value]]) == [[3, stored_value]]


def test_different_images_have_different_stored_values():
    assert round_trip("image", build_uniform_png(41)) != round_trip("image", build_uniform_png(40))


@pytest.mark.parametrize(
    ("type_name", "value", "message"),
    [
        ("text", {"a": "b"}, "a text is"),
        ("set", [["a", "b", "c"]], "a set is"),
        ("set", [["soon", "I10"]], "neither a number nor a date"),
        ("vector", 3, "a vector is"),
        ("vector", [[1, 2], [3, 4]], "a vector is"),
        ("vector", [1, None], "not a list of numbers"),
        ("vector", [1, "two"], "not a list of numbers"),
        ("vector", [1, float("nan")], "not a list of numbers"),
        ("vector", [1, 1e200], "not a list of numbers"),
        ("vector", [[0, [1, 2]], [1, [1, 2]], [2, [1]]], "has 1 numbers, but the element's have 2"),
        ("image", 3, "an image is"),
        ("image", "scan.png", "not an image in base64"),
        ("image", "greys:0123456789abcdef:AAAA", "not an image in base64"),
        ("image", "greys:0123456789abcdef:AAAAAAAAAAAAAAAA", "not an image in base64"),
        ("image", build_uniform_png(1)[:45], "cut short"),
    ],
)
def test_invalid_value_is_rejected_with_cause(type_name, value, message):
    with pytest.raises(Invalid, match=message):
        round_trip(type_name, value)
