"""Synthetic hospital stays with an outcome label."""

import numpy as np

from tests.support.api_requests import assert_success, create_empty_dataset
from tests.support.datasets import upload_objects


def generate_stays(size, *, seed=0, prefix="p", shuffled=False):
    """Return object views in which rising lactate predicts death. The other labs are noise."""
    random, objects = np.random.default_rng(seed), []
    for n in range(size):
        dies, hours = n % 4 == 0, np.arange(0, 49, 6)
        lactate = 2 + dies * hours / 24 + random.normal() / 2 + random.normal(size=9) / 2
        elements = {
            "record": {"age": int(random.integers(20, 90)), "ward": "ab"[random.integers(2)]},
            "lactate": np.column_stack([hours, lactate]).round(2).tolist(),
            **{f"lab {i}": [[0, round(random.normal(), 2)]] for i in range(5)},
            "death": "yes" if (random.random() < 0.5 if shuffled else dies) else "no",
        }
        objects.append({"id": f"{prefix}{n:03d}", "elements": elements})
    return objects


def create_labeled_dataset(api, objects):
    """Create a dataset with the object views `objects`, and return its path."""
    dataset = create_empty_dataset(api)
    assert_success(api.put(f"{dataset}/elements/death", json={"type": "label"}))
    upload_objects(api, dataset, {item["id"]: item["elements"] for item in objects})
    return dataset


def predict_objects(api, classifier, objects, **params):
    """Return a classifier's predictions for the object views `objects`."""
    body = assert_success(
        api.post(f"{classifier}/predict", json={"objects": objects}, params=params)
    )
    return body["results"]
