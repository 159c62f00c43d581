"""Text, sets, vectors and images against the usual way to the same matrix, for 4,000 objects.

The data are synthetic. "The matrix" is the raw one, computed in this process as its peer is. "A
stored fusion" goes from POST to succeeded: it also reads the database, scales, and syncs its files.
"""

from base64 import b64encode
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import httpx
import numpy as np
import orjson
import polars as pl
from scipy.sparse import csr_array
from scipy.spatial.distance import pdist, squareform
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics.pairwise import cosine_distances, euclidean_distances

from benchmarks.harness import (
    Row,
    join_runs,
    run_on_server,
    start_celery_server,
    start_server,
    time_call,
    time_fusion,
)
from simfuse.core.data.element import Element
from simfuse.core.loading.cohort_builder import build_cohort_from_tuples
from simfuse.core.utils.parallel import map_in_threads
from tests.support.api_requests import assert_success, create_empty_dataset, post_csv
from tests.support.images import encode_image
from tests.support.samples import compute_raw_block, fit_measure

LARGE, SMALL = 4000, 100
BAND_ROWS = 64


@dataclass(frozen=True)
class Comparison:
    """One element's synthetic values and options, and a peer that computes the same matrix."""

    type: str
    title: str
    values: list[list[str]]  # each object's cells
    peer: str
    run_peer: Callable[[], Any]
    target: str
    options: dict[str, Any] = field(default_factory=dict)


def run() -> Iterator[Row]:
    """Yield the rows of this benchmark."""
    others = {
        "On Celery": run_on_server(start_celery_server, partial(_benchmark_stored_fusions, LARGE)),
        f"{SMALL} objects": run_on_server(start_server, partial(_benchmark_stored_fusions, SMALL)),
    }
    return join_runs(run_on_server(start_server, _benchmark_against_peers), others)


def _benchmark_against_peers(api: httpx.Client) -> Iterator[Row]:
    for comparison in _build_comparisons(LARGE):
        element = build_cohort_from_tuples(_build_table(comparison)).elements["e"]
        matrix = partial(_compute_raw_matrix, element, comparison.options)
        np.testing.assert_allclose(matrix(), comparison.run_peer(), rtol=1e-5, atol=1e-5)
        peer = {"peer": comparison.peer, "peer_value": time_call(comparison.run_peer, 3)}
        yield Row(
            f"{comparison.title}: the matrix",
            time_call(matrix, 3),
            **peer,
            target=comparison.target,
        )
        yield _benchmark_fusion(api, comparison, **peer)


def _benchmark_stored_fusions(object_count: int, api: httpx.Client) -> Iterator[Row]:
    return (_benchmark_fusion(api, comparison) for comparison in _build_comparisons(object_count))


def _benchmark_fusion(api: httpx.Client, comparison: Comparison, **peer: Any) -> Row:
    dataset = create_empty_dataset(api)
    assert_success(post_csv(api, f"{dataset}/tuples", _build_table(comparison).write_csv()))
    elapsed_seconds = time_fusion(api, dataset, store="fused", elements={"e": comparison.options})
    return Row(f"{comparison.title}: a stored fusion", elapsed_seconds, **peer)


def _build_table(comparison: Comparison) -> pl.DataFrame:
    cells = [(f"{n:05}", cell) for n, values in enumerate(comparison.values) for cell in values]
    return pl.DataFrame(cells, schema=["object", "value"], orient="row").with_columns(
        element=pl.lit("e"), field=pl.lit(""), type=pl.lit(comparison.type)
    )


def _compute_raw_matrix(element: Element, options: dict[str, Any]) -> Any:
    """Fit, pack, and fill one triangle in bands, as a fusion does."""
    element = Element(element.schema, element.tuples, element.size)  # with empty caches
    measure = fit_measure(element, **options)
    packed, all_indices = measure.pack(element), np.arange(element.size)
    matrix = np.empty((element.size, element.size), dtype=np.float32)

    def compute_band(first_row: int) -> None:
        band, end = slice(first_row, first_row + BAND_ROWS), first_row + BAND_ROWS
        matrix[band, :end] = distances = compute_raw_block(
            measure, packed, all_indices[band], packed, all_indices[:end]
        )
        matrix[:end, band] = distances.T

    map_in_threads(compute_band, range(0, element.size, BAND_ROWS))
    return matrix


