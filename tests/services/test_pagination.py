"""The cursor encoding that all lists share."""

import pytest

from simfuse.errors import Invalid
from simfuse.services.pagination import (
    build_page,
    decode_cursor,
    decode_offset_cursor,
    encode_cursor,
)
from tests.support.api_requests import assert_problem


def test_cursor_encodes_last_key_of_page():
    page = build_page(["a", "ü/ &", "z"], 2, str)
    assert page["items"] == ["a", "ü/ &"]
    assert decode_cursor(page["next"]) == "ü/ &"


def test_last_page_has_no_cursor():
    assert build_page(["a", "b"], 2, str)["next"] is None


@pytest.mark.parametrize("offset", [1, 10, 987_654])
def test_offset_cursor_survives_conversion_to_integer(offset):
    assert decode_offset_cursor(int(encode_cursor(str(offset)))) == offset


@pytest.mark.parametrize("cursor", [5, 41])
def test_malformed_offset_cursor_is_rejected(cursor):
    with pytest.raises(Invalid, match="cursor: must be"):
        decode_offset_cursor(cursor)


@pytest.mark.parametrize("path", ["datasets", "jobs", "keys", "audit"])
def test_lists_reject_malformed_cursor(api, path):
    for cursor in ("?", "00", "ff"):
        response = api.get(f"/v1/{path}", params={"cursor": cursor})
        assert_problem(response, 422, code="invalid_input", match="cursor: must be")
