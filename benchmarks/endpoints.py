"""Every endpoint, on 10,000 synthetic patients of the demo's shape, and on 100 ("Small").

`D` is the dataset, `F` a fusion, `S` a space, `C` a clustering, `K` a `knn` classifier and `T` a
tree. A request sends one patient, a list gives its first page, a matrix 100 rows, and a job is
timed until it has succeeded. The floor is the same bytes, both ways, with a server that does
nothing else.
"""

import re
import statistics
import time
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

import httpx
import numpy as np

from benchmarks.floors import time_bare_exchange
from benchmarks.harness import Row, join_runs, run_on_server, start_celery_server, start_server
from simfuse import demo
from tests.support import fhir, images
from tests.support.api_requests import assert_success, create_empty_dataset, post_csv

LARGE, SMALL, SEED = 10_000, 100, 9
READS, WRITES = 9, 5
JOBS = {
    "F": ("fusions", {"name": "all"}),
    "S": ("spaces", {"element": "HIS"}),
    "C": ("clusterings", {"fusion": "all", "k": 4}),
    "K": ("classifiers", {"fusion": "all", "label": "outcome", "method": "knn"}),
    "T": ("classifiers", {"label": "outcome", "method": "tree"}),
}
PAIR = "a=P0001&b=P0002"
GET_PATHS = f"""
    /healthz /readyz /metrics /v1/me /v1/keys /v1/audit /v1/jobs /v1/datasets
    D D/quality D/objects D/objects/P0001 D/objects/P0001/elements/HIS
    D/elements/HIS D/elements/PSA/values
    D/fusions F F/objects F/distance?{PAIR} F/neighbors?object=P0001
    F/matrices/fm?format=npy&limit=100 F/elements/PSA/matrix?format=npy&limit=100
    F/heatmap F/heatmap.png F/map F/map.png
    F/alignment?element=PSA&{PAIR} F/alignment.png?element=PSA&{PAIR}
    D/spaces S S/pair?{PAIR} S/assignments S/outliers S/density S/plot.png
    D/clusterings C C/assignments
    D/classifiers K K/predictions K/curves K/plots/roc.png T/rules
""".split()
QUERY_PATHS = ("F/query", "S/assign", "C/assign", "K/predict", "K/evaluate", "T/predict")
CSV = {"Content-Type": "text/csv"}


class RequestTimer:
    """Sends requests written as `GET F/objects`, and records their times under that text."""

    def __init__(self, api: httpx.Client, dataset: str) -> None:
        self.api, self.url_prefixes = api, {"D": dataset, "": ""}
        self.times: dict[str, list[float]] = defaultdict(list)
        self.sizes: dict[str, tuple[int, int]] = {}

    def __call__(
        self, request: str, id: str = "", note: str = "", **options: Any
    ) -> httpx.Response:
        """Send `request` and record its time. `id` replaces `{id}`; `note` extends the title."""
        method, path = request.split()
        prefix, slash, rest = path.partition("/")
        url = self.url_prefixes[prefix] + slash + rest.replace("{id}", id)
        start = time.perf_counter()
        response = self.api.request(method, url, **options)
        name = f"`{request.partition('?')[0]}`{note}"
        self.times[name].append(time.perf_counter() - start)
        assert response.is_success, f"{request}: {response.text}"
        if "wait=" not in path:  # a job's time is in its work, which other tables measure
            self.sizes[name] = len(response.request.content), len(response.content)
        return response

    def build_rows(self) -> Iterator[Row]:
        """Yield each request's median time, with a bare exchange of the same bytes as its floor."""
        for name, times in self.times.items():
            floor = time_bare_exchange(*self.sizes[name]) if name in self.sizes else None
            yield Row(name, statistics.median(times), peer_value=floor)


def create_jobs(send: RequestTimer) -> None:
    """Run each of `JOBS`, and register its URL prefix."""
    for prefix, (kind, spec) in JOBS.items():
        note = f", `{spec['method']}`" if "method" in spec else ""
        resource = send(f"POST D/{kind}?wait=600", note=note, json=spec).json()
        assert resource["status"] == "succeeded", resource["error"]
        send.url_prefixes[prefix] = f"{send.url_prefixes['D']}/{kind}/{resource['id']}"


