"""The client and the command line on PhysioNet set a, each beside the same call in raw HTTP.

Raw HTTP is httpx on an open connection. A command's time includes starting Python.
"""

import io
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import numpy as np
import pandas as pd
import polars as pl

from benchmarks.harness import SET_A, Row, run_on_both_backends, time_call
from simfuse import Client
from tests.support.api_requests import assert_success, compute_resource, post_csv
from tests.support.servers import ADMIN_KEY, SIMFUSE_COMMAND, run_server_process

RAW = "Raw HTTP"


def run() -> Iterator[Row]:
    """Yield the rows of this benchmark."""
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each start would compile its imports
    yield from _benchmark_startup()
    yield from run_on_both_backends(_benchmark_interfaces)


def _benchmark_interfaces(api: httpx.Client) -> Iterator[Row]:
    with (
        Client(str(api.base_url), ADMIN_KEY, progress=False) as client,
        TemporaryDirectory() as directory,
    ):
        environment = os.environ | {"SIMFUSE_URL": str(api.base_url), "SIMFUSE_KEY": ADMIN_KEY}
        run_command = partial(_run_process, *SIMFUSE_COMMAND, env=environment)
        yield from _benchmark_writes(api, client, run_command)
        yield from _benchmark_reads(api, client, run_command, Path(directory))


def _run_process(*arguments: object, env: dict[str, str] | None = None) -> None:
    subprocess.run(list(map(str, arguments)), env=env, check=True, capture_output=True)


def _benchmark_startup() -> Iterator[Row]:
    def time_python(code: str) -> float:
        return time_call(partial(_run_process, sys.executable, "-c", code), 9)

    floor = {"peer": "Starting Python", "peer_value": time_python("")}
    elapsed_seconds = time_call(partial(_run_process, *SIMFUSE_COMMAND, "--help"), 9)
    yield Row("`simfuse --help`", elapsed_seconds, **floor, target="0.3 s")
    yield Row("`import simfuse`", time_python("import simfuse"), **floor)
    elapsed_seconds = time_python("from simfuse import Client")
    yield Row(
        "`from simfuse import Client`",
        elapsed_seconds,
        "s",
        "`import httpx`",
        time_python("import httpx"),
    )
    with TemporaryDirectory() as datasets:
        for _ in range(2):  # the first makes the database, and compiles what is not cached
            start = time.perf_counter()
            with run_server_process(Path(datasets), stdout=subprocess.DEVNULL, warm_up=True):
                elapsed_seconds = time.perf_counter() - start
    yield Row("A warm start, to ready", elapsed_seconds, target="3 s")


def _benchmark_writes(
    api: httpx.Client, client: Client, run_command: Callable[..., None]
) -> Iterator[Row]:
    """Time uploads and fusions. Each interface has its own dataset, so no work is reused."""
    warmup_dataset = client.dataset(
        "first", create=True
    )  # so that no interface pays for the server's first use
    warmup_dataset.load_tuples(pl.read_csv(SET_A, infer_schema=False, n_rows=50_000))
    warmup_dataset.fuse()
    datasets = {
        name: client.dataset(name, create=True) for name in ("raw", "file", "polars", "pandas")
    }
    raw_seconds = time_call(lambda: assert_success(post_csv(api, "/v1/datasets/raw/tuples", SET_A)))
    for title, name, table in (
        ("a file", "file", SET_A),
        ("a polars frame", "polars", pl.read_csv(SET_A, infer_schema=False)),
        ("a pandas frame", "pandas", pd.read_csv(SET_A, dtype=str)),
    ):
        elapsed_seconds = time_call(partial(datasets[name].load_tuples, table))
        yield Row(f"Upload {title}, client", elapsed_seconds, "s", RAW, raw_seconds)
    yield Row(
        "`simfuse load`",
        time_call(lambda: run_command("load", "cli", SET_A)),
        "s",
        RAW,
        raw_seconds,
    )

    raw_seconds = time_call(
        lambda: compute_resource(api, "/v1/datasets/raw", "fusions", name="default")
    )
    yield Row("Fuse, client", time_call(datasets["file"].fuse), "s", RAW, raw_seconds)
    yield Row(
        "`simfuse fuse`", time_call(lambda: run_command("fuse", "cli")), "s", RAW, raw_seconds
    )


def _benchmark_reads(
    api: httpx.Client, client: Client, run_command: Callable[..., None], directory: Path
) -> Iterator[Row]:
    path, fusion = "/v1/datasets/raw/fusions/default", client.dataset("raw").fusion("default")
    id_ = fusion.ids()[0]
    raw_seconds = time_call(
        lambda: assert_success(api.get(f"{path}/neighbors", params={"object": id_})), 200
    )
    elapsed_seconds = time_call(lambda: fusion.neighbors(id_), 200)
    yield Row("Neighbours as a frame, client", elapsed_seconds, "s", RAW, raw_seconds)
    elapsed_seconds = time_call(lambda: run_command("neighbors", "raw", id_), 5)
    yield Row("`simfuse neighbors`", elapsed_seconds, "s", RAW, raw_seconds)

    def download(format_: str) -> bytes:
        return api.get(f"{path}/matrices/expected", params={"format": format_}).content

    raw_seconds = time_call(lambda: np.load(io.BytesIO(download("npy"))), 3)
    yield Row("The matrix as an array, client", time_call(fusion.matrix, 3), "s", RAW, raw_seconds)
    for format_ in ("npy", "csv", "parquet"):
        file = directory / f"matrix.{format_}"
        raw_seconds = time_call(lambda: file.write_bytes(download(format_)))  # noqa: B023
        elapsed_seconds = time_call(partial(fusion.export, file))
        yield Row(f"Export {format_}, client", elapsed_seconds, "s", RAW, raw_seconds)
        elapsed_seconds = time_call(partial(run_command, "export", "raw", file))
        yield Row(f"`simfuse export`, {format_}", elapsed_seconds, "s", RAW, raw_seconds)
