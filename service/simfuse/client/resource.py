"""The base class of fusions, spaces, clusterings and classifiers, with their job life cycle."""

import time
from collections.abc import Mapping
from typing import Any, ClassVar, Literal, Self, TypedDict

from simfuse.client.downloads import Picture
from simfuse.client.errors import build_error, emit_warnings
from simfuse.client.frames import FrameBuilder, Record
from simfuse.client.progress import show_progress
from simfuse.client.serialization import Data, build_body, build_spec_body, get_index_name
from simfuse.client.transport import Connection, QueryParams, build_path
from simfuse.errors import NotReady

Status = Literal["queued", "running", "succeeded", "failed", "cancelled"]

# The `wait` parameter of each status request, with and without a progress bar.
SHORT_POLL_SECONDS, LONG_POLL_SECONDS = 0.25, 20


class View(TypedDict):
    """The API's representation of a result and its job."""

    id: str
    name: str | None
    names: list[str]
    status: Status
    progress: float
    revision: int
    stale: bool
    spec: Record
    result: Record | None
    error: Record | None


class Resource[Frame]:
    """A fusion, space, clustering or classifier. Get one from a `Dataset` or a `Fusion`.

    It is bound to one id, even if its name later moves to another result. `view` is the API's
    representation of it as last fetched, which the properties read. Methods that read its data
    raise `NotReady` unless its job has succeeded.
    """

    kind: ClassVar[str]
    activity: ClassVar[str]

    def __init__(
        self,
        connection: Connection,
        build_frame: FrameBuilder[Frame],
        dataset_path: str,
        view: View,
        reference: str | None = None,
    ) -> None:
        """`reference` is the id or name by which the result was requested."""
        self._requested_name = None if reference == view["id"] else reference
        self._connection, self._build_frame, self._dataset_path = (
            connection,
            build_frame,
            dataset_path,
        )
        self._path = build_path(dataset_path, self.kind, view["id"])
        self.view = view

    @classmethod
    def _start_job(
        cls,
        connection: Connection,
        build_frame: FrameBuilder[Frame],
        dataset_path: str,
        spec: Mapping[str, Any],
        wait: bool,
    ) -> Self:
        body, params = build_spec_body(spec), {"wait": SHORT_POLL_SECONDS if wait else 0}
        view = connection.request_json("POST", build_path(dataset_path, cls.kind), params, body)
        resource = cls(connection, build_frame, dataset_path, view, spec.get("name"))
        return resource.wait() if wait else resource

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name or self.id!r}: {self.status}>"

    @property
    def id(self) -> str:
        """The result's id."""
        return self.view["id"]

    @property
    def name(self) -> str | None:
        """The most recently assigned name, or None."""
        return self.view["name"]

    @property
    def names(self) -> list[str]:
        """All names that point at the result, or that will once it has succeeded."""
        return self.view["names"]

    @property
    def status(self) -> Status:
        """The job's status: `queued`, `running`, `succeeded`, `failed` or `cancelled`."""
        return self.view["status"]

    @property
    def spec(self) -> Record:
        """The spec, including every default value."""
        return self.view["spec"]

    @property
    def result(self) -> Record:
        """The summary of the result. Reading it calls `wait`, and raises the same exceptions."""
        return self.wait().view["result"] or {}

    def refresh(self) -> Self:
        """Fetch the current `view` from the server, and return this object."""
        self.view = self._connection.get_json(self._path)
        return self

    def wait(self, timeout: float = float("inf")) -> Self:
        """Wait until the job has succeeded, and return this object.

        Raises the job's own error if it failed, `NotReady` if it was cancelled, and `TimeoutError`
        after `timeout` seconds. A timeout does not stop the job.
        """
        connection, deadline = self._connection, time.monotonic() + timeout
        poll_seconds = min(
            SHORT_POLL_SECONDS if connection.shows_progress else LONG_POLL_SECONDS,
            connection.timeout / 2,
        )
        with show_progress(
            self.activity, enabled=connection.shows_progress and self._is_active
        ) as report_progress:
            while self._is_active:
                report_progress(self.view["progress"])
                remaining_seconds = max(0, deadline - time.monotonic())
                self.view = connection.get_json(
                    self._path, {"wait": min(poll_seconds, remaining_seconds)}
                )
                if self._is_active and remaining_seconds <= poll_seconds:
                    raise TimeoutError(f"{self.id} is still {self.status} after {timeout:g} s.")
        if self.status != "succeeded":
            problem = self.view["error"]
            raise build_error(problem) if problem else NotReady(f"{self.id} was {self.status}.")
        return self

    def cancel(self) -> None:
        """Cancel the job. This has no effect if the job has already ended."""
        self.view = self._connection.request_json("POST", f"{self._path}/cancel")

    def delete(self) -> None:
        """Delete the result, or only its name.

        If it was opened or created by a name and has other names, only that name is removed. If it
        was opened by its id, it is deleted with all its names. Raises `Conflict` if other results
        depend on it.
        """
        params = {"name": self._requested_name} if self._requested_name else None
        self._connection.request_json("DELETE", self._path, params, retryable=False)

    @property
    def _is_active(self) -> bool:
        return self.status in ("queued", "running")

    def _get_json(self, route: str, params: QueryParams = None) -> Record:
        response: Record = self._connection.get_json(f"{self._path}/{route}", params)
        return response

    def _get_frame(self, route: str, params: QueryParams, *columns: str) -> Frame:
        return self._build_frame(
            self._connection.iter_items(f"{self._path}/{route}", params), columns
        )

    def _get_picture(self, route: str, params: QueryParams = None) -> Picture:
        return Picture.fetch(self._connection, f"{self._path}/{route}.png", params)

    def _post_new_objects(self, route: str, data: Data, params: Mapping[str, Any]) -> Record:
        """Send objects that are not to be stored, and issue the response's warnings."""
        if params.get("table"):
            params = {"id": get_index_name(data), **params}
        response: Record = self._connection.request_json(
            "POST", f"{self._path}/{route}", params, build_body(data)
        )
        emit_warnings(response, stacklevel=4)
        return response
