"""Response classes, page models and pagination parameters that many routes share."""

from typing import Annotated, Any, override

from fastapi import Query
from fastapi.responses import JSONResponse, Response
from pydantic import BaseModel

from simfuse.core.utils.serialization import to_json

PRIVATE_HEADERS = [(b"cache-control", b"no-store"), (b"x-content-type-options", b"nosniff")]

Limit = Annotated[int, Query(ge=1, le=10_000, description="The maximum number of items")]
Cursor = Annotated[str | None, Query(description="The `next` value of the previous page")]


class JsonResponse(JSONResponse):
    """A JSON response that skips FastAPI's validation. `response_model` still documents it."""

    @override
    def render(self, content: Any) -> bytes:
        return to_json(content)


class PngResponse(Response):
    """A PNG image response."""

    media_type = "image/png"


class Page[Item](BaseModel):
    """A page of a list. Pass `next` as `cursor` to get the following page."""

    items: list[Item]
    next: str | None


class Placed[Item](BaseModel):
    """The results for new objects, in the request's order."""

    results: list[Item]
    unknown_elements: list[str]
    problems: list[dict[str, Any]]
    skipped_rows: dict[str, int]
    orders_without_medication: int
