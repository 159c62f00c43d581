"""Bodies with which the fuzzer once caused a server error."""

import json

import pytest

from tests.security import fuzz, fuzz_seeds
from tests.support import resource_limited_cli
from tests.support.api_requests import assert_success, create_empty_dataset
from tests.support.images import build_zip
from tests.support.servers import run_server_process

VALID_BODIES = {
    "long": fuzz_seeds.LONG_TABLE,
    "wide": fuzz_seeds.WIDE_TABLE.replace("p1", "p0", 1),
    "visits": fuzz_seeds.WIDE_TABLE,
    "ndjson": "\n".join(map(json.dumps, fuzz_seeds.RECORDS)),
    "objects": json.dumps(fuzz_seeds.OBJECTS),
    "parquet": fuzz_seeds.build_parquet("zstd"),
    "xlsx": build_zip(fuzz_seeds.WORKBOOK),
    "fhir": json.dumps(fuzz_seeds.BUNDLE),
}


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with run_server_process(
        tmp_path_factory.mktemp("fuzz"), command=resource_limited_cli.COMMAND
    ) as client:
        yield client


@pytest.mark.parametrize("reader", fuzz.READERS)
def test_fuzzer_seed_is_valid(api, reader):
    response = fuzz.send_body(
        api, create_empty_dataset(api), reader, VALID_BODIES[reader], on_error="skip"
    )
    assert assert_success(response)["stored"] > 4


@pytest.mark.parametrize(
    "file", sorted(fuzz.REGRESSION_DIRECTORY.glob("*.bin")), ids=lambda file: file.stem
)
def test_regression_causes_no_server_error(api, file):
    reader = file.name.partition("-")[0]
    assert fuzz.get_worst_status(api, reader, file.read_bytes()) in (200, 413, 422)
