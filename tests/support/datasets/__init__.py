"""Synthetic cohorts, and their conversion to request bodies.

A cohort is a dict that maps each object id to its elements, as in the API's object view.
"""

from tests.support.api_requests import assert_success

HEADER = "object,element,field,value"


def to_csv(objects):
    """Return a cohort as a long-format CSV table, without quoting.

    An element is a dict (structured), a list of `[time, value]` pairs (series) or a string
    (label). The table has a `type` column only if there is a label, whose type is never inferred.
    """
    rows = []
    for object_id, elements in objects.items():
        for name, content in elements.items():
            match content:
                case dict():
                    element_type, pairs = "structured", content.items()
                case str():
                    element_type, pairs = "label", [("", content)]
                case _:
                    element_type, pairs = "series", content
            rows += [(f"{object_id},{name},{key},{value}", element_type) for key, value in pairs]
    if any(element_type == "label" for _, element_type in rows):
        return "\n".join([f"{HEADER},type", *map(",".join, rows)])
    return "\n".join([HEADER, *(line for line, _ in rows)])


def to_request_body(objects):
    """Return a cohort as the JSON body of an upload or a query."""
    return {"objects": [{"id": id_, "elements": elements} for id_, elements in objects.items()]}


def upload_objects(api, dataset, objects):
    """Store a cohort in `dataset` with one JSON request, and return the upload report."""
    return assert_success(api.post(f"{dataset}/tuples", json=to_request_body(objects)))
