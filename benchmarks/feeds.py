"""Upload bodies, each with a short pandas function that converts it to tuples."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from io import BytesIO
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pydicom
from PIL import Image

from benchmarks.harness import DATA, SET_A
from simfuse.ingest.tables import XLSX_MEDIA_TYPE
from tests.support import fhir
from tests.support.images import build_zip, encode_dicom, encode_image

WORKBOOK_ROWS = 200_000
SMALL_BYTES = 500_000

read_csv = partial(pd.read_csv, dtype=str, keep_default_na=False)


@dataclass(frozen=True, eq=False)
class Feed:
    """An upload request, and the peer's reader for its body."""

    title: str
    body: bytes
    read: Callable[[BytesIO], pd.DataFrame]  # gives object, element, field and value
    path: str = "tuples"
    params: dict[str, object] = field(default_factory=dict)
    media_type: str = "text/csv"
    reader: str = "pandas"

    @property
    def repeats(self) -> range:
        """The timing repetitions: five for a small body, else one."""
        return range(5 if len(self.body) < SMALL_BYTES else 1)


ONE_POINT = Feed("One point", b"object,element,field,value\np,HR,100,80\n", read_csv)


@cache
def build_set_a_feed() -> Feed:
    """Return PhysioNet set a as gzipped CSV."""
    read = partial(read_csv, compression="gzip")
    return Feed("Upload set a (1.76M rows, gzip)", SET_A.read_bytes(), read)


def build_format_feeds() -> Iterator[Feed]:
    """Yield set a as Parquet, NDJSON and xlsx."""
    frame, workbook = read_csv(SET_A), BytesIO()
    parquet = "application/vnd.apache.parquet"
    yield Feed("Set a as Parquet", frame.to_parquet(), pd.read_parquet, media_type=parquet)
    lines = frame.to_json(orient="records", lines=True).encode()
    read_lines = partial(pd.read_json, lines=True, dtype=False)
    yield Feed("Set a as NDJSON", lines, read_lines, media_type="application/x-ndjson")
    frame.head(WORKBOOK_ROWS).to_excel(workbook, index=False)
    read_excel = partial(pd.read_excel, engine="calamine", dtype=str, keep_default_na=False)
    title = f"{WORKBOOK_ROWS:,} of its rows as xlsx"
    yield Feed(title, workbook.getvalue(), read_excel, media_type=XLSX_MEDIA_TYPE)


def build_laboratory_feed() -> Feed:
    """Return real laboratory results, with timestamps, units and source row ids."""
    columns = {"object": "subject_id", "element": "itemid", "field": "charttime"}
    columns |= {"value": "valuenum", "unit": "valueuom", "ref": "labevent_id"}

    def read(file: BytesIO) -> pd.DataFrame:
        frame = read_csv(file, compression="gzip", usecols=list(columns.values()))
        return frame.rename(columns={name: column for column, name in columns.items()})

    body = (DATA / "mimic-iv-demo/hosp/labevents.csv.gz").read_bytes()
    title = "The MIMIC-IV demo's 108,000 lab results, with units and `ref`s"
    return Feed(title, body, read, params=columns | {"on_error": "skip"})


def build_wide_table_feed(object_count: int, column_count: int) -> Feed:
    """Return a synthetic wide table. A quarter of the columns are words, and one is dates."""
    rng = np.random.default_rng(object_count)
    cells = {"id": np.arange(object_count), "admitted": _generate_dates(rng, object_count)}
    for index in range(column_count - 1):
        words = rng.choice(["none", "mild", "moderate", "severe"], object_count)
        cells[f"f{index}"] = rng.normal(50, 9, object_count).round(2) if index % 4 else words

    def read(file: BytesIO) -> pd.DataFrame:
        frame = read_csv(file).rename(columns={"id": "object"})
        return frame.melt("object", var_name="field").assign(element="record")

    title = f"A wide table, {object_count:,} by {column_count:,}"
    return Feed(title, _to_csv(cells), read, "tables/record", {"id": "id"})


