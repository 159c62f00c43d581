"""The distance between two vectors."""

from typing import Literal, Self, override

import numpy as np
import polars as pl
from pydantic import Field

from simfuse.core.data.element import Element
from simfuse.core.elements.common.dense_distances import DenseVectors, sum_differences
from simfuse.core.elements.measure import Measure, MeasureSettings
from simfuse.core.elements.vector.codec import decode_vector
from simfuse.core.utils.array_types import Distances, Floats, Indices
from simfuse.core.utils.base_model import Model
from simfuse.errors import Invalid

CENTER_SAMPLE_SIZE = 256


class VectorOptions(Model):
    """The options of a vector element's distance."""

    metric: Literal["cosine", "euclidean"] = "cosine"


class VectorMeasure(Measure[DenseVectors]):
    """The cosine or Euclidean distance between the objects' latest vectors."""

    Options = VectorOptions
    seconds_per_tuple = 1e-8

    options: VectorOptions
    # Subtracted before the conversion to float32, to preserve the precision of the differences.
    center: list[float] = Field(alias="centre")

    @classmethod
    @override
    def fit(cls, element: Element, options: VectorOptions, settings: MeasureSettings) -> Self:
        latest = element.get_latest_tuples()
        if latest.is_empty():
            return cls(options=options, center=[])
        sample = latest.gather_every(1 + len(latest) // CENTER_SAMPLE_SIZE)
        _, points = _decode_vectors(sample, options, length=len(decode_vector(latest["text"][0])))
        quartiles = np.quantile(points, [0.25, 0.75], axis=0) if len(points) else points
        if len(points) == 1:  # the center would be that object's vector
            quartiles = np.zeros_like(quartiles)
        return cls(options=options, center=(quartiles.sum(axis=0) / 2).astype(np.float32).tolist())

    @override
    def pack(self, element: Element) -> DenseVectors:
        owners, points = _decode_vectors(
            element.get_latest_tuples(), self.options, length=len(self.center)
        )
        points -= self.center
        return DenseVectors.from_array(points, owners=owners, size=element.size)

    @override
    def compute_distances(
        self,
        left: DenseVectors,
        rows: Indices,
        right: DenseVectors,
        columns: Indices,
        out: Distances,
    ) -> None:
        sum_differences(left, rows, right, columns, out, squared=True)
        if self.options.metric == "euclidean":
            np.sqrt(out, out=out)

    @override
    def compute_summaries(self, element: Element) -> dict[str, Floats]:
        owners, points = _decode_vectors(
            element.get_latest_tuples(), self.options, length=len(self.center)
        )
        table = np.full((len(self.center), element.size), np.nan)
        table[:, owners] = points.T
        return {f"dimension {number}": values for number, values in enumerate(table, start=1)}

    @override
    def prune_vocabulary(self, remaining: Element) -> Self:
        """Reset a center that was fitted on erased objects alone."""
        if remaining.present.any():
            return self
        return self.model_copy(update={"center": [0.0] * len(self.center)})


def _decode_vectors(
    tuples: pl.DataFrame, options: VectorOptions, *, length: int
) -> tuple[Indices, Floats]:
    """Return the owners and `points[owner, dimension]`.

    For the cosine metric, the points are scaled so that their squared difference is the distance.
    """
    if length == 0:  # the cohort has no vector to compare with
        tuples = tuples.clear()
    owners, points = tuples["owner"].to_numpy(), np.empty((len(tuples), length))
    for point, vector_bytes in zip(points, tuples["text"].str.decode("base64"), strict=True):
        numbers = np.frombuffer(vector_bytes, dtype="<f8")
        if len(numbers) != length:
            raise Invalid(f"A vector has {len(numbers)} numbers, where the cohort's have {length}.")
        point[:] = numbers
    if options.metric == "euclidean":
        return owners, points
    norms = np.sqrt(2 * np.einsum("ij,ij->i", points, points))
    if not norms.all():  # a zero vector has no direction, so it counts as missing
        owners, points, norms = (column[norms > 0] for column in (owners, points, norms))
    points /= norms[:, None]
    return owners, points
