"""The client's entry point: a server, its datasets and its administration."""

import os
from collections.abc import Sequence
from datetime import datetime
from importlib.util import find_spec
from itertools import islice
from typing import Any, Literal, Self, TypedDict, Unpack, overload

lazy import pandas as pd
lazy import polars as pl

from simfuse.client import options
from simfuse.client.dataset import Dataset
from simfuse.client.frames import FRAME_BUILDERS, FrameBuilder, FrameKind, Record
from simfuse.client.progress import is_interactive
from simfuse.client.resource import Status
from simfuse.client.serialization import build_json_body
from simfuse.client.transport import PAGE_SIZE, Connection, QueryParams, build_path

DEFAULT_URL = "http://127.0.0.1:8000"
# The `simfuse-client` distribution installs polars only with its `frames` extra.
DEFAULT_FRAMES: FrameKind = "polars" if find_spec("polars") else "records"


class TransportOptions(TypedDict, total=False):
    """The keyword arguments of `Client` that configure its connection."""

    timeout: float
    retries: int
    progress: bool | None


class Client[Frame]:
    """A connection to a simfuse server. It can be used as a context manager.

    `url` and `key` default to `SIMFUSE_URL` and `SIMFUSE_KEY`. `frames` selects the type of
    returned tables: `polars`, `pandas`, or `records` for lists of dictionaries. `timeout` is the
    number of seconds to wait for one response, and `retries` is the number of times that a
    transient failure is retried. `progress` enables progress bars, which by default appear in a
    terminal or a notebook.

    Raises `Misconfigured` for an invalid URL, and `Unauthorized` for a missing or malformed key.
    Every method that sends a request, here and in the other classes, raises the `SimfuseError`
    subclass that matches an error response, or `Unreachable` if no complete response arrives.
    """

    @overload
    def __init__(
        self: Client[pl.DataFrame],
        url: str | None = None,
        key: str | None = None,
        *,
        frames: Literal["polars"] = "polars",
        **transport_options: Unpack[TransportOptions],
    ) -> None: ...

    @overload
    def __init__(
        self: Client[pd.DataFrame],
        url: str | None = None,
        key: str | None = None,
        *,
        frames: Literal["pandas"],
        **transport_options: Unpack[TransportOptions],
    ) -> None: ...

    @overload
    def __init__(
        self: Client[list[Record]],
        url: str | None = None,
        key: str | None = None,
        *,
        frames: Literal["records"],
        **transport_options: Unpack[TransportOptions],
    ) -> None: ...

    def __init__(
        self,
        url: str | None = None,
        key: str | None = None,
        *,
        frames: FrameKind = DEFAULT_FRAMES,
        timeout: float = 660,
        retries: int = 3,
        progress: bool | None = None,
    ) -> None:
        if progress is None:
            progress = is_interactive() and find_spec("rich") is not None
        if frames not in FRAME_BUILDERS:
            raise ValueError(f"frames must be one of {', '.join(FRAME_BUILDERS)}, got {frames!r}.")
        if frames != "records":
            _require_package(frames, f"frames={frames!r}")
        if progress:
            _require_package("rich", "progress=True")
        self._build_frame: FrameBuilder[Frame] = FRAME_BUILDERS[frames]
        self._connection = Connection(
            (os.environ.get("SIMFUSE_URL") or DEFAULT_URL) if url is None else url,
            (os.environ.get("SIMFUSE_KEY", "") if key is None else key).strip(),
            timeout=timeout,
            retries=max(0, retries),
            progress=progress,
        )

    def __repr__(self) -> str:
        return f"<Client of {self._connection.url}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connections to the server."""
        self._connection.close()

    def dataset(self, name: str, *, create: bool = False) -> Dataset[Frame]:
        """Return the dataset `name`. With `create`, create it first unless it exists."""
        if create:
            self._connection.request_json("PUT", build_path("/v1/datasets", name))
        return Dataset(self._connection, self._build_frame, name)

    def datasets(self) -> Frame:
        """Return a frame of the accessible datasets: `name`, `revision`, `objects` and `tuples`."""
        items = self._connection.iter_items("/v1/datasets")
        return self._build_frame(items, ("name", "revision", "objects", "tuples"))

    def me(self) -> Record:
        """Return the identity and the permissions of this client's key."""
        identity: Record = self._connection.get_json("/v1/me")
        return identity

    def create_key(
        self,
        name: str,
        scope: options.Scope = "read",
        *,
        datasets: Sequence[str] | None = None,
        expires_at: datetime | str | None = None,
        requests_per_second: float | None = None,
    ) -> Record:
        """Create an API key and return its record, whose `key` field is never shown again.

        `name` describes its user, and `scope` is `read`, `write` or `admin`. `datasets`,
        `expires_at` and `requests_per_second` restrict it. Raises `Forbidden` without the `admin`
        scope, as do the other methods for keys and `audit`.
        """
        limits = {"expires_at": expires_at, "requests_per_second": requests_per_second}
        body = build_json_body({"name": name, "scope": scope, "datasets": datasets, **limits})
        created_key: Record = self._connection.request_json(
            "POST", "/v1/keys", body=body, retryable=False
        )
        return created_key

    def keys(self) -> Frame:
        """Return a frame of the keys that have not been revoked."""
        return self._build_frame(self._connection.iter_items("/v1/keys"), ("id", "name", "scope"))

    def revoke_key(self, id: str) -> None:
        """Revoke the key `id` and all its descendants."""
        self._connection.request_json("DELETE", build_path("/v1/keys", id), retryable=False)

    def revoke_keys(self, *, created_by: str) -> list[str]:
        """Revoke all keys that `created_by` created, with their descendants. Return the ids."""
        params = {"created_by": created_by}
        return list(
            self._connection.request_json("DELETE", "/v1/keys", params, retryable=False)["revoked"]
        )

    def audit(self, limit: int = 1000, **search: Unpack[options.AuditSearch]) -> Frame:
        """Return a frame of the newest `limit` audit entries that match `search`."""
        return self._get_newest("/v1/audit", search, limit, ("id", "at", "key", "action"))

    def jobs(
        self, limit: int = 1000, *, status: Status | None = None, kind: str | None = None
    ) -> Frame:
        """Return a frame of the newest `limit` jobs, optionally filtered by `status` and `kind`."""
        columns = ("id", "dataset", "kind", "status")
        return self._get_newest("/v1/jobs", {"status": status, "kind": kind}, limit, columns)

    def request(self, method: str, path: str, *, json: Any = None, **params: Any) -> Any:
        """Call any JSON route by its `method` and `path`, and return the decoded response.

        `json` is the body, and `params` are the query parameters. Only a GET is retried after a
        failure that may have reached the server. Raises `ValueError` unless `path` begins with
        exactly one slash.
        """
        if not path.startswith("/") or path.startswith("//"):  # never send the key to another host
            raise ValueError("path must begin with exactly one slash, as in /v1/datasets.")
        body = None if json is None else build_json_body(json)
        return self._connection.request_json(
            method, path, params, body, retryable=method.upper() == "GET"
        )

    def _get_newest(
        self, path: str, params: QueryParams, limit: int, columns: Sequence[str]
    ) -> Frame:
        items = self._connection.iter_items(path, params, page_size=min(limit, PAGE_SIZE))
        return self._build_frame(islice(items, limit), columns)


def _require_package(package: str, option: str) -> None:
    if find_spec(package) is None:
        raise ModuleNotFoundError(f"{option} needs `pip install {package}`.", name=package)
