"""`rediss://` against a real Redis whose certificate a private CA issued for 127.0.0.1."""

import subprocess
from contextlib import closing

import pytest
from kombu.exceptions import OperationalError
from redis import RedisError

from simfuse.broker import Broker
from simfuse.errors import Misconfigured
from tests.support.api_requests import compute_resource
from tests.support.datasets.basic import create_basic_dataset, get_matrix_bytes
from tests.support.servers import run_command, run_server_thread
from tests.support.stores import StoreServer, find_program
from tests.support.workers import Worker


class TlsRedis(StoreServer):
    def __init__(self, directory):
        super().__init__(directory)
        self.ca_file = directory / "ca.pem"
        self.create_certificate("ca", "-addext keyUsage=keyCertSign")
        extensions = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:false"
        self.create_certificate("redis", f"-CA ca.pem -CAkey ca.key {extensions}")

    def create_certificate(self, name, options):
        arguments = "req -x509 -noenc -newkey ec -pkeyopt ec_paramgen_curve:P-256"
        arguments += f" -subj /CN={name} -keyout {name}.key -out {name}.pem {options}"
        command = [find_program("openssl"), *arguments.split()]
        subprocess.run(command, cwd=self.directory, check=True, capture_output=True)

    def build_command(self):
        options = f"--bind 127.0.0.1 --port 0 --tls-port {self.port} --requirepass hunter2"
        options += " --tls-cert-file redis.pem --tls-key-file redis.key --tls-auth-clients no"
        return [find_program("redis-server"), *options.split(), "--save", ""]

    def get_url(self, host="127.0.0.1", query=""):
        return f"rediss://:hunter2@{host}:{self.port}/0{query.format(ca_file=self.ca_file)}"


@pytest.fixture(scope="module")
def tls_redis():
    with TlsRedis.run_temporary_server() as server:
        yield server


@pytest.mark.parametrize(
    ("host", "query", "cause"),
    [
        ("127.0.0.1", "", "unable to get local issuer certificate"),
        ("127.0.0.1", "?ssl_cert_reqs=required", "unable to get local issuer certificate"),
        ("localhost", "?ssl_ca_certs={ca_file}", "Hostname mismatch"),
    ],
)
def test_publisher_and_consumer_reject_invalid_certificate(tls_redis, host, query, cause):
    with closing(Broker(tls_redis.get_url(host, query))) as broker:
        with pytest.raises(OperationalError, match=cause):
            broker.send_steps([1])
        with (
            broker.celery.connection_for_read() as connection,
            pytest.raises(RedisError, match=cause),
        ):
            connection.connect()


def test_host_name_is_verified_with_system_trust_store(tls_redis, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(tls_redis.ca_file))
    broker = Broker(tls_redis.get_url("localhost"))
    with closing(broker), pytest.raises(Misconfigured, match="Hostname mismatch"):
        broker.validate_certificate()


@pytest.mark.parametrize("command", ["serve", "worker"])
def test_invalid_certificate_stops_start(tls_redis, postgres, tmp_path, command):
    stores = {"database_url": postgres.create_database(), "storage_url": tmp_path / "results"}
    process = run_command(command, data=tmp_path, broker_url=tls_redis.get_url(), **stores)
    assert process.returncode == 1
    assert process.stderr.startswith("The certificate of SIMFUSE_BROKER_URL is not valid: ")
    assert "hunter2" not in process.stderr


def test_broker_outage_does_not_stop_start():
    with TlsRedis.run_temporary_server() as server:
        server.stop()
        with closing(Broker(server.get_url())) as broker:
            broker.validate_certificate()


@pytest.mark.parametrize(
    "parameter",
    [
        "ssl_cert_reqs=none",
        "ssl_cert_reqs=misspelt",
        "ssl_check_hostname=false",
        "ssl_ca_certs=missing.pem",
    ],
)
def test_unsafe_or_invalid_tls_parameter_is_rejected(tls_redis, parameter):
    with pytest.raises(Misconfigured, match=f"SIMFUSE_BROKER_URL: {parameter.split('=')[0]} must"):
        Broker(tls_redis.get_url(query=f"?{parameter}"))


def test_job_runs_over_tls_with_private_ca(tls_redis, postgres, tmp_path, expected_matrices):
    stores = {
        "database_url": postgres.create_database(),
        "storage_url": str(tmp_path / "results"),
        "broker_url": tls_redis.get_url(query="?ssl_ca_certs={ca_file}"),
    }
    with (
        Worker(tmp_path / "worker", threads=1, **stores) as worker,
        run_server_thread(data=tmp_path / "api", **stores) as api,
    ):
        worker.wait_until_ready()
        assert (
            get_matrix_bytes(api, compute_resource(api, create_basic_dataset(api), "fusions"))
            == expected_matrices
        )
