"""Real servers on loopback, for tests and benchmarks."""

import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from threading import Thread

import httpx

ADMIN_KEY = "a-key-for-tests-and-benchmarks"
SIMFUSE_COMMAND = (sys.executable, "-m", "simfuse")
# A test then compiles only the kernels that it uses.
DEFAULT_SETTINGS = {"admin_key": ADMIN_KEY, "warm_up": False, "log_level": "warning"}

# Tests must not use the stores of a real installation that the shell is configured for.
for store in ("DATABASE", "BROKER", "STORAGE"):
    os.environ.pop(f"SIMFUSE_{store}_URL", None)


def find_free_port():
    """Return a loopback port that is not in use."""
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def create_http_client(port):
    """Return an HTTP client with the admin key for the server on `port`."""
    headers = {"Authorization": f"Bearer {ADMIN_KEY}"}
    return httpx.Client(base_url=f"http://127.0.0.1:{port}", headers=headers, timeout=600)


def wait_until(condition, timeout_seconds=120):
    """Poll `condition()` until it returns a true value, and return that value."""
    deadline = time.monotonic() + timeout_seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, (
            f"the condition is still false after {timeout_seconds} s"
        )
        time.sleep(0.05)
    return value


def is_ready(client, probe="/readyz"):
    """Return whether the server responds to `probe` with 200."""
    try:
        return client.get(probe).status_code == 200
    except httpx.TransportError:
        return False


@contextmanager
def run_server_thread(**settings):
    """Run the service on a thread of this process, and yield a client with its `context`."""
    from simfuse.api.server import create_http_server, run_service
    from simfuse.settings import Settings

    port = find_free_port()
    with (
        run_service(Settings(**DEFAULT_SETTINGS | settings)) as context,
        create_http_client(port) as client,
    ):
        server = create_http_server(context, host="127.0.0.1", port=port)
        thread = Thread(target=server.run, daemon=True)
        thread.start()
        wait_until(lambda: is_ready(client))
        client.context = context
        try:
            yield client
        finally:
            server.should_exit = True
            thread.join()


def build_environment(settings):
    """Return the process's environment with `settings` as `SIMFUSE_*` variables."""
    variables = {
        f"SIMFUSE_{name.upper()}": str(value)
        for name, value in (DEFAULT_SETTINGS | settings).items()
    }
    return os.environ | variables


def run_command(*arguments, **settings):
    """Run `simfuse` with `arguments`, and return the completed process."""
    command_line = [*SIMFUSE_COMMAND, *map(str, arguments)]
    return subprocess.run(
        command_line, env=build_environment(settings), capture_output=True, text=True
    )


@contextmanager
def run_server_process(
    data, *arguments, command=SIMFUSE_COMMAND, stdout=None, stderr=None, **settings
):
    """Run `simfuse serve` as a subprocess, and yield a client with its `process`."""
    port = find_free_port()
    command_line = [*command, "serve", "--port", str(port), "--data", str(data), *arguments]
    environment = build_environment(settings)
    with (
        subprocess.Popen(command_line, env=environment, stdout=stdout, stderr=stderr) as process,
        create_http_client(port) as client,
    ):
        try:
            wait_until(lambda: process.poll() is not None or is_ready(client), 600)
            assert process.poll() is None, "the server exited during startup"
            client.process = process
            yield client
        finally:
            process.terminate()
