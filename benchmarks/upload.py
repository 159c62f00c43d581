"""Uploads of every kind, against a pandas script that fills an equally keyed SQLite table.

The script needs no request, checks no value, and keeps no revisions or audit trail. Set a and
the lab results are real; the other bodies are synthetic.
"""

import gzip
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from functools import cache, partial
from io import BytesIO
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import httpx

from benchmarks import feeds
from benchmarks.feeds import Feed
from benchmarks.harness import SET_A, Row, run_on_both_backends, sample_memory_megabytes, time_call
from tests.support.api_requests import assert_success, create_empty_dataset, post_csv

CREATE_TABLE = """
CREATE TABLE tuples (
    element TEXT, object TEXT, field TEXT, value TEXT, type TEXT, unit TEXT, ref TEXT,
    PRIMARY KEY (element, object, field, value) ON CONFLICT IGNORE
) WITHOUT ROWID
"""


def run() -> Iterator[Row]:
    """Yield the rows of this benchmark."""
    return run_on_both_backends(benchmark_uploads)


def benchmark_uploads(api: httpx.Client) -> Iterator[Row]:
    """Time the upload of every feed."""
    yield from benchmark_set_a(api)
    for feed in build_other_feeds():
        times = [
            time_call(partial(upload_feed, api, create_empty_dataset(api), feed))
            for _ in feed.repeats
        ]
        yield compare_with_pandas(feed.title, median(times), feed)


def benchmark_set_a(api: httpx.Client) -> Iterator[Row]:
    """Time the first upload of set a, repeated uploads, a preview and small changes."""
    dataset, feed = create_empty_dataset(api), feeds.build_set_a_feed()
    with sample_memory_megabytes(api.process.pid) as memory:
        first_seconds = time_call(lambda: upload_feed(api, dataset, feed))
    yield compare_with_pandas(feed.title, first_seconds, feed)
    yield Row("Peak memory of the server in that upload", max(memory), "MB")
    for title, mode in ("changing nothing", "merge"), ("with `mode=replace`", "replace"):
        repeat_seconds = time_call(partial(upload_feed, api, dataset, feed, mode=mode))
        yield compare_with_pandas(f"Set a again, {title}", repeat_seconds, feed)
    preview_seconds = time_call(lambda: assert_success(post_csv(api, f"{dataset}/preview", SET_A)))
    read_seconds = time_call(lambda: feed.read(BytesIO(feed.body)))
    yield Row(
        "A preview of set a, which counts its rows",
        preview_seconds,
        "s",
        "pandas read_csv",
        read_seconds,
    )

    lines = gzip.decompress(feed.body).decode().splitlines()
    patient_lines = [line.partition(",")[2] for line in lines if line.startswith("132540,")]
    tables = [
        "\n".join([lines[0], *(f"new{n},{rest}" for rest in patient_lines)]) for n in range(20)
    ]
    patient_feed = Feed(
        f"Add one patient ({len(patient_lines)} rows) to set a", tables[0].encode(), feeds.read_csv
    )
    add_seconds = time_call(
        lambda: assert_success(post_csv(api, f"{dataset}/tuples", tables.pop())), repeats=20
    )
    yield compare_with_pandas(patient_feed.title, add_seconds, patient_feed)
    view = assert_success(api.get(f"{dataset}/objects/new0"))
    for method, title in ("PUT", "Replace that patient"), ("PATCH", "Merge in a point of theirs"):
        base_elements = view["elements"] if method == "PUT" else {}
        bodies = ({"elements": base_elements | {"HR": [[time, 80]]}} for time in range(100, 120))
        write = partial(api.request, method, f"{dataset}/objects/new0")
        elapsed_seconds = time_call(lambda: assert_success(write(json=next(bodies))), repeats=20)  # noqa: B023
        yield compare_with_pandas(
            f"{title} by `{method}`",
            elapsed_seconds,
            patient_feed if base_elements else feeds.ONE_POINT,
        )


@cache
def build_other_feeds() -> list[Feed]:
    """Return all feeds except set a."""
    return [
        *feeds.build_format_feeds(),
        feeds.build_laboratory_feed(),
        *(feeds.build_wide_table_feed(*shape) for shape in [(50, 10), (10_000, 50), (100, 5000)]),
        *map(feeds.build_visit_table_feed, [200, 100_000]),
        *map(feeds.build_code_feed, [200, 300_000]),
        *map(feeds.build_note_feed, [10, 10_000]),
        *map(feeds.build_vector_feed, [10, 5000]),
        feeds.build_observation_feed(20, bundle=True),
        *(feeds.build_observation_feed(50_000, bundle=bundle) for bundle in (True, False)),
        *(feeds.build_image_feed(count, kind) for kind in ("PNG", "DICOM") for count in (1, 50)),
    ]


def upload_feed(api: httpx.Client, dataset: str, feed: Feed, **params: object) -> None:
    """Send `feed` to `dataset`."""
    url, headers = f"{dataset}/{feed.path}", {"Content-Type": feed.media_type}
    assert_success(api.post(url, content=feed.body, headers=headers, params=feed.params | params))


def compare_with_pandas(title: str, simfuse_value: float, feed: Feed) -> Row:
    """Return a row with the time of pandas on `feed` as its peer."""
    return Row(title, simfuse_value, "s", f"{feed.reader} and to_sql", time_pandas(feed), "2 x")


@cache
def time_pandas(feed: Feed) -> float:
    """Return the seconds for pandas to load `feed` into SQLite, as durably as the service."""

    def load() -> None:
        frame = feed.read(BytesIO(feed.body))
        frame.to_sql("tuples", database, if_exists="append", index=False, chunksize=100_000)

    times = []
    for _ in feed.repeats:
        with (
            TemporaryDirectory() as directory,
            closing(sqlite3.connect(Path(directory, "db"))) as database,
        ):
            database.executescript(
                f"PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; {CREATE_TABLE}"
            )
            times.append(time_call(load))
    return median(times)
