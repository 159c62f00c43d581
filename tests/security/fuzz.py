"""Send mutated tables and FHIR to a local test server, and save the bodies that cause a 5xx.

python -m tests.security.fuzz --seconds 60 --seed 1
"""

import argparse
import gzip
import json
import random
import time
from collections import Counter
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx

from tests.security import fuzz_seeds
from tests.support import resource_limited_cli
from tests.support.api_requests import create_empty_dataset
from tests.support.images import build_zip
from tests.support.servers import run_server_process

REGRESSION_DIRECTORY = Path(__file__).with_name("fuzz_regressions")
# Each reader's route, media type and parameters. A regression file's name starts with its reader.
READERS = {
    "long": ("tuples", "text/csv", {}),
    "wide": ("tables/record", "text/csv", {"id": "id", "label": "outcome"}),
    "visits": ("tables/record", "text/csv", {"id": "id", "time": "seen", "series": "weight"}),
    "ndjson": ("tuples", "application/x-ndjson", {}),
    "objects": ("tuples", "application/json", {}),
    "parquet": ("tables/record", "application/vnd.apache.parquet", {"id": "id"}),
    "xlsx": ("tables/record", "application/octet-stream", {"id": "id"}),
    "fhir": ("fhir", "application/fhir+json", {}),
}
EDGE_CASE_STRINGS = [
    *'", ;\t\n\r\0\\<>-=[]{}:.',
    *["", '""', "\ufeff", "\U0001f600", "٣", "İ", "^.*$", "*", "..", "x" * 300, "9" * 400, "NA"],
    *["1e999", "-1e308", "1e-320", "nan", "inf", "0x10", "1,5", "<0.1", "99999999999999999999"],
    *[
        "0000-00-00",
        "9999-12-31T23:59:60-23:59",
        "0001-01-01T00:00:00+14:00",
        "2021-02-30",
        "25:61",
    ],
    *["series", "text", "set", "vector", "image", "label", "mg/dL", "10*400", "m999", "/0", "Cel"],
]
EDGE_CASE_VALUES = [
    None,
    True,
    0,
    -1,
    1e308,
    2**64,
    [],
    {},
    [[]],
    [None],
    [{}],
    {"": ""},
    [[1, 2, 3]],
    [1, "a"],
]


def send_body(api, dataset, reader, body, **extra_params):
    route, media_type, params = READERS[reader]
    headers = {"Content-Type": media_type}
    return api.post(
        f"{dataset}/{route}", content=body, headers=headers, params=params | extra_params
    )


def mutate_bytes(body, generator):
    body = bytearray(body)
    for _ in range(generator.randint(1, 3)):
        start = generator.randrange(len(body) + 1)
        stop, other = start + generator.choice([0, 1, 1, 4, 30]), generator.randrange(len(body) + 1)
        edge_case = generator.choice(EDGE_CASE_STRINGS).encode()
        replacements = [
            edge_case,
            edge_case,
            body[other : other + 20],
            generator.randbytes(stop - start),
        ]
        body[start:stop] = generator.choice(replacements)
    return bytes(body)


def overwrite_bytes(body, generator):
    """Overwrite a few bytes but keep the length, so a binary format's offsets stay valid."""
    body = bytearray(body)
    for _ in range(generator.randint(1, 3)):
        body[generator.randrange(len(body))] = generator.choice(
            [0, 1, 127, 255, generator.randrange(256)]
        )
    return bytes(body)


def mutate_cells(table, generator):
    rows = [line.split(",") for line in table.splitlines()]
    for row in generator.choices(rows, k=generator.randint(1, 4)):
        row[generator.randrange(len(row))] = generator.choice(
            [*EDGE_CASE_STRINGS, *generator.choice(rows)]
        )
    return "\n".join(map(",".join, rows)).encode()


def mutate_json(document, generator):
    document = json.loads(json.dumps(document))
    slots = list(_iterate_slots(document))
    for container, key in generator.sample(slots, generator.randint(1, 3)):
        other, other_key = generator.choice(slots)
        value = generator.choice(
            [
                generator.choice(EDGE_CASE_VALUES),
                generator.choice(EDGE_CASE_STRINGS),
                other[other_key],
            ]
        )
        container[key] = json.loads(json.dumps(value))
    return document


def _iterate_slots(container):
    for key, value in container.items() if isinstance(container, dict) else enumerate(container):
        yield container, key
        if isinstance(value, dict | list):
            yield from _iterate_slots(value)


def generate_body(reader, generator):
    if reader == "parquet":
        return overwrite_bytes(
            fuzz_seeds.build_parquet(generator.choice(["uncompressed", "zstd"])), generator
        )
    if reader == "xlsx":
        name = generator.choice([*fuzz_seeds.WORKBOOK, *["xl/worksheets/sheet1.xml"] * 6])
        part = mutate_bytes(fuzz_seeds.WORKBOOK[name].encode(), generator)
        if generator.random() < 0.2:
            return overwrite_bytes(build_zip(fuzz_seeds.WORKBOOK), generator)
        return build_zip(fuzz_seeds.WORKBOOK | {name: part})
    if reader == "ndjson":
        body = "\n".join(map(json.dumps, mutate_json(fuzz_seeds.RECORDS, generator))).encode()
    elif reader in ("objects", "fhir"):
        document = fuzz_seeds.OBJECTS if reader == "objects" else fuzz_seeds.BUNDLE
        body = json.dumps(mutate_json(document, generator)).encode()
    else:
        body = mutate_cells(
            fuzz_seeds.LONG_TABLE if reader == "long" else fuzz_seeds.WIDE_TABLE, generator
        )
    body = mutate_bytes(body, generator) if generator.random() < 0.25 else body
    return overwrite_bytes(gzip.compress(body), generator) if generator.random() < 0.03 else body


def get_worst_status(api, reader, body):
    """Return the highest status of uploading `body` to a new dataset and reading it back."""
    dataset = create_empty_dataset(api)
    responses = [send_body(api, dataset, reader, body, on_error="skip")]
    if responses[0].is_success:
        responses += [api.get(f"{dataset}/objects"), api.get(f"{dataset}/quality")]
    return max(response.status_code for response in responses)


def run_fuzzer(seconds, seed, readers):
    generator, deadline, status_counts = random.Random(seed), time.monotonic() + seconds, Counter()
    while time.monotonic() < deadline:  # with a new server, if the last one died or hung
        with (
            TemporaryDirectory() as data,
            run_server_process(data, command=resource_limited_cli.COMMAND) as api,
        ):
            api.timeout, status = 30, 0
            while time.monotonic() < deadline and status != 599:
                reader = generator.choice(readers)
                body = generate_body(reader, generator)
                try:
                    status = get_worst_status(api, reader, body)
                except httpx.TransportError:
                    status = 599
                    api.process.kill()
                status_counts[reader, status] += 1
                if status >= 500:
                    REGRESSION_DIRECTORY.mkdir(exist_ok=True)
                    regression_file = (
                        REGRESSION_DIRECTORY / f"{reader}-{sha256(body).hexdigest()[:8]}.bin"
                    )
                    regression_file.write_bytes(body)
                    print(status, regression_file.name, flush=True)
    return status_counts


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--readers", nargs="+", choices=READERS, default=list(READERS))
    status_counts = run_fuzzer(**vars(parser.parse_args()))
    print(status_counts.total(), "bodies:", dict(sorted(status_counts.items())))
    raise SystemExit(any(status >= 500 for _, status in status_counts))
