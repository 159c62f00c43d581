"""Fusions: distances of pairs, neighbors, matrices and plots."""

import os
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Literal, Unpack, get_args

lazy import numpy as np
lazy from numpy.typing import NDArray

from simfuse.client import options
from simfuse.client.analyses import Classifier, Clustering
from simfuse.client.downloads import Picture, read_array, write_file
from simfuse.client.errors import emit_warnings
from simfuse.client.frames import Record
from simfuse.client.progress import show_progress
from simfuse.client.resource import Resource
from simfuse.client.serialization import Data, build_values_body, get_rows
from simfuse.client.transport import build_path
from simfuse.errors import Invalid

# A stored object's id, or a new object's `{element: value}`.
PairMember = str | Mapping[str, Any]

DISTANCE_COLUMNS = ("fm", "ufm", "dfm", "uncertainty", "expected", "uncertain")


class Fusion[Frame](Resource[Frame]):
    """A fused distance that is fitted on a cohort. See `Dataset.fuse`.

    Methods that take the id of a stored object raise `NotFound` if the fusion does not contain it.
    """

    kind, activity = "fusions", "Fusing"

    def ids(self) -> list[str]:
        """Return the object ids in the order of the rows and columns of a matrix."""
        return list(self._get_json("objects")["ids"])

    def distance(self, a: str, b: str, **thresholds: Unpack[options.Thresholds]) -> Record:
        """Return the fused values and each element's distance for stored objects `a` and `b`."""
        return self._get_json("distance", {"a": a, "b": b, **thresholds})

    def distances(
        self, pairs: Iterable[tuple[PairMember, PairMember]], **params: Unpack[options.PairOptions]
    ) -> Frame:
        """Return a frame with the fused values of each pair.

        `pairs` is an iterable of pairs, or a frame with two columns. Each member of a pair is a
        stored object's id, or a new object as `{element: value}`.
        """
        body = build_values_body(
            {"pairs": [list(map(_encode_pair_member, pair)) for pair in get_rows(pairs)]}
        )
        response = self._connection.request_json("POST", f"{self._path}/distances", params, body)
        emit_warnings(response, stacklevel=3)
        return self._build_frame(response["results"], ("a", "b", *DISTANCE_COLUMNS))

    def neighbors(self, id: str, k: int = 10, **search: Unpack[options.SearchOptions]) -> Frame:
        """Return a frame of the `k` nearest neighbors of the stored object `id`, nearest first."""
        response = self._get_json("neighbors", {"object": id, "k": k, **search})
        return self._build_frame(response["neighbors"], ("id", *DISTANCE_COLUMNS))

    def query(self, data: Data, k: int = 10, **params: Unpack[options.QueryOptions]) -> Frame:
        """Return a frame of the `k` nearest stored objects for each new object.

        `data` takes any upload format, and is not stored. Each row is one neighbor, and its `query`
        column holds the id of the new object.
        """
        rows = (
            {"query": result["id"], **neighbor}
            for result in self._post_new_objects("query", data, {"k": k, **params})["results"]
            for neighbor in result["neighbors"]
        )
        return self._build_frame(rows, ("query", "id", *DISTANCE_COLUMNS))

    def matrix(
        self,
        name: options.Matrix = "expected",
        *,
        element: str | None = None,
        fill: float | None = None,
        **params: Unpack[options.MatrixOptions],
    ) -> NDArray[np.float32]:
        """Return the fused matrix `name`, or the matrix of one `element`, in the order of `ids()`.

        `expected` has no nulls, so it can be used directly as `precomputed`. In the other matrices
        a null is NaN, or `fill` if that is given. `offset` and `limit` select rows.
        """
        path = self._build_matrix_path(name, element)
        with show_progress(
            "Downloading", enabled=self._connection.shows_progress
        ) as report_progress:
            read = partial(read_array, report_progress=report_progress)
            matrix = self._connection.send_request(
                "GET", path, {"format": "npy", **params}, read_response=read
            )
        if fill is not None:
            matrix[np.isnan(matrix)] = fill
        return matrix

    def export(
        self,
        file: str | os.PathLike[str],
        name: options.Matrix = "expected",
        *,
        element: str | None = None,
        format: options.Format | None = None,
        **params: Unpack[options.MatrixOptions],
    ) -> None:
        """Stream the fused matrix `name`, or the matrix of one `element`, to `file`.

        `format` defaults to the file's suffix. Raises `Invalid` if it is not `npy`, `csv`,
        `parquet` or `json`. The file is replaced only if the download completes.
        """
        file = Path(file).expanduser()
        file_format = format or file.suffix.lower().removeprefix(".")
        if file_format not in get_args(options.Format):
            raise Invalid(
                f"`format` or the suffix of `file` must be npy, csv, parquet or json, "
                f"got {file_format!r}."
            )
        path, write = self._build_matrix_path(name, element), partial(write_file, path=file)
        with show_progress("Downloading", enabled=self._connection.shows_progress):
            self._connection.send_request(
                "GET", path, {"format": file_format, **params}, read_response=write
            )

    def cluster(
        self, name: str | None = None, *, wait: bool = True, **spec: Unpack[options.ClusteringSpec]
    ) -> Clustering[Frame]:
        """Cluster the fusion's objects, and return the clustering.

        `name` is assigned to the result, and `spec` takes the fields of its spec. Unless `wait` is
        false, this calls `Resource.wait` and raises its exceptions.
        """
        request = {"name": name, "fusion": self.id, **spec}
        return Clustering._start_job(
            self._connection, self._build_frame, self._dataset_path, request, wait
        )

    def classify(
        self,
        label: str,
        name: str | None = None,
        *,
        wait: bool = True,
        **spec: Unpack[options.ClassifierSpec],
    ) -> Classifier[Frame]:
        """Train and return a classifier that predicts the element `label` from all fused elements.

        `name` is assigned to the result, and `spec` takes the fields of its spec. Unless `wait` is
        false, this calls `Resource.wait` and raises its exceptions. Raises `OutcomeLeak` if the
        data appear to extend past the outcome.
        """
        request = {"name": name, "label": label, "fusion": self.id, **spec}
        return Classifier._start_job(
            self._connection, self._build_frame, self._dataset_path, request, wait
        )

    def plot(self, what: Literal["heatmap", "map", "alignment"], **params: Any) -> Picture:
        """Return the plot named by `what`. `params` are the query parameters of its route."""
        return self._get_picture(what, params)

    def plot_data(self, what: Literal["heatmap", "map", "alignment"], **params: Any) -> Record:
        """Return the data of the plot named by `what`, for the query parameters `params`."""
        return self._get_json(what, params)

    def _build_matrix_path(self, name: options.Matrix, element: str | None) -> str:
        names = ("matrices", name) if element is None else ("elements", element, "matrix")
        return build_path(self._path, *names)


def _encode_pair_member(member: PairMember) -> str | Record:
    return {"elements": member} if isinstance(member, Mapping) else str(member)
