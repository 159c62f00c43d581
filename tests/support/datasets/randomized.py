"""Synthetic cohorts: a small fixed table, and random cohorts."""

import numpy as np

HEADER = "object,element,field,value\n"
SMALL_TABLE = HEADER + "a,s,0,1\na,s,50,9\nb,s,0,1\nb,s,10,1\nc,s,5,4\na,r,age,40\nb,r,age,50\n"

# Transforms of normal noise, including cases in which float32 or other libraries lose accuracy.
SHAPES = {
    "plain": lambda noise: noise,
    "constant": lambda noise: 0 * noise + 3.3,
    "negative": lambda noise: -50 - abs(noise),
    "huge": lambda noise: 1e9 + noise / 100,
    "typos": lambda noise: np.where(noise > 1.9, 1e7, 0) + noise,
    "wide": lambda noise: 1e9 * (np.arange(len(noise)) % 2) + noise,
}


def generate_random_objects(seed, count, *, shapes=("plain",), max_length=9, missing=0.3):
    """Return objects with a record and one series per shape.

    Each field and element is dropped with probability `missing`.
    """
    random = np.random.default_rng(seed)
    objects = {f"o{number}": {} for number in range(count)}
    for number, elements in enumerate(objects.values()):
        record = {shape: float(SHAPES[shape](random.normal(size=1))[0]) for shape in shapes}
        record["colour"] = str(random.choice(["red", "green", "blue"]))
        elements["record"] = {k: v for k, v in record.items() if random.random() >= missing}
        for shape in shapes:
            values = SHAPES[shape](random.normal(size=random.integers(1, max_length + 1)))
            times = random.integers(0, 20, len(values)) if shape == "plain" else range(len(values))
            elements[shape] = [[int(t), float(v)] for t, v in zip(times, values, strict=True)]
        for name in list(elements):
            if not elements[name] or (number and random.random() < missing):
                del elements[name]
    return objects
