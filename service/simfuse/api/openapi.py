"""Post-processing of the OpenAPI document that FastAPI generates."""

import json
import re
from typing import Any

from simfuse.api.problems import PROBLEM_MEDIA_TYPE

DESCRIPTION = """\
A similarity search takes four requests:

1. `PUT /v1/datasets/{dataset}` creates a dataset.
2. `POST .../tables/{element}` or `POST .../tuples` loads a file.
3. `POST .../fusions?wait=600` with `{"name": "current"}` fits a distance.
4. `GET .../fusions/current/neighbors?object=ID` lists the nearest objects.

Errors are `application/problem+json` with a stable `code`. Lists take `limit` and `cursor`.
"""
# In the order in which a new user needs them.
TAGS = {
    "datasets": "Cohorts of objects, and the quality of their data",
    "uploads": "Tables, FHIR and images",
    "elements": "Element schemas and values: records, series, notes, labels",
    "objects": "Reading and writing single objects",
    "fusions": "Fitted distances: pairs, neighbors and matrices",
    "pictures": "A fusion's heatmap, map and alignments",
    "spaces": "The two-dimensional similarity space",
    "clusterings": "Clusters of similar objects",
    "classifiers": "Predictions of a label",
    "erasure": "Removing an object from the data and from every result",
    "access": "Keys and the audit trail",
    "operations": "Jobs and metrics",
    "health": "Probes, which need no key",
}
# Values that exist in `simfuse serve --demo`.
PATH_EXAMPLES = {"dataset": "demo", "id": "P0001"}
BINARY_CONTENT = {"schema": {"type": "string", "format": "binary"}}
OCTET_STREAM = "application/octet-stream"


def finalize_document(document: dict[str, Any]) -> dict[str, Any]:
    """Add tags, security, summaries and examples to `document` in place, and return it."""
    document["info"]["description"] = DESCRIPTION
    document["tags"] = [{"name": name, "description": text} for name, text in TAGS.items()]
    document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    _remove_defaults(document["components"]["schemas"]["FusionRequest"])
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            if path.startswith(("/v1", "/metrics")):  # FastAPI cannot see `GuardedRoute`'s check
                operation["security"] = [{"key": []}]
            _set_summary(operation)
            _describe_bodies(operation)
            for parameter in operation.get("parameters", ()):
                example = parameter["in"] == "path" and PATH_EXAMPLES.get(parameter["name"])
                if example and method == "get":
                    parameter["example"] = example
    return document


def _remove_defaults(schema: dict[str, Any]) -> None:
    """Move defaults into descriptions: generated clients send them, overriding `preset`.

    They would also override the options of `base`.
    """
    for field in schema["properties"].values():
        if default := field.pop("default", None):
            default_note = f"Usually `{json.dumps(default)}`"
            field["description"] = ". ".join(filter(None, [field.get("description"), default_note]))


def _set_summary(operation: dict[str, Any]) -> None:
    """Use the first sentence of a route's docstring as its summary."""
    summary, *remainder = re.split(r"\.(?:\s+|$)", operation.pop("description", ""), maxsplit=1)
    operation["summary"] = " ".join(summary.split())
    if any(remainder):
        operation["description"] = remainder[0]


def _describe_bodies(operation: dict[str, Any]) -> None:
    request_content = operation.get("requestBody", {}).get("content", {})
    if any(media["schema"] == BINARY_CONTENT["schema"] for media in request_content.values()):
        # A file's format is detected from its first bytes, and all generators support this type.
        operation["requestBody"]["content"] = request_content | {OCTET_STREAM: BINARY_CONTENT}
    for response in operation["responses"].values():
        if PROBLEM_MEDIA_TYPE in (content := response.get("content", {})):
            response["content"] = {
                PROBLEM_MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}
            }
        elif content:
            response["content"] = {name: media or BINARY_CONTENT for name, media in content.items()}
