"""The client's retries and error handling, against a scripted server."""

import io
import json
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread
from types import SimpleNamespace

import numpy as np
import pytest

from simfuse import Client, errors
from simfuse.client import Unreachable, transport

DISCONNECT = b""
MATRIX = np.arange(9, dtype="f4").reshape(3, 3)


def encode_npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def build_response(
    content, status=200, media_type="application/json", *, missing_bytes=0, header=""
):
    body = content if isinstance(content, bytes) else json.dumps(content).encode()
    head = (
        f"HTTP/1.0 {status} X\r\nContent-Type: {media_type}\r\n{header}Content-Length: {len(body)}"
    )
    return head.encode() + b"\r\n\r\n" + body[: len(body) - missing_bytes]


def build_problem(status, code, **options):
    content = {"status": status, "code": code, "detail": "Scripted error."}
    return build_response(content, status, "application/problem+json", **options)


def build_view(status, **fields):
    return build_response({"id": "f1", "status": status, "progress": 0.5, "error": None, **fields})


@pytest.fixture
def server(monkeypatch):
    state = SimpleNamespace(script=[], bodies=[], sleeps=[])

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.bodies.append(self.rfile.read(int(self.headers.get("content-length", 0))))
            self.wfile.write(state.script.pop(0))

        do_POST = do_DELETE = do_GET

    monkeypatch.setattr(transport, "time", SimpleNamespace(sleep=state.sleeps.append))
    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        state.url = f"http://127.0.0.1:{http.server_port}"
        with Client(state.url, "key") as state.client:
            state.dataset = state.client.dataset("d")
            yield state
        http.shutdown()


def test_retry_resends_complete_upload(server, tmp_path):
    (tmp_path / "t.csv").write_bytes(b"a,b\n1,2\n")
    busy = build_problem(503, "unavailable", header="Retry-After: 2\r\n")
    server.script += [
        DISCONNECT,
        build_response(b"<html>", 502, "text/html"),
        busy,
        build_response({"stored": 2}),
    ]
    assert server.dataset.load_tuples(tmp_path / "t.csv") == {"stored": 2}
    assert server.bodies == [b"a,b\n1,2\n"] * 4
    assert server.sleeps[0] <= server.sleeps[1] < 2 < server.sleeps[2]


def test_retries_stop_at_limit(server):
    server.script += [DISCONNECT] * 5
    with pytest.raises(Unreachable, match=server.url):
        server.client.me()
    assert len(server.bodies) == 4


@pytest.mark.parametrize(
    "failure", [DISCONNECT, build_problem(503, "unavailable")], ids=["disconnect", "503"]
)
def test_key_creation_and_erasure_are_not_retried(server, failure):
    for call in (server.client.create_key, server.dataset.erase):
        server.script[:] = [build_problem(429, "too_many_requests"), failure, build_response({})]
        with pytest.raises(errors.Unavailable, match=r"Scripted error|No response"):
            call("x")
        assert len(server.script) == 1


@pytest.mark.parametrize(
    ("response", "error_type", "message"),
    [
        (build_problem(409, "not_ready"), errors.NotReady, "Scripted error"),
        (build_problem(422, "of_a_later_version"), errors.Invalid, "Scripted error"),
        (build_problem(500, "internal_error"), errors.SimfuseError, "Scripted error"),
        (build_response(b"<html>Sign in", 200, "text/html"), errors.SimfuseError, "Check the URL"),
        (build_response(b"", 302, header="Location: /x\r\n"), errors.SimfuseError, "302"),
    ],
    ids=["known", "unknown", "internal", "page", "redirect"],
)
def test_permanent_error_is_not_retried(server, response, error_type, message):
    server.script.append(response)
    with pytest.raises(error_type, match=message) as caught:
        server.client.me()
    assert (type(caught.value), len(server.bodies)) == (error_type, 1)


def test_truncated_matrix_download_is_retried(server):
    truncated = build_response(encode_npy(MATRIX), missing_bytes=4)
    server.script += [build_view("succeeded"), truncated, build_response(encode_npy(MATRIX))]
    np.testing.assert_array_equal(server.dataset.fusion("f1").matrix(), MATRIX)


def test_failed_export_keeps_existing_file(server, tmp_path):
    server.script += [
        build_view("succeeded"),
        *[build_response(encode_npy(MATRIX), missing_bytes=4)] * 4,
    ]
    output_path = tmp_path / "m.npy"
    output_path.write_text("earlier")
    with pytest.raises(Unreachable, match=server.url):
        server.dataset.fusion("f1").export(output_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_wait_raises_job_error(server):
    failure = {"status": 500, "code": "job_failed", "detail": "It broke."}
    server.script += [
        build_view("queued"),
        build_view("running"),
        DISCONNECT,
        build_view("failed", error=failure),
    ]
    with pytest.raises(errors.JobFailed, match="It broke"):
        server.dataset.fuse()


def test_wait_raises_timeout(server):
    server.script += [build_view("queued"), build_view("running")]
    with pytest.raises(TimeoutError, match="still running"):
        server.dataset.fuse(wait=False).wait(timeout=1)


def test_wait_raises_not_ready_after_cancellation(server):
    server.script += [build_view("running"), build_view("cancelled")]
    with pytest.raises(errors.NotReady, match="cancelled"):
        server.dataset.fuse()


def test_progress_bar_uses_stderr(server, capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    server.script += [build_view("running"), build_view("succeeded")]
    with Client(server.url, "key", progress=True) as client:
        client.dataset("d").fuse()
    out, err = capsys.readouterr()
    assert (out, "Fusing" in err, "50%" in err) == ("", True, True)


def test_errors_do_not_quote_credentials(server):
    for url, key in [(server.url, "sec\nret"), (server.url.replace("//", "//me:secret@"), "key")]:
        with pytest.raises(errors.SimfuseError, match="SIMFUSE_") as caught:
            Client(url, key)
        assert "sec" not in str(caught.value)


def test_request_rejects_absolute_url(server):
    with pytest.raises(ValueError, match="one slash"):
        server.client.request("GET", f"{server.url}/v1/me")
