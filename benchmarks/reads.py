"""Reads of set a's fusion (`store: fused`), each beside its floor or its best peer.

An empty request is `GET /healthz` on the same connection. An export is read by a client that
keeps none of it, and its peer writes the same format from memory to memory.
"""

import io
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import cycle
from urllib.request import Request, urlopen

import httpx
import numpy as np
import orjson
import polars as pl
from dtaidistance import dtw

from benchmarks.fusion import prepare_peer_data
from benchmarks.harness import SET_A, SET_B, Row, run_on_both_backends, time_call
from tests.support.api_requests import (
    assert_success,
    compute_resource,
    create_empty_dataset,
    fetch_matrix,
    post_csv,
)

PATIENT_COUNT = 20
WRITERS: dict[str, tuple[str, Callable[[io.BytesIO, np.ndarray], object]]] = {
    "npy": ("NumPy", np.save),
    "parquet": (
        "polars",
        lambda buffer, fm: pl.DataFrame(fm).write_parquet(buffer, compression="lz4"),
    ),
    "csv": ("polars", lambda buffer, fm: pl.DataFrame(fm).write_csv(buffer)),
    "json": (
        "orjson",
        lambda buffer, fm: buffer.write(orjson.dumps(fm, option=orjson.OPT_SERIALIZE_NUMPY)),
    ),
}


@cache
def read_new_patients() -> list[dict]:
    """Return the first patients of set b, in the object view."""
    patients: dict[str, dict] = {}
    for id_, element, type_name, field, value in pl.read_csv(SET_B, infer_schema=False).iter_rows():
        if id_ not in patients and len(patients) == PATIENT_COUNT:
            break
        elements = patients.setdefault(id_, {})
        if type_name == "series":
            elements.setdefault(element, []).append([float(field), float(value)])
        elif type_name == "structured":
            elements.setdefault(element, {})[field] = value
    return [{"id": id_, "elements": elements} for id_, elements in patients.items()]


@cache
def time_peer_query() -> float:
    """Return the seconds of the DTW alone, of one patient against set a, on all cores."""
    _, stored = prepare_peer_data(pl.read_csv(SET_A, infer_schema=False), 4000)

    def compute_dtw_rows(patient: dict) -> None:
        for name, points in patient["elements"].items():
            if name in stored:
                series = [np.array([value for _, value in points]), *stored[name][1]]
                block = ((0, 1), (1, len(series)))
                dtw.distance_matrix_fast(series, block=block, compact=True, parallel=True)

    return float(
        np.median(
            [time_call(partial(compute_dtw_rows, patient)) for patient in read_new_patients()]
        )
    )


def discard_response(api: httpx.Client, path: str) -> None:
    """Read the response of `GET path` without retaining it."""
    buffer = bytearray(2**20)
    with urlopen(Request(f"{api.base_url}{path}", headers=dict(api.headers))) as response:
        while response.readinto(buffer):
            pass


def benchmark_queries(api: httpx.Client, dataset: str, fusion: str) -> Iterator[Row]:
    """Time distance, neighbor and new-patient requests."""
    object_ids = cycle(
        np.random.default_rng(0).permutation(assert_success(api.get(f"{fusion}/objects"))["ids"])
    )

    def measure_latency(path: str, repeats: int) -> float:
        """Return the median seconds of `GET path`. Each `{}` becomes the next patient id."""
        return time_call(
            lambda: api.get(path.format(next(object_ids), next(object_ids))).raise_for_status(),
            repeats,
        )

    floor = ("an empty request", measure_latency("/healthz", 1000))
    pair_seconds = measure_latency(f"{fusion}/distance?a={{}}&b={{}}", 1000)
    yield Row("One pair's distance", pair_seconds, "s", *floor, target="0.33 x")
    neighbors = f"{fusion}/neighbors?object={{}}"
    for title, path in {
        "10 neighbours": neighbors,
        "10 neighbours, explained": f"{neighbors}&explain=true",
        "10 neighbours of one ICU type": f"{neighbors}&where=admission.ICUType=medical",
        "10 neighbours in the first six hours": f"{neighbors}&to=360",
        "One object": f"{dataset}/objects/{{}}",
    }.items():
        yield Row(title, measure_latency(path, 200), "s", *floor)
    pairs = {"pairs": [[next(object_ids), next(object_ids)] for _ in range(1000)]}
    elapsed_seconds = time_call(
        lambda: api.post(f"{fusion}/distances", json=pairs).raise_for_status(), 5
    )
    yield Row(
        "1,000 pairs in one request", elapsed_seconds, "s", "1,000 requests", 1000 * pair_seconds
    )

    patient_cycle, query = cycle(read_new_patients()), f"{fusion}/query"
    elapsed_seconds = time_call(
        lambda: assert_success(api.post(query, json={"objects": [next(patient_cycle)]})),
        5 * PATIENT_COUNT,
    )
    peer, peer_value = "dtaidistance, in process", time_peer_query()
    yield Row(
        "One new patient's 10 neighbours", elapsed_seconds, "s", peer, peer_value, target="10 x"
    )
    elapsed_seconds = time_call(lambda: post_csv(api, query, SET_B).raise_for_status())
    yield Row(
        "Those of all 4,000 of set b", elapsed_seconds, "s", f"{peer}, scaled", 4000 * peer_value
    )


def benchmark_exports(api: httpx.Client, fusion: str) -> Iterator[Row]:
    """Time the export of the `fm` matrix in each format."""
    fm = fetch_matrix(api, fusion)
    for format_, (peer, write) in WRITERS.items():
        simfuse_value = time_call(
            partial(discard_response, api, f"{fusion}/matrices/fm?format={format_}"), 3
        )
        peer_value = time_call(lambda: write(io.BytesIO(), fm), 3)  # noqa: B023
        yield Row(f"The `fm` matrix as {format_}", simfuse_value, "s", peer, peer_value)


def benchmark_reads(api: httpx.Client) -> Iterator[Row]:
    """Fuse set a, then time its queries and exports."""
    dataset = create_empty_dataset(api)
    assert_success(post_csv(api, f"{dataset}/tuples", SET_A))
    fusion = compute_resource(api, dataset, "fusions", store="fused")
    yield from benchmark_queries(api, dataset, fusion)
    yield from benchmark_exports(api, fusion)


def run() -> Iterator[Row]:
    """Yield the rows of this benchmark."""
    return run_on_both_backends(benchmark_reads)