def send_reads(send: RequestTimer, patient: dict) -> None:
    """Send every request that changes no data."""
    for path in GET_PATHS:
        send(f"GET {path}")
    for path in QUERY_PATHS:
        send(f"POST {path}", json={"objects": [patient | {"id": "new"}]})
    send("POST F/distances", json={"pairs": [["P0002", patient]]})
    send("POST D/preview", content="id,age\nnew,57\n", headers=CSV)
    for prefix in "FSCK":
        send(f"POST {prefix}/cancel")


def send_writes(send: RequestTimer, patient: dict, id_: str) -> None:
    """Send every write request, for the new object `id_`."""
    send("PUT D/objects/{id}", id_, json={"elements": patient["elements"]})
    send("PATCH D/objects/{id}", id_, json={"elements": {"HIS": {"age": 30}}})
    send("PUT D/objects/{id}/elements/PSA", id_, json=[[0, 4.5], [30, 5]])
    row = f"object,element,field,value,ref\n{id_},PSA,60,6,{id_}\n"
    send("POST D/tuples", content=row, headers=CSV)
    send("DELETE D/refs/{id}", id_)
    send("POST D/tables/HIS?id=id", content=f"id,age\n{id_},31\n", headers=CSV)
    result = fhir.to_ndjson(fhir.build_hemoglobin(13, id_, patient=id_))
    send("POST D/fhir", content=result, headers=fhir.FHIR_NDJSON_HEADERS)
    send("PUT D/elements/scan", json={"type": "image"})
    pixels = np.random.default_rng(SEED).integers(256, size=(256, 256), dtype=np.uint8)
    files = {"manifest.csv": f"object,file\n{id_},a.png\n", "a.png": images.encode_image(pixels)}
    zipped = {"content": images.build_zip(files), "headers": {"Content-Type": "application/zip"}}
    send("POST D/images/scan", **zipped)
    send("GET D/objects/{id}/elements/scan/image.png", id_)
    send("DELETE D/elements/scan")
    key = send("POST /v1/keys", json={"name": id_, "scope": "read"}).json()
    send("DELETE /v1/keys/{id}", key["id"])
    send("PUT D")


def send_deletes(send: RequestTimer) -> None:
    """Erase an object, then delete the results and the dataset."""
    send("GET D/quality", note=", after a change")
    send("DELETE D/objects/{id}", "P0003")
    send("GET D/erasures/{id}?wait=600", "P0003", ", until the bytes are gone")
    send("DELETE D/erasures/{id}", "P0003")
    for prefix in "KCSF":
        send(f"DELETE {prefix}")
    send("DELETE D", params={"confirm": send.url_prefixes["D"].rpartition("/")[2]})


def find_untimed_operations(api: httpx.Client) -> set[tuple[str, str]]:
    """Return the OpenAPI operations for which the server has counted no request."""
    counted = re.findall(r'method="(\w+)",route="([^"]+)"', api.get("/metrics").text)
    paths = assert_success(api.get("/openapi.json"))["paths"]
    operations = {(method.upper(), path) for path, methods in paths.items() for method in methods}
    return operations - {(method, route.replace(":path", "")) for method, route in counted}


def benchmark_endpoints(patient_count: int, api: httpx.Client) -> Iterator[Row]:
    """Time every endpoint on `patient_count` synthetic patients."""
    for count in (20, patient_count):  # the first pass loads the code and the kernels
        dataset = create_empty_dataset(api)
        assert_success(
            post_csv(api, f"{dataset}/tuples", demo.demo_tuples(count, SEED).write_csv())
        )
        send, patient = (
            RequestTimer(api, dataset),
            assert_success(api.get(f"{dataset}/objects/P0001")),
        )
        create_jobs(send)
        for _ in range(READS if count == patient_count else 1):
            send_reads(send, patient)
        if count == patient_count:
            for index in range(WRITES):
                send_writes(send, patient, f"new{index}")
            send_deletes(send)
    assert not find_untimed_operations(api), find_untimed_operations(api)
    return send.build_rows()


def run() -> Iterator[Row]:
    """Yield the rows of this benchmark."""
    large, small = partial(benchmark_endpoints, LARGE), partial(benchmark_endpoints, SMALL)
    others = {
        "On Celery": run_on_server(start_celery_server, large),
        "Small": run_on_server(start_server, small),
        "Small, on Celery": run_on_server(start_celery_server, small),
    }
    return join_runs(run_on_server(start_server, large), others)
