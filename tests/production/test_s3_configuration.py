"""A missing bucket, denied access and unsupported AWS settings are reported by their cause."""

from unittest.mock import Mock

import httpx
import pytest

from simfuse.errors import Misconfigured
from simfuse.store.blobs import s3 as bucket
from simfuse.store.blobs.aws_environment import validate_aws_environment
from simfuse.store.blobs.local import StorageAccessError
from simfuse.store.blobs.s3 import S3BlobDirectory
from tests.support.servers import run_command

WEB_IDENTITY = {"AWS_WEB_IDENTITY_TOKEN_FILE": "token", "AWS_ROLE_ARN": "role"}
OPERATIONS = {
    "list": lambda directory, _: directory.list_children(),
    "put": lambda directory, source: directory.copy_from(source),
}


@pytest.fixture(params=["missing", "denied"])
def unusable_bucket(request, s3):
    """The URL of a bucket that cannot be used, and the expected start of the error message."""
    if request.param == "missing":
        yield "s3://missing/results", "The bucket of SIMFUSE_STORAGE_URL does not exist."
        return
    url = s3.create_bucket()
    # The body is the number of requests that moto serves before it checks credentials.
    authentication_url = f"http://127.0.0.1:{s3.port}/moto-api/reset-auth"
    httpx.post(authentication_url, content="0").raise_for_status()
    yield url, "The bucket of SIMFUSE_STORAGE_URL denies access."
    httpx.post(authentication_url, content="inf").raise_for_status()


@pytest.mark.parametrize("operation", OPERATIONS)
def test_refused_operation_names_cause(unusable_bucket, tmp_path, operation):
    url, expected_message = unusable_bucket
    (tmp_path / "file").write_bytes(b"1")
    with pytest.raises(StorageAccessError, match=expected_message):
        OPERATIONS[operation](
            S3BlobDirectory.from_url(url, cache_directory=tmp_path / "copies"), tmp_path
        )


@pytest.mark.parametrize(
    ("command", "unusable_bucket"),
    [("serve", "denied"), ("worker", "missing")],
    indirect=["unusable_bucket"],
)
def test_unusable_bucket_stops_start(unusable_bucket, postgres, redis, tmp_path, command):
    url, expected_message = unusable_bucket
    stores = {"database_url": postgres.create_database(), "broker_url": redis.get_url()}
    process = run_command(command, data=tmp_path, storage_url=url, **stores)
    assert process.returncode == 1
    assert process.stderr.startswith(expected_message)


def test_profile_is_rejected_before_client_is_created(s3, tmp_path, monkeypatch):
    monkeypatch.setattr(bucket, "S3Store", Mock())
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.setenv("AWS_PROFILE", "hospital")
    with pytest.raises(Misconfigured, match="AWS_PROFILE is not supported"):
        S3BlobDirectory.from_url("s3://results", cache_directory=tmp_path)
    bucket.S3Store.from_url.assert_not_called()


@pytest.mark.parametrize(
    "environment",
    [
        {"AWS_SHARED_CREDENTIALS_FILE": "file"},
        {"AWS_PROFILE": "hospital", **WEB_IDENTITY},
        {"AWS_EC2_METADATA_DISABLED": "True"},
        {"AWS_CONTAINER_CREDENTIALS_FULL_URI": "uri"},
    ],
)
def test_ignored_credential_setting_is_rejected(environment):
    with pytest.raises(Misconfigured, match=f"^{next(iter(environment))} "):
        validate_aws_environment(environment)


@pytest.mark.parametrize(
    "environment",
    [
        {},
        {"AWS_PROFILE": "hospital", "AWS_ACCESS_KEY_ID": "test"},
        {"AWS_EC2_METADATA_DISABLED": "true", **WEB_IDENTITY},
    ],
)
def test_setting_that_selects_no_other_credentials_is_accepted(environment):
    validate_aws_environment(environment)
