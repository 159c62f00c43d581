"""Similarity spaces, clusterings and classifiers."""

from collections.abc import Iterable
from typing import Literal, Unpack

from simfuse.client import options
from simfuse.client.downloads import Picture
from simfuse.client.frames import Record
from simfuse.client.resource import Resource
from simfuse.client.serialization import Data, build_json_body, to_id_list


class Space[Frame](Resource[Frame]):
    """A two-dimensional similarity space. See `Dataset.build_space`."""

    kind, activity = "spaces", "Placing pairs"

    def pair(self, a: str, b: str) -> Record:
        """Return the coordinates and the subspace of the pair of stored objects `a` and `b`."""
        return self._get_json("pair", {"a": a, "b": b})

    def assignments(self, subspace: Literal["A", "B", "C", "D"] | None = None) -> Frame:
        """Return a frame of each object's `id` and `subspace`, optionally for one `subspace`."""
        return self._get_frame("assignments", {"subspace": subspace}, "id", "subspace")

    def outliers(self) -> Frame:
        """Return a frame of the objects in subspace C, which have too few similar partners."""
        return self._get_frame("outliers", None, "id", "subspace")

    def assign(self, data: Data, **params: Unpack[options.NewObjectOptions]) -> Frame:
        """Return a frame with the `id` and `subspace` of each new object.

        `data` takes any upload format, and is not stored.
        """
        return self._build_frame(
            self._post_new_objects("assign", data, params)["results"], ("id", "subspace")
        )

    def density(self) -> Record:
        """Return the data of `plot`: the number of pairs in each cell of the plane."""
        return self._get_json("density")

    def plot(self) -> Picture:
        """Return a plot of the pairs and the boundaries."""
        return self._get_picture("plot")


class Clustering[Frame](Resource[Frame]):
    """A partition of a fusion's objects. See `Fusion.cluster`."""

    kind, activity = "clusterings", "Clustering"

    def assignments(self, cluster: int | None = None) -> Frame:
        """Return a frame of `id`, `cluster` and `certainty`, optionally for one `cluster`."""
        return self._get_frame("assignments", {"cluster": cluster}, "id", "cluster", "certainty")

    def assign(self, data: Data, **params: Unpack[options.NewObjectOptions]) -> Frame:
        """Return a frame with the `id`, `cluster` and `certainty` of each new object.

        `data` takes any upload format, and is not stored.
        """
        results = self._post_new_objects("assign", data, params)["results"]
        return self._build_frame(results, ("id", "cluster", "certainty"))


class Classifier[Frame](Resource[Frame]):
    """A model that predicts a label. See `Dataset.classify` and `Fusion.classify`."""

    kind, activity = "classifiers", "Training"

    def predict(self, data: Data, **params: Unpack[options.PredictOptions]) -> Frame:
        """Return a frame with the `id`, `label`, probabilities and support of each new object.

        `data` takes any upload format, and is not stored.
        """
        return self._build_frame(
            self._post_new_objects("predict", data, params)["results"], ("id", "label")
        )

    def predictions(
        self, ids: Iterable[str] | None = None, *, threshold: float | None = None
    ) -> Frame:
        """Return a frame of predictions for the stored objects `ids`, by default all of them.

        A training object's prediction is out of fold. `threshold` overrides the probability at
        which the positive class is predicted.
        """
        params = {"threshold": threshold}
        if ids is None:
            return self._get_frame("predictions", params, "id", "label")
        body = build_json_body({"ids": to_id_list(ids)})
        response = self._connection.request_json("POST", f"{self._path}/predict", params, body)
        return self._build_frame(response["results"], ("id", "label"))

    def evaluate(self, data: Data, **params: Unpack[options.PredictOptions]) -> Record:
        """Return the scores on the new objects in `data`, which must include their labels."""
        return self._post_new_objects("evaluate", data, params)

    def rules(self) -> Frame:
        """Return a frame of a tree's rules: `id`, `text`, `label`, `confidence` and `cases`."""
        return self._get_frame("rules", None, "id", "text", "label", "confidence", "cases")

    def curves(self) -> Record:
        """Return the data of the plots, by curve and class."""
        return self._get_json("curves")

    def plot(self, what: Literal["confusion", "roc", "precision_recall", "calibration"]) -> Picture:
        """Return the evaluation plot named by `what`."""
        return self._get_picture(f"plots/{what}")
