"""Conversion of the server's problems to exceptions, and of its notices to warnings."""

import warnings
from collections.abc import Mapping
from typing import Any

import httpx

from simfuse import errors
from simfuse.errors import SimfuseError, Unavailable

GATEWAY_ERROR_STATUSES = (502, 503, 504)
MAX_WARNINGS = 5
UNUSED_INPUT_NOUNS = {
    "unknown_elements": "elements",
    "unknown_fields": "fields",
    "unused_fields": "fields",
}

_ERROR_TYPES = [
    error_type
    for error_type in vars(errors).values()
    if isinstance(error_type, type) and issubclass(error_type, SimfuseError)
]
_ERROR_TYPE_BY_CODE = {error_type.code: error_type for error_type in _ERROR_TYPES}
_ERROR_TYPE_BY_STATUS = {
    error_type.status: error_type for error_type in reversed(_ERROR_TYPES)
} | dict.fromkeys(GATEWAY_ERROR_STATUSES, Unavailable)


class Unreachable(Unavailable):
    """No complete response was received. A write may or may not have been stored."""

    code = "unreachable"


class SimfuseWarning(UserWarning):
    """The request succeeded, but some input was ignored or the result may be misleading."""


def build_error(problem: Mapping[str, Any]) -> SimfuseError:
    """Return the exception for a problem's `code`, or for its status if the code is unknown."""
    error_type = _ERROR_TYPE_BY_CODE.get(problem["code"]) or _ERROR_TYPE_BY_STATUS.get(
        problem["status"], SimfuseError
    )
    extra = {name: problem[name] for name in problem.keys() - {"title", "status", "code", "detail"}}
    error = error_type(problem["detail"], **extra)
    vars(error).update(code=problem["code"], status=problem["status"])  # a code may have no class
    return error


def parse_error_response(response: httpx.Response) -> SimfuseError:
    """Return the exception for an error response, which may come from a proxy."""
    if response.headers.get("content-type", "").startswith("application/problem+json"):
        return build_error(response.json())
    return _ERROR_TYPE_BY_STATUS.get(response.status_code, SimfuseError)(
        f"{response.url.host} returned {response.status_code} {response.reason_phrase}, which is "
        "not a simfuse response. Check the URL and any proxy."
    )


def emit_warnings(response: Mapping[str, Any], *, stacklevel: int) -> None:
    """Issue a `SimfuseWarning` for each notice in a response about new objects."""
    messages = [
        f"Ignored {noun} that the fit does not use: {', '.join(map(repr, response[key][:20]))}."
        for key, noun in UNUSED_INPUT_NOUNS.items()
        if response.get(key)
    ]
    messages += [
        f"Row {problem['row']}: {problem['detail']}" for problem in response.get("problems", ())
    ]
    if order_count := response.get("orders_without_medication"):
        messages.append(f"Ignored orders whose Medication is not in the request: {order_count}.")
    for result in response.get("results", ()):
        if warning := result.get("warning"):
            messages.append(f"{result['id']!r}: {warning}")
        elif result.get("neighbors") == []:
            messages.append(f"{result['id']!r} has no neighbours.")
    if len(messages) > MAX_WARNINGS:
        messages[MAX_WARNINGS:] = [f"There are {len(messages) - MAX_WARNINGS} more such warnings."]
    for message in messages:
        warnings.warn(message, SimfuseWarning, stacklevel=stacklevel)
