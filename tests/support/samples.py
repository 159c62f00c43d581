"""Synthetic elements of every type, and their raw distances."""

import numpy as np
import polars as pl

from simfuse.core.data.element import TUPLE_COLUMNS, UNTIMED, Element
from simfuse.core.data.schema import Schema
from simfuse.core.elements import get_measure_class
from simfuse.core.elements.image.histogram import IntensityHistogram
from simfuse.core.elements.measure import MeasureSettings
from simfuse.core.elements.vector.codec import encode_vector

RECORD_FIELDS = {
    "age": {"kind": "numeric"},
    "site": {"kind": "categorical"},
    "stage": {"kind": "ordinal", "levels": ["I", "II", "III"]},
}


def build_element_from_tuples(schema, columns, objects):
    """Return an element from each object's list of tuples, whose fields are `columns`."""
    types = {"owner": pl.Int64, **{name: TUPLE_COLUMNS[name] for name in columns}}
    rows = [(owner, *row) for owner, rows in enumerate(objects) for row in rows]
    tuples = pl.DataFrame(rows, schema=types, orient="row").unique().sort(list(types))
    return Element(Schema.model_validate(schema), tuples, len(objects))


def build_untimed_element(type_name, objects):
    """Return an untimed element from each object's list of texts."""
    rows = [[(UNTIMED, text) for text in texts] for texts in objects]
    return build_element_from_tuples({"type": type_name}, ["time", "text"], rows)


def format_vector_text(numbers):
    """Return the stored text form of a vector."""
    return encode_vector(np.asarray(numbers))


def format_image_text(pixels, depth=8):
    """Return the stored text form of an image's histogram."""
    return IntensityHistogram.from_pixels(np.asarray(pixels), depth=depth).to_text()


def draw_terms(random, max_count):
    """Return fewer than `max_count` random Zipf-distributed words."""
    return [f"w{rank}" for rank in random.zipf(1.3, random.integers(1, max_count))]


def _draw_record(random):
    fields = {
        "age": str(random.integers(20, 90)),
        "site": f"site{random.zipf(1.5)}",
        "stage": str(random.choice(["I", "II", "III"])),
    }
    return [
        (name, UNTIMED, v) for name, v in fields.items() if name == "age" or random.random() < 0.8
    ]


def _draw_series(random):
    return [(float(time), random.normal(5, 2)) for time in range(random.integers(1, 40))]


def _draw_image(random):
    pixels = random.normal(random.uniform(60, 190), random.uniform(5, 60), 300)
    return [(UNTIMED, format_image_text(pixels.clip(0, 255).astype(np.uint8)))]


# For each type: its schema, its columns, and how to draw one object's tuples.
SAMPLES = {
    "structured": ({"fields": RECORD_FIELDS}, ["field", "time", "text"], _draw_record),
    "series": ({"clock": "number"}, ["time", "number"], _draw_series),
    "text": (
        {},
        ["time", "text"],
        lambda r: [(t, " ".join(draw_terms(r, 60))) for t in (1.0, 2.0)],
    ),
    "set": ({}, ["time", "text"], lambda r: [(float(r.integers(3)), t) for t in draw_terms(r, 12)]),
    "vector": ({}, ["time", "text"], lambda r: [(UNTIMED, format_vector_text(r.normal(1, 1, 37)))]),
    "image": ({}, ["time", "text"], _draw_image),
}


def draw_sample_element(type_name, seeds):
    """Return an element with one object per seed. A seed of None gives a missing value."""
    schema, columns, draw = SAMPLES[type_name]
    objects = [[] if seed is None else draw(np.random.default_rng(seed)) for seed in seeds]
    return build_element_from_tuples({"type": type_name, **schema}, columns, objects)


def fit_measure(element, **options):
    """Return the measure of the element's type, fitted with `options`."""
    measure = get_measure_class(element.schema.type)
    return measure.fit(element, measure.Options.model_validate(options), MeasureSettings())


def compute_raw_block(measure, left, rows, right, columns):
    """Return the raw distances between `rows` of `left` and `columns` of `right` (both packed)."""
    rows, columns = np.array(rows, dtype=np.intp), np.array(columns, dtype=np.intp)
    out = np.full((len(rows), len(columns)), -1, dtype=np.float32)
    measure.compute_distances(left, rows, right, columns, out)
    return out


def compute_raw_distances(measure, left, right=None):
    """Return the raw distances between all objects of `left` and `right` (default: `left`)."""
    right = left if right is None else right
    return compute_raw_block(
        measure, measure.pack(left), range(left.size), measure.pack(right), range(right.size)
    )
