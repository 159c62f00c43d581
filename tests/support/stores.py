"""Real PostgreSQL, Redis and S3 servers, on free loopback ports."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4

import httpx
import psycopg
import pytest

from tests.support.servers import find_free_port, wait_until


def find_program(name):
    """Return the path of a program, or skip the test. Debian keeps PostgreSQL off the PATH."""
    debian_paths = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))
    return (
        shutil.which(name)
        or (debian_paths and debian_paths[-1])
        or pytest.skip(f"{name} is not installed")
    )


class StoreServer:
    """A server that can be stopped and started again on the same port."""

    stop_signal = signal.SIGKILL
    user_options = {}

    def __init__(self, directory):
        self.directory, self.port, self.process = directory, find_free_port(), None

    @classmethod
    @contextmanager
    def run_temporary_server(cls, *arguments):
        """Start a server in a temporary directory, yield it, and stop it."""
        with TemporaryDirectory() as directory:
            store = cls(Path(directory), *arguments)
            try:
                store.start()
                yield store
            finally:
                store.stop()

    def start(self):
        with (self.directory / "log").open("ab") as log:
            self.process = subprocess.Popen(
                self.build_command(),
                cwd=self.directory,
                stdout=log,
                stderr=log,
                **self.user_options,
            )
        wait_until(lambda: self.process.poll() is not None or self.is_responding())
        assert self.process.poll() is None, (self.directory / "log").read_text()

    def stop(self):
        if self.process is not None:
            self.process.send_signal(self.stop_signal)
            self.process.wait()

    def is_responding(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True


class Postgres(StoreServer):
    stop_signal = signal.SIGQUIT  # no checkpoint: the next start recovers as from a crash

    def __init__(self, directory):
        super().__init__(directory)
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            self.user_options = {"user": "nobody"}
            shutil.chown(directory, "nobody")
        # A linguistic collation, as most installations have, sorts unlike SQLite and Python.
        options = "-D data -U simfuse -A trust -E UTF8 --no-locale --no-sync"
        options += " --locale-provider icu --icu-locale en"
        command_line = [find_program("initdb"), *options.split()]
        subprocess.run(
            command_line, cwd=directory, check=True, stdout=subprocess.DEVNULL, **self.user_options
        )

    def build_command(self):
        return [find_program("postgres"), *f"-D data -h 127.0.0.1 -p {self.port} -k .".split()]

    def get_url(self, database="postgres"):
        return f"postgresql://simfuse@127.0.0.1:{self.port}/{database}"

    def is_responding(self):
        with suppress(psycopg.OperationalError), psycopg.connect(self.get_url()):
            return True

    def create_database(self, *, migrated=True):
        """Create a database, with the current schema if `migrated`, and return its URL."""
        from simfuse.settings import Settings
        from simfuse.store.database import Database
        from simfuse.store.migrate import migrate_database

        name = f"test_{uuid4().hex}"
        with psycopg.connect(self.get_url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        if migrated:
            database = Database.from_settings(Settings(database_url=self.get_url(name)))
            migrate_database(database)
            database.close()
        return self.get_url(name)


class Redis(StoreServer):
    """A Redis server without persistence, which is empty after a restart."""

    def build_command(self):
        return [
            find_program("redis-server"),
            *f"--bind 127.0.0.1 --port {self.port} --save".split(),
            "",
        ]

    def get_url(self, number=0):
        return f"redis://127.0.0.1:{self.port}/{number}"


class S3(StoreServer):
    """A moto server."""

    def build_command(self):
        return [sys.executable, *f"-m moto.server -H 127.0.0.1 -p {self.port}".split()]

    @property
    def environment(self):
        """Variables with an explicit endpoint and credentials, so a client looks for no others."""
        return {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.port}",
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
        }

    def create_bucket(self):
        """Create a bucket, and return a storage URL in it."""
        name = f"test-{uuid4().hex}"
        httpx.put(f"http://127.0.0.1:{self.port}/{name}").raise_for_status()
        return f"s3://{name}/results"

    def list_keys(self, url):
        """Return the keys of all objects in the bucket of `url`."""
        bucket = url.split("/")[2]
        listing = httpx.get(f"http://127.0.0.1:{self.port}/{bucket}", params={"list-type": 2})
        return re.findall("<Key>(.*?)</Key>", listing.raise_for_status().text)

    def list_downloads(self, url):
        """Return the key of each download under `url`, with repetitions."""
        log = (self.directory / "log").read_text()
        return re.findall(rf"GET /{url.removeprefix('s3://')}/(\S+) HTTP", log)
