"""Conversion of exceptions to `application/problem+json` responses."""

from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ConfigDict
from starlette.exceptions import HTTPException

from simfuse.api.responses import PRIVATE_HEADERS, JsonResponse
from simfuse.errors import Invalid, SimfuseError

PROBLEM_MEDIA_TYPE = "application/problem+json"
HEADERS_BY_STATUS = {
    401: {"WWW-Authenticate": "Bearer"},
    429: {"Retry-After": "1"},
    503: {"Retry-After": "2"},
}


class Problem(BaseModel):
    """An error. `code` is stable, and `detail` describes the cause."""

    model_config = ConfigDict(extra="allow")

    title: str
    status: int
    code: str
    detail: str


CLIENT_ERROR_RESPONSES: dict[int | str, dict[str, Any]] = {
    "4XX": {
        "description": "The request was rejected; `detail` gives the cause",
        "content": {PROBLEM_MEDIA_TYPE: {"schema": Problem.model_json_schema()}},
    }
}


def build_problem_response(error: SimfuseError) -> JsonResponse:
    """Return the response for `error`, with the headers that its status requires."""
    response = JsonResponse(
        error.to_problem(), error.status, HEADERS_BY_STATUS.get(error.status), PROBLEM_MEDIA_TYPE
    )
    response.raw_headers += PRIVATE_HEADERS  # the detail may contain ids and values
    return response


def register_exception_handlers(app: FastAPI) -> None:
    """Make `app` return problem responses for service, validation and routing errors."""

    @app.exception_handler(SimfuseError)
    async def handle_simfuse_error(_: Request, error: SimfuseError) -> JsonResponse:
        return build_problem_response(error)

    @app.exception_handler(RequestValidationError)
    async def handle_validation_error(_: Request, error: RequestValidationError) -> JsonResponse:
        return build_problem_response(Invalid.from_validation_errors(error.errors()))

    @app.exception_handler(HTTPException)
    async def handle_http_exception(_: Request, error: HTTPException) -> JsonResponse:
        status = HTTPStatus(error.status_code)
        problem = Problem(
            title=status.phrase, status=status, code=status.name.lower(), detail=error.detail
        )
        return JsonResponse(problem.model_dump(), status, error.headers, PROBLEM_MEDIA_TYPE)
