"""A small synthetic cohort with well-separated groups."""

import numpy as np

SCHEMAS = {"group": {"type": "label"}}


def generate_clustered_objects(size, *, seed=0, prefix="p", groups=3):
    """Return `size` objects. Object `n` is in group `n % groups`, and every fifth has no labs."""
    random, objects = np.random.default_rng(seed), {}
    for n in range(size):
        group = n % groups
        labs = 10 * group + random.normal(size=3 + n % 4)
        objects[f"{prefix}{n:04d}"] = {
            "record": {
                "age": round(40 + 15 * group + 2 * random.normal(), 2),
                "noise": round(random.normal(), 2),
                "ward": f"ward {group}",
            },
            "group": f"group {group}",
        } | ({"labs": list(map(list, enumerate(labs.round(2).tolist())))} if n % 5 else {})
    return objects
