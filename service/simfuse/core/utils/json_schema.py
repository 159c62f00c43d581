"""JSON schemas for response values whose Python type differs from their JSON form."""

from typing import Any

from pydantic import GetPydanticSchema


def publish_as(json_type: Any) -> GetPydanticSchema:
    """Return `Annotated` metadata that gives a value the schema of `json_type`.

    Use it for a NumPy array or a dumped model, which the response encoder writes without a copy.
    """
    return GetPydanticSchema(lambda _, handler: handler.generate_schema(json_type))
