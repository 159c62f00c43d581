"""Worker processes, and the controller of the faults that are injected into them."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from tests.support.paths import ROOT
from tests.support.servers import SIMFUSE_COMMAND, build_environment, wait_until


class InterceptedBand(NamedTuple):
    """A band that reached the injection point, and the process that computed it."""

    job: str
    part: int
    pid: int


@dataclass
class FaultInjector:
    """The controller of `fault_injection_cli`, which it configures through files."""

    directory: Path

    @property
    def command(self):
        """The command that runs `simfuse` with fault injection."""
        variables = (f"TRAP={self.directory}", f"PYTHONPATH={ROOT}")
        return ("env", *variables, sys.executable, "-m", "tests.support.fault_injection_cli")

    def set_fault(self, action, band):
        """Make bands from index `band` block ("hold"), or that band kill its process ("die")."""
        (self.directory / "next").write_text(str(band))
        (self.directory / "next").replace(self.directory / action)

    def release(self):
        """Unblock all jobs that have reached the injection point, and clear the faults."""
        for job in {band.job for band in self._read_caught_bands()}:
            (self.directory / job).touch()
        for action in ("hold", "die"):
            (self.directory / action).unlink(missing_ok=True)

    def list_intercepted_bands(self, job):
        """Return the job's bands that have reached the injection point, in order."""
        return [band for band in self._read_caught_bands() if band.job == job]

    def _read_caught_bands(self):
        file = self.directory / "caught"
        lines = map(str.split, file.read_text().splitlines() if file.exists() else [])
        return [InterceptedBand(job, int(part), int(pid)) for job, part, pid in lines]

    def wait_for_blocked_bands(self, job, *, processes):
        """Wait until `processes` bands of the job are blocked, and return them."""
        first_blocked = int((self.directory / "hold").read_text())
        wait_until(
            lambda: (
                sum(band.part >= first_blocked for band in self.list_intercepted_bands(job))
                >= processes
            )
        )
        return [band for band in self.list_intercepted_bands(job) if band.part >= first_blocked]


class Worker:
    """A `simfuse worker` process in its own process group, which simulates a separate host."""

    def __init__(self, data, *, command=SIMFUSE_COMMAND, stderr=None, **settings):
        self.data = Path(data)
        (self.data / "worker.ready").unlink(missing_ok=True)
        self.process = subprocess.Popen(
            [*command, "worker"],
            env=build_environment(settings | {"data": data}),
            stderr=stderr,
            start_new_session=True,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    def wait_until_ready(self):
        ready_file = self.data / "worker.ready"
        wait_until(lambda: self.process.poll() is not None or ready_file.exists(), 600)
        assert self.process.poll() is None, "the worker exited during startup"
        return self

    def kill(self):
        if self.process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()


@contextmanager
def suspend_process(pid):
    """Suspend the process `pid` within the context."""
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)