def _build_comparisons(object_count: int) -> Iterator[Comparison]:
    rng = np.random.default_rng(0)
    for build in (
        _build_text_comparisons,
        _build_set_comparisons,
        _build_vector_comparisons,
        _build_image_comparisons,
    ):
        yield from build(rng, object_count)


def _sample_zipf(rng: np.random.Generator, shape: tuple[int, int], *, terms: int) -> Any:
    fractions = 1 / np.arange(1, terms + 1)
    return rng.choice(terms, shape, p=fractions / fractions.sum())


def _build_text_comparisons(rng: np.random.Generator, object_count: int) -> Iterator[Comparison]:
    words = _sample_zipf(rng, (object_count, 200), terms=20_000)
    notes = [" ".join(f"word{n}" for n in row) for row in words]

    def run_peer(**options: Any) -> Any:
        return cosine_distances(TfidfVectorizer(dtype=np.float32, **options).fit_transform(notes))

    comparison = partial(
        Comparison, "text", values=[[n] for n in notes], peer="scikit-learn", target="1 x"
    )
    yield comparison("Notes of 200 words", run_peer=run_peer)
    yield comparison(
        "The same, `sublinear` and `min_length`",
        run_peer=partial(run_peer, sublinear_tf=True, token_pattern=r"\w{6,}"),
        options={"sublinear": True, "min_length": 6},
    )


def _build_set_comparisons(rng: np.random.Generator, object_count: int) -> Iterator[Comparison]:
    codes = [np.unique(row) for row in _sample_zipf(rng, (object_count, 20), terms=3000)]

    def run_peer() -> Any:
        """SciPy's own `jaccard` needs dense rows, and is far slower."""
        sizes = np.array([len(row) for row in codes])
        ones = np.ones(sizes.sum(), dtype=np.float32)
        indicators = csr_array((ones, np.concatenate(codes), np.r_[0, sizes.cumsum()]))
        shared, float_sizes = (indicators @ indicators.T).toarray(), sizes.astype(np.float32)
        return 1 - shared / (float_sizes[:, None] + float_sizes - shared)

    values = [[f"C{code}" for code in row] for row in codes]
    options = {"codes": "exact"}  # C10 has the shape of an ICD-10 code; the peer has no hierarchy
    yield Comparison(
        "set", "Sets of up to 20 codes", values, "SciPy sparse product", run_peer, "1 x", options
    )


def _build_vector_comparisons(rng: np.random.Generator, object_count: int) -> Iterator[Comparison]:
    vectors = rng.normal(size=(object_count, 384)).astype(np.float32)
    values = [[orjson.dumps(row, option=orjson.OPT_SERIALIZE_NUMPY).decode()] for row in vectors]
    for metric, distances in ("cosine", cosine_distances), ("euclidean", euclidean_distances):
        title, run_peer = f"Vectors of 384, `{metric}`", partial(distances, vectors)
        peer = "scikit-learn, float32"
        yield Comparison("vector", title, values, peer, run_peer, "1 x", {"metric": metric})


def _build_image_comparisons(rng: np.random.Generator, object_count: int) -> Iterator[Comparison]:
    shapes = rng.uniform(1, 6, (2, object_count, 1, 1))
    images = (256 * rng.beta(*shapes, (object_count, 24, 24))).astype(np.uint8)
    values = [[b64encode(encode_image(image)).decode()] for image in images]

    def run_peer(fractions: Any) -> Any:
        """The fastest way in SciPy: `wasserstein_distance` takes one pair a call."""
        return squareform(pdist(fractions.cumsum(axis=1) / fractions.shape[1], "cityblock"))

    for bins in (256, 64):
        counts = [np.bincount(image.ravel() // (256 // bins), minlength=bins) for image in images]
        pairwise = partial(run_peer, np.array(counts) / images[0].size)
        title = f"Images, {bins} `bins`"
        yield Comparison("image", title, values, "SciPy pdist", pairwise, "2 x", {"bins": bins})