def build_visit_table_feed(visit_count: int) -> Feed:
    """Return a synthetic table with a row per visit and five series columns."""
    rng, series = np.random.default_rng(visit_count), [f"s{index}" for index in range(5)]
    cells = {
        "id": rng.integers(0, visit_count // 10, visit_count),
        "day": _generate_dates(rng, visit_count),
    }
    cells |= {name: rng.normal(50, 9, visit_count).round(1) for name in [*series, "age", "weight"]}
    cells["ward"] = rng.choice(list("ABCDE"), visit_count)

    def read(file: BytesIO) -> pd.DataFrame:
        frame = read_csv(file).rename(columns={"id": "object", "day": "field"})
        first = (
            frame.sort_values("field").drop_duplicates("object").drop(columns=["field", *series])
        )
        fields = first.melt("object", var_name="field").assign(element="record")
        return pd.concat([frame.melt(["object", "field"], series, var_name="element"), fields])

    params = {"id": "id", "time": "day", "series": series}
    return Feed(f"A table of {visit_count:,} visits", _to_csv(cells), read, "tables/record", params)


def _build_typed_feed(
    title: str, type_name: str, objects: np.ndarray, times: object, values: object
) -> Feed:
    cells = {"object": objects, "element": "e", "type": type_name, "field": times, "value": values}
    return Feed(f"{len(objects):,} {title}", _to_csv(cells), read_csv)


def build_code_feed(count: int) -> Feed:
    """Return `count` synthetic dated codes."""
    rng = np.random.default_rng(count)
    values = np.char.add("C", (rng.zipf(1.3, count) % 20_000).astype(str))
    objects = rng.integers(0, count // 20, count)
    return _build_typed_feed("dated codes", "set", objects, _generate_dates(rng, count), values)


def build_note_feed(count: int) -> Feed:
    """Return `count` synthetic notes of 300 words."""
    rng = np.random.default_rng(count)
    words = ["".join(rng.choice(list("etaoinshrdl"), 2 + n % 8)) for n in range(3000)]
    words = np.array([*words, "then,", "seen.\n", '"well"'], dtype=object)
    values = [" ".join(words[-rng.zipf(1.2, 300) % len(words)]) for _ in range(count)]
    return _build_typed_feed(
        "notes of 300 words", "text", np.arange(count) // 4, np.arange(count), values
    )


def build_vector_feed(count: int) -> Feed:
    """Return `count` synthetic vectors of 384 numbers."""
    numbers = np.random.default_rng(count).normal(size=(count, 384)).round(6)
    values = list(map(json.dumps, numbers.tolist()))

    def read(file: BytesIO) -> pd.DataFrame:
        frame = read_csv(file)
        return frame.assign(value=[np.array(json.loads(v)).tobytes().hex() for v in frame["value"]])

    feed = _build_typed_feed("vectors of 384 numbers", "vector", np.arange(count), "", values)
    return Feed(feed.title, feed.body, read)


def build_observation_feed(count: int, *, bundle: bool) -> Feed:
    """Return `count` synthetic FHIR Observations, in a Bundle or as NDJSON."""
    rng = np.random.default_rng(count)
    resources = [
        fhir.build_hemoglobin(
            round(rng.normal(13, 2), 1),
            f"o{index}",
            patient=f"p{index // 100}",
            code=fhir.build_concept(f"{1000 + index % 30}-7"),
            effectiveDateTime=f"{day}T{index % 24:02}:{index % 59:02}:00+01:00",
            updated=f"{day}T23:59:00Z",
        )
        for index, day in enumerate(_generate_dates(rng, count))
    ]

    def read(file: BytesIO) -> pd.DataFrame:
        parsed_resources = (
            (entry["resource"] for entry in json.load(file)["entry"])
            if bundle
            else map(json.loads, file)
        )
        rows = [
            (
                resource["subject"]["reference"],
                resource["code"]["coding"][0]["code"],
                resource["effectiveDateTime"],
                str(resource["valueQuantity"]["value"]),
                resource["id"],
            )
            for resource in parsed_resources
        ]
        return pd.DataFrame(rows, columns=["object", "element", "field", "value", "ref"])

    bundle_resource = {
        "resourceType": "Bundle",
        "entry": [{"resource": resource} for resource in resources],
    }
    body = json.dumps(bundle_resource) if bundle else fhir.to_ndjson(*resources)
    title = f"{count:,} FHIR Observations {'in a Bundle' if bundle else 'as NDJSON'}"
    return Feed(title, body.encode(), read, "fhir", {}, "application/fhir+json", "json, pandas")


def build_image_feed(count: int, kind: str) -> Feed:
    """Return synthetic images. Like the service, the peer makes a histogram and a PNG of each."""
    rng, ramp = np.random.default_rng(count), np.add.outer(np.arange(512), np.arange(512))
    files = {}
    for index in range(count):
        pixels = (ramp + rng.integers(0, 40, ramp.shape)).astype(np.uint16)
        files[str(index)] = (
            encode_dicom(pixels) if kind == "DICOM" else encode_image((pixels // 5).astype("u1"))
        )
    manifest = _to_csv({"object": list(files), "file": list(files)})

    def read(file: BytesIO) -> pd.DataFrame:
        archive, rows = ZipFile(file), []
        for name in files:
            content = BytesIO(archive.read(name))
            image = pydicom.dcmread(content).pixel_array if kind == "DICOM" else Image.open(content)
            pixels = np.asarray(image)
            preview = encode_image((pixels * (255 / pixels.max())).astype("u1"), compress_level=1)
            rows.append((name, "e", "", str(np.bincount(pixels.ravel())), preview.hex()))
        return pd.DataFrame(rows, columns=["object", "element", "field", "value", "type"])

    body, reader = build_zip(files | {"manifest.csv": manifest}), "Pillow, pydicom, pandas"
    title = f"{kind} images of 512 by 512: {count:,}"
    return Feed(title, body, read, "images/e", {}, "application/zip", reader)


def _generate_dates(rng: np.random.Generator, count: int) -> np.ndarray:
    return (np.datetime64("2015-01-01") + rng.integers(0, 3000, count)).astype(str)


def _to_csv(cells: dict[str, object]) -> bytes:
    return pd.DataFrame(cells).to_csv(index=False).encode()
