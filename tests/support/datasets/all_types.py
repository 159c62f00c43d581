"""A small synthetic cohort with every element type, and every type of resource on it."""

from urllib.parse import quote

import numpy as np

from tests.support.api_requests import assert_success, compute_resource
from tests.support.images import encode_image

ELEMENT_TYPES = {
    "note": "text",
    "codes": "set",
    "embedding": "vector",
    "scan": "image",
    "outcome": "label",
    "doctor": "label",
}
WORDS = ["cough", "fever", "stable", "pain", "rash", "dizzy", "tired", "thirsty"]


def join_path(*parts):
    """Join URL path segments, percent-encoding all but the first."""
    return "/".join([parts[0], *(quote(part, safe="") for part in parts[1:])])


def generate_patient(number):
    """Return the elements, except the image, of the synthetic patient `number`."""
    random, is_ill = np.random.default_rng(number), number % 2
    return {
        "record": {
            "age": int(random.integers(30, 60)) + 25 * is_ill,
            "weight": round(random.uniform(50, 100), 1),
            "site": ["north", "south", "east"][number % 3],
            "smoker": bool(is_ill),
        },
        "lab": [
            [hour, round(random.normal(5 + 2 * is_ill, 1), 2)] for hour in range(4 + number % 3)
        ],
        "note": " ".join(random.choice(WORDS[2 * is_ill :], 6)),
        "codes": [f"C{code}" for code in random.choice(8, 3, replace=False)],
        "embedding": random.normal(is_ill, 1, 4).round(3).tolist(),
        "outcome": "relapse" if is_ill else "well",
        "doctor": f"doctor-{number % 3}",
    }


def store_patient(api, dataset, id_, elements, seed=0):
    """Store an object with `elements` and a random image."""
    pixels = np.random.default_rng(seed).integers(0, 100 + 150 * (seed % 2), (6, 6), dtype=np.uint8)
    path, headers = join_path(dataset, "objects", id_), {"Content-Type": "image/png"}
    assert_success(api.put(path, json={"elements": elements}))
    assert_success(api.put(f"{path}/elements/scan", content=encode_image(pixels), headers=headers))


def populate_dataset(api, dataset, ids):
    """Declare the elements, and store one synthetic patient per id."""
    for name, type_name in ELEMENT_TYPES.items():
        assert_success(api.put(f"{dataset}/elements/{name}", json={"type": type_name}))
    for number, id_ in enumerate(ids):
        store_patient(api, dataset, id_, generate_patient(number), seed=number)


def compute_all_resources(api, dataset, stores=("all",), classifiers=("tree", "knn")):
    """Compute each type of resource, and return the paths by name.

    Resources that need a fusion use that of the first of `stores`.
    """
    paths = {}

    def add_resource(name, kind, **spec):
        paths[name] = compute_resource(api, dataset, kind, name=name, **spec)

    for store in stores:
        add_resource(store, "fusions", store=store)
    add_resource("space", "spaces", element="record")
    add_resource("clusters", "clusterings", fusion=stores[0], method="kmedoids", k=2)
    for method in classifiers:
        source = {"fusion": stores[0]} if method in ("knn", "boosted") else {"element": "record"}
        add_resource(method, "classifiers", label="outcome", method=method, folds=2, **source)
    return paths
