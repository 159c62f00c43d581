"""Lower bounds: the time to move bytes on this machine, with no processing."""

from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import httpx

from benchmarks.harness import time_call


class _ZeroBytesHandler(BaseHTTPRequestHandler):
    """Responds to `POST /N` with N bytes."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        """Discard the request body and send the response."""
        self.rfile.read(int(self.headers["content-length"]))
        byte_count = int(self.path[1:])
        self.wfile.write(
            b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n" % byte_count + bytes(byte_count)
        )


@cache
def _start_bare_server() -> httpx.Client:
    server = ThreadingHTTPServer(("127.0.0.1", 0), _ZeroBytesHandler)
    Thread(target=server.serve_forever, daemon=True).start()
    return httpx.Client(base_url=f"http://127.0.0.1:{server.server_port}")


@cache
def time_bare_exchange(request_bytes: int, response_bytes: int) -> float:
    """Return the seconds of an HTTP exchange of these sizes with a server that does no work."""
    return time_call(
        lambda: _start_bare_server().post(f"/{response_bytes}", content=bytes(request_bytes)), 15
    )
