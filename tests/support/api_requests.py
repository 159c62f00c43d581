"""Helpers for the requests that most tests make. A `dataset` argument is a dataset's URL path."""

import io
import re
from pathlib import Path
from uuid import uuid4

import numpy as np


def assert_success(response):
    """Assert that `response` is successful, and return its JSON body or None."""
    assert response.is_success, f"{response.status_code}: {response.text}"
    assert response.status_code != 204 or "content-type" not in response.headers
    return response.json() if response.content else None


def assert_problem(response, status=422, *, code=None, match=None):
    """Assert a problem's `status`, `code` and the pattern `match` in its detail.

    Return the detail.
    """
    assert response.status_code == status, f"{response.status_code}: {response.text}"
    assert response.headers["content-type"] == "application/problem+json"
    problem = response.json()
    assert code in (None, problem["code"]), problem
    assert match is None or re.search(match, problem["detail"]), problem
    return problem["detail"]


def create_empty_dataset(api):
    """Create an empty dataset with a random name, and return its path."""
    dataset = f"/v1/datasets/test-{uuid4().hex[:12]}"
    assert_success(api.put(dataset))
    return dataset


def post_csv(api, url, table, /, **params):
    """POST a CSV, given as text or as a path that may end in .gz."""
    headers = {"Content-Type": "text/csv"}
    if isinstance(table, Path):
        headers |= {"Content-Encoding": "gzip"} if table.suffix == ".gz" else {}
        table = table.read_bytes()
    return api.post(url, content=table, headers=headers, params=params)


def compute_resource(api, dataset, kind, **spec):
    """Create a resource, assert that its job succeeds and return its path."""
    resource = assert_success(api.post(f"{dataset}/{kind}", json=spec, params={"wait": 600}))
    assert resource["status"] == "succeeded", resource["error"]
    return f"{dataset}/{kind}/{resource['id']}"


def fetch_result(api, resource):
    """Return the `result` field of the resource at the path `resource`."""
    return assert_success(api.get(resource))["result"]


def fetch_predictions(api, classifier, **params):
    """Return the first 1,000 stored predictions of a classifier."""
    return assert_success(api.get(f"{classifier}/predictions", params={"limit": 1000} | params))[
        "items"
    ]


def fetch_matrix(api, fusion, name="fm", **params):
    """Return the fusion's matrix `name` as an array."""
    response = api.get(f"{fusion}/matrices/{name}", params={"format": "npy", **params})
    assert response.is_success, response.text
    return np.load(io.BytesIO(response.content))


def fetch_all_items(api, url, **params):
    """Return the items of all pages of the list at `url`."""
    page = assert_success(api.get(url, params=params))
    remaining_items = (
        fetch_all_items(api, url, **params | {"cursor": page["next"]}) if page["next"] else []
    )
    return page["items"] + remaining_items
