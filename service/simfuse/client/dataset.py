"""A dataset: its uploads, elements and objects, and the results computed from it."""

import os
from collections.abc import Iterator, Mapping
from typing import Any, Literal, NotRequired, TypedDict, Unpack

from simfuse.client import options
from simfuse.client.analyses import Classifier, Clustering, Space
from simfuse.client.downloads import Picture
from simfuse.client.frames import FrameBuilder, Record
from simfuse.client.fusion import Fusion
from simfuse.client.resource import View
from simfuse.client.serialization import (
    Body,
    Data,
    File,
    build_body,
    build_json_body,
    build_spec_body,
    build_values_body,
    get_index_name,
)
from simfuse.client.transport import Connection, QueryParams, build_path

OBJECT_PAGE_SIZE = 500
RESOURCE_PAGE_SIZE = 100

ResourceKind = Literal["fusions", "spaces", "clusterings", "classifiers"]


class Report(TypedDict):
    """The report of a write. `objects` and `elements` are present only after a dry run."""

    revision: int
    rows: int
    stored: int
    replaced: int
    missing: int
    suppressed: int
    rejected: int
    problems: list[Record]
    skipped: dict[str, int]
    objects: NotRequired[int]
    elements: NotRequired[Record]


class Dataset[Frame]:
    """A dataset on a server. See `Client.dataset`.

    `name` is its name. Methods raise `NotFound` if the dataset, or the object, element or result
    that they name, does not exist. A table can be a path, bytes, a pandas or polars frame, or a 2-D
    array.
    """

    def __init__(self, connection: Connection, build_frame: FrameBuilder[Frame], name: str) -> None:
        self._connection, self._path = connection, build_path("/v1/datasets", name)
        self._build_frame = build_frame
        self.name = name

    def __repr__(self) -> str:
        return f"<Dataset {self.name!r} at {self._connection.url}>"

    def describe(self) -> Record:
        """Return the revision, and the numbers of objects and tuples in total and by element."""
        return self._get_json()

    def quality(self) -> Record:
        """Return each element's coverage, and findings in the data that could distort distances."""
        return self._get_json("quality")

    def delete(self, *, confirm: str) -> None:
        """Erase the dataset and all its results.

        `confirm` must equal its name, or `Invalid` is raised.
        """
        self._send_delete(params={"confirm": confirm})

    def load_table(
        self, data: Data, element: str, **params: Unpack[options.TableOptions]
    ) -> Report:
        """Store a wide table, with one object or visit per row, as the structured `element`.

        Returns the upload's report. Raises `BadRows` for invalid values, unless `on_error="skip"`,
        and `TypeError` if `data` is a dictionary.
        """
        if isinstance(data, Mapping):
            raise TypeError(
                "data must be a file, a frame, a 2-D array or a list of records, got a dictionary. "
                "Pass {id: {element: value}} to load_tuples."
            )
        return self._upload_body(
            build_body(data), {"id": get_index_name(data), **params}, "tables", element
        )

    def load_tuples(self, data: Data, **params: Unpack[options.TuplesOptions]) -> Report:
        """Store a long table, with one value per row, or `{id: {element: value}}`.

        Returns the upload's report. Raises `BadRows` for invalid values, unless `on_error="skip"`.
        """
        return self._upload_body(build_body(data), params, "tuples")

    def load_fhir(
        self, data: File | Mapping[str, Any], **params: Unpack[options.UploadOptions]
    ) -> Report:
        """Store a FHIR resource, a Bundle or NDJSON, given as a path, bytes or a dictionary.

        Returns the upload's report. Raises `BadRows` for invalid values, unless `on_error="skip"`.
        """
        body = build_json_body(data) if isinstance(data, Mapping) else build_body(data)
        return self._upload_body(body, params, "fhir")

    def load_images(
        self, data: File, element: str, **params: Unpack[options.ImagesOptions]
    ) -> Report:
        """Store a zip of images, with a manifest that maps them to objects, as `element`.

        Returns the upload's report. Raises `BadRows` for invalid values, unless `on_error="skip"`.
        """
        return self._upload_body(build_body(data), params, "images", element)

    def preview(self, data: Data, **params: Unpack[options.FileOptions]) -> Record:
        """Return a table's header and first rows as an upload would read them. Store nothing."""
        response: Record = self._connection.request_json(
            "POST", self._build_path("preview"), params, build_body(data)
        )
        return response

    def retract(self, ref: str) -> Report:
        """Delete the values that were uploaded with `ref`, and return the report."""
        report: Report = self._send_delete("refs", ref)
        return report

    def declare(
        self,
        element: str,
        type: str,
        *,
        on_error: Literal["refuse", "skip"] | None = None,
        **declaration: Unpack[options.Declaration],
    ) -> Record:
        """Declare the `type` and schema of `element`, and return the element's description.

        Raises `BadRows` if stored values violate the declaration, unless `on_error="skip"`, which
        deletes them. Raises `Conflict` if the element has values of another type.
        """
        path, body = (
            self._build_path("elements", element),
            build_json_body({"type": type, **declaration}),
        )
        response: Record = self._connection.request_json("PUT", path, {"on_error": on_error}, body)
        return response

    def element(self, element: str) -> Record:
        """Return the declared and the inferred schema of `element`."""
        return self._get_json("elements", element)

    def values(self, element: str) -> dict[str, Any]:
        """Return the value of `element` for each object that has it, by id."""
        items = self._connection.iter_items(self._build_path("elements", element, "values"))
        return {item["id"]: item["value"] for item in items}

    def delete_element(self, element: str) -> None:
        """Delete `element` and all its values."""
        self._send_delete("elements", element)

    def objects(self, prefix: str = "") -> Iterator[tuple[str, Record]]:
        """Yield `(id, {element: value})` for each object whose id starts with `prefix`."""
        path = self._build_path("objects")
        for item in self._connection.iter_items(
            path, {"prefix": prefix}, page_size=OBJECT_PAGE_SIZE
        ):
            yield item["id"], item["elements"]

    def get(self, id: str, element: str | None = None) -> Any:
        """Return the object `id` as `{element: value}`, or only its value of `element`."""
        if element is None:
            return self._get_json("objects", id)["elements"]
        return self._get_json("objects", id, "elements", element)

    def put(self, id: str, elements: Mapping[str, Any]) -> Report:
        """Create or completely replace the object `id`, and return the report.

        `elements` is `{element: value}`. Raises `BadRows` for invalid values, and `Conflict` if the
        id was erased.
        """
        return self._write_values("PUT", build_values_body({"elements": elements}), "objects", id)

    def patch(self, id: str, elements: Mapping[str, Any]) -> Report:
        """Merge `elements` into the object `id` as an upload would, and return the report.

        A value of None removes its element or field. Raises the same exceptions as `put`.
        """
        return self._write_values("PATCH", build_values_body({"elements": elements}), "objects", id)

    def put_element(self, id: str, element: str, value: Any) -> Report:
        """Replace one element of the object `id`, and return the report.

        `value` is the element's value, the bytes of an image, or the `Path` of a file. Raises the
        same exceptions as `put`.
        """
        body = (
            build_body(value)
            if isinstance(value, bytes | os.PathLike)
            else build_values_body(value)
        )
        return self._write_values("PUT", body, "objects", id, "elements", element)

    def image(self, id: str, element: str, time: str | float | None = None) -> Picture:
        """Return a preview of the latest image of an object's `element`, or the one at `time`."""
        path = self._build_path("objects", id, "elements", element, "image.png")
        return Picture.fetch(self._connection, path, {"time": time})

    def erase(self, id: str) -> Record:
        """Erase the object `id` from the data and all results, and return the erasure's status.

        Later uploads skip the id until `lift_erasure` is called.
        """
        response: Record = self._send_delete("objects", id)
        return response

    def erasure(self, id: str, *, wait: float = 0) -> Record:
        """Return the status of the scrub of `id`, waiting up to `wait` seconds for it to end."""
        return self._get_json("erasures", id, params={"wait": wait})

    def lift_erasure(self, id: str) -> None:
        """Allow the erased `id` to be uploaded again."""
        self._send_delete("erasures", id)

    def _build_path(self, *names: str) -> str:
        return build_path(self._path, *names)

    def _get_json(self, *names: str, params: QueryParams = None) -> Record:
        response: Record = self._connection.get_json(self._build_path(*names), params)
        return response

    def _send_delete(self, *names: str, params: QueryParams = None) -> Any:
        return self._connection.request_json(
            "DELETE", self._build_path(*names), params, retryable=False
        )

    def _write_values(self, method: str, body: Body, *names: str) -> Report:
        report: Report = self._connection.request_json(method, self._build_path(*names), body=body)
        return report

    def _upload_body(self, body: Body, params: QueryParams, *names: str) -> Report:
        """Send an upload. It is idempotent, because repeating the same data changes nothing."""
        path = self._build_path(*names)
        report: Report = self._connection.request_json("POST", path, params, body, label="Loading")
        return report

    def fuse(
        self, name: str | None = None, *, wait: bool = True, **spec: Unpack[options.FusionSpec]
    ) -> Fusion[Frame]:
        """Fit and return a fusion on the current data.

        `name` is assigned to the result, and `spec` takes the fields of its spec. Unless `wait` is
        false, this calls `Resource.wait` and raises its exceptions.
        """
        request = {"name": name, **spec}
        return Fusion._start_job(self._connection, self._build_frame, self._path, request, wait)

    def build_space(
        self, name: str | None = None, *, wait: bool = True, **spec: Unpack[options.SpaceSpec]
    ) -> Space[Frame]:
        """Compute and return a two-dimensional similarity space of all pairs.

        `name` is assigned to the result, and `spec` takes the fields of its spec. Unless `wait` is
        false, this calls `Resource.wait` and raises its exceptions.
        """
        request = {"name": name, **spec}
        return Space._start_job(self._connection, self._build_frame, self._path, request, wait)

    def classify(
        self,
        label: str,
        name: str | None = None,
        *,
        wait: bool = True,
        **spec: Unpack[options.ClassifierSpec],
    ) -> Classifier[Frame]:
        """Train and return a classifier that predicts `label` from one structured element.

        `name` is assigned to the result, and `spec` takes the fields of its spec. Unless `wait` is
        false, this calls `Resource.wait` and raises its exceptions. To use all elements, call
        `Fusion.classify`.
        """
        request = {"name": name, "label": label, **spec}
        return Classifier._start_job(self._connection, self._build_frame, self._path, request, wait)

    def fusion(self, reference: str) -> Fusion[Frame]:
        """Return the fusion whose id or current name is `reference`."""
        view = self._get_view("fusions", reference)
        return Fusion(self._connection, self._build_frame, self._path, view, reference)

    def space(self, reference: str) -> Space[Frame]:
        """Return the space whose id or current name is `reference`."""
        view = self._get_view("spaces", reference)
        return Space(self._connection, self._build_frame, self._path, view, reference)

    def clustering(self, reference: str) -> Clustering[Frame]:
        """Return the clustering whose id or current name is `reference`."""
        view = self._get_view("clusterings", reference)
        return Clustering(self._connection, self._build_frame, self._path, view, reference)

    def classifier(self, reference: str) -> Classifier[Frame]:
        """Return the classifier whose id or current name is `reference`."""
        view = self._get_view("classifiers", reference)
        return Classifier(self._connection, self._build_frame, self._path, view, reference)

    def resources(self, kind: ResourceKind) -> Frame:
        """Return a frame of the dataset's results of one `kind`, newest first."""
        columns = ("id", "name", "status", "progress", "revision", "stale", "names")
        views = self._connection.iter_items(self._build_path(kind), page_size=RESOURCE_PAGE_SIZE)
        return self._build_frame(
            ({name: view[name] for name in columns} for view in views), columns
        )

    def rehearse(self, kind: ResourceKind, **spec: Any) -> Record:
        """Dry-run `spec` for a result of `kind`, without starting a job.

        Returns the completed spec, any `refusal`, and for a fusion the estimated cost.
        """
        body = build_spec_body(spec)
        response: Record = self._connection.request_json(
            "POST", self._build_path(kind), {"dry_run": True}, body
        )
        return response

    def _get_view(self, kind: str, reference: str) -> View:
        view: View = self._connection.get_json(self._build_path(kind, reference))
        return view
