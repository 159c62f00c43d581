"""docker-compose.yml as Compose reads it, run as plain processes: no Docker engine is needed."""

import json
import os
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import psycopg
import pytest

from tests.support.api_requests import compute_resource
from tests.support.datasets.basic import create_basic_dataset, get_matrix_bytes
from tests.support.paths import ROOT
from tests.support.servers import ADMIN_KEY, create_http_client, find_free_port, wait_until
from tests.support.stores import Postgres, Redis, find_program

SECRETS = {"SIMFUSE_ADMIN_KEY": ADMIN_KEY, "POSTGRES_PASSWORD": "first", "REDIS_PASSWORD": "second"}


def read_compose(secrets):
    command = [
        find_program("docker-compose"),
        "--env-file",
        os.devnull,
        "config",
        "--format",
        "json",
    ]
    environment = {"PATH": os.environ["PATH"], **secrets}
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize("secret", SECRETS)
def test_secrets_have_no_default(secret):
    process = read_compose({name: value for name, value in SECRETS.items() if name != secret})
    assert process.returncode != 0
    assert secret in process.stderr


def test_only_api_port_is_published():
    services = json.loads(read_compose(SECRETS).stdout)["services"]
    assert [name for name, service in services.items() if "ports" in service] == ["api"]


def test_composed_services_compute_fusion(tmp_path, expected_matrices):
    class ComposedPostgres(Postgres):
        def build_command(self):
            return super().build_command() + original_services["postgres"]["command"][1:]

    class ComposedRedis(Redis):
        def build_command(self):
            return super().build_command() + original_services["redis"]["command"][1:]

    text = read_compose(SECRETS).stdout
    original_services, port = json.loads(text)["services"], find_free_port()
    with (
        ComposedPostgres.run_temporary_server() as postgres,
        ComposedRedis.run_temporary_server() as redis,
    ):
        for in_container, on_host in {
            "@postgres:": "@127.0.0.1:",
            "@redis:": "@127.0.0.1:",
            "0.0.0.0": "127.0.0.1",
            '"/storage"': f'"{tmp_path}/storage"',
            " /data/": f" {tmp_path}/worker/",
        }.items():
            text = text.replace(in_container, on_host)
        ports = {"5432": postgres.port, "6379": redis.port, "8000": port}
        text = re.sub(
            r'(?<=[":])(5432|6379|8000)(?=["/])', lambda match: str(ports[match[0]]), text
        )
        services = json.loads(text)["services"]
        with psycopg.connect(
            postgres.get_url(), autocommit=True
        ) as connection:  # as its image does
            connection.execute(
                f"CREATE DATABASE {original_services['postgres']['environment']['POSTGRES_DB']}"
            )
        with ExitStack() as processes, create_http_client(port) as api:
            start_services(services, tmp_path, processes)
            assert (
                get_matrix_bytes(api, compute_resource(api, create_basic_dataset(api), "fusions"))
                == expected_matrices
            )


def start_services(services, directory, processes):
    def start_process(name, command):
        image_environment = {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "SIMFUSE_DATA": str(directory / name),
            "SIMFUSE_THREADS": "1",
        }
        return subprocess.Popen(
            command, env=os.environ | image_environment | services[name]["environment"]
        )

    def is_healthy(name):
        form, *command = services[name]["healthcheck"]["test"]
        return (
            start_process(name, ["sh", "-c", *command] if form == "CMD-SHELL" else command).wait()
            == 0
        )

    assert is_healthy("postgres")
    assert is_healthy("redis")
    assert start_process("migrate", services["migrate"]["command"]).wait() == 0
    for name in ("api", "worker"):
        assert not is_healthy(name)
        process = processes.enter_context(start_process(name, services[name]["command"]))
        processes.callback(process.terminate)
    wait_until(lambda: is_healthy("worker") and is_healthy("api"), 280)
