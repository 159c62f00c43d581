"""`simfuse serve --demo`, as `make demo` starts it."""

import shlex
from types import SimpleNamespace

import httpx
import pytest

from tests.support.api_requests import assert_success
from tests.support.servers import run_server_process, wait_until


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """A client of a running demo server, and the lines that the server has printed."""
    directory = tmp_path_factory.mktemp("demo")
    output_path = directory / "stdout.txt"
    with (
        output_path.open("w") as output_file,
        run_server_process(directory / "data", "--demo", stdout=output_file) as api,
    ):
        wait_until(lambda: "simfuse neighbors" in output_path.read_text())
        yield SimpleNamespace(api=api, lines=output_path.read_text().splitlines())


def test_printed_curl_command_returns_neighbors(demo):
    (command,) = (line for line in demo.lines if line.startswith("curl"))
    _, _, header, url = shlex.split(command)
    assert len(assert_success(httpx.get(url, headers=[header.split(": ")]))["neighbors"]) == 3


def test_console_link_has_expiring_write_key(demo):
    (link_key,) = (line.partition("/#key=")[2] for line in demo.lines if "/#key=" in line)
    caller = assert_success(demo.api.get("/v1/me", headers={"Authorization": f"Bearer {link_key}"}))
    (stored_key,) = assert_success(demo.api.get("/v1/keys"))["items"]
    assert (stored_key["id"], stored_key["scope"]) == (caller["id"], "write")
    assert stored_key["expires_at"] is not None


def test_demo_cohort_has_expected_size(demo):
    dataset = assert_success(demo.api.get("/v1/datasets/demo"))
    assert dataset["objects"] == 1598
    assert sum(element["type"] == "series" for element in dataset["elements"]) == 22
    assert len(assert_success(demo.api.get("/v1/datasets/demo/elements/HIS"))["fields"]) == 26
