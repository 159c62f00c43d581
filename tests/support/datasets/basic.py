"""A small synthetic cohort, for tests of the service rather than of its mathematics."""

import numpy as np

from tests.support.api_requests import assert_success, create_empty_dataset, fetch_matrix, post_csv
from tests.support.datasets import to_csv

MATRIX_NAMES = ("fm", "ufm", "dfm", "uncertainty", "expected")


def build_basic_table(patients):
    """Return the CSV table of the patients with these numbers, which determine their data."""
    objects = {}
    for number in patients:
        random = np.random.default_rng(number)
        age, unit = random.integers(20, 90), random.choice(["cardiac", "surgical"])
        elements = objects[f"p{number}"] = {"admission": {"age": age, "unit": unit}}
        for name in ("pulse", "urea"):
            values = random.normal(size=random.integers(name == "pulse", 9))
            elements[name] = [(time, f"{value:.3f}") for time, value in enumerate(values)]
    return to_csv(objects)


def create_basic_dataset(api, patients=range(60)):
    """Create a dataset with `patients`, and return its path."""
    dataset = create_empty_dataset(api)
    assert_success(post_csv(api, f"{dataset}/tuples", build_basic_table(patients)))
    return dataset


def submit_fusion_job(api, dataset, **spec):
    """Submit a fusion without waiting, and return its id and path."""
    job = assert_success(api.post(f"{dataset}/fusions", json=spec))["id"]
    return job, f"{dataset}/fusions/{job}"


def wait_for_job(api, resource):
    """Wait for the job of the resource at the path `resource`, and return the resource."""
    return assert_success(api.get(resource, params={"wait": 120}))


def get_matrix_bytes(api, fusion):
    """Wait for a fusion to succeed, and return the bytes of each matrix by name."""
    resource = wait_for_job(api, fusion)
    assert resource["status"] == "succeeded", resource
    return {name: fetch_matrix(api, fusion, name).tobytes() for name in MATRIX_NAMES}
