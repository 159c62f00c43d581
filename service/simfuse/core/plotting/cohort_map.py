"""A two-dimensional embedding of a cohort, in which similar objects are close together."""

from collections import Counter
from dataclasses import dataclass
from typing import Annotated, Self, TypedDict

import numpy as np
from pydantic import Field
lazy from matplotlib.lines import Line2D

from simfuse.core.cluster.clustering import Clustering
from simfuse.core.fusion.fusion import Fusion
from simfuse.core.fusion.sampling import (
    find_comparable_objects,
    get_filled_matrix,
    sample_objects,
    select_landmarks,
)
from simfuse.core.plotting.figure import (
    GRAY,
    PALETTE,
    format_label,
    get_cluster_color,
    get_color,
    open_canvas,
)
from simfuse.core.utils.array_types import Distances, Floats, Indices
from simfuse.core.utils.json_schema import publish_as

_LANDMARK_COUNT = 256
_MAX_LABELED_POINTS = 30


class MapContent(TypedDict):
    """The coordinates of a sample of the objects."""

    ids: list[str]
    objects: int
    x: Annotated[Distances, publish_as(list[float])]
    y: Annotated[Distances, publish_as(list[float])]
    explained: Annotated[list[float], Field(description="The fraction of variance on each axis")]
    clusters: Annotated[Indices | None, publish_as(list[int] | None)]
    labels: list[str | None] | None


def compute_coordinates(fusion: Fusion, indices: Indices) -> tuple[Floats, Floats]:
    """Embed the objects at `indices` by landmark MDS (de Silva and Tenenbaum).

    Returns points of shape (len(indices), 2) and the fraction of variance on each axis. A point
    depends only on the object's distances to the landmarks, not on the other `indices`.
    """
    landmark_indices = select_landmarks(fusion, _LANDMARK_COUNT)
    if len(landmark_indices) < 2:
        return np.zeros((len(indices), 2)), np.zeros(2)
    squared_distances = (
        get_filled_matrix(fusion, fusion.rank_by, landmark_indices, landmark_indices).astype(
            np.float64
        )
        ** 2
    )
    means = squared_distances.mean(axis=0)
    eigenvalues, eigenvectors = np.linalg.eigh(
        (means + means[:, None] - means.mean() - squared_distances) / 2
    )
    leading, eigenvectors = eigenvalues[:-3:-1], eigenvectors[:, :-3:-1]
    eigenvectors = eigenvectors * np.sign(eigenvectors[np.abs(eigenvectors).argmax(axis=0), [0, 1]])
    leading = np.where(leading > 1e-6 * leading[0], leading, 0).clip(0)
    # A few whole rows can be read from the store; a few columns would be computed.
    to_landmarks = (
        get_filled_matrix(fusion, fusion.rank_by, landmark_indices, indices).T.astype(np.float64)
        ** 2
    )
    points = (
        (means - to_landmarks)
        @ eigenvectors
        / (2 * np.sqrt(np.where(leading > 0, leading, np.inf)))
    )
    return points, leading / (eigenvalues.clip(0).sum() or 1)


@dataclass(frozen=True)
class CohortMap:
    """The embedded sample of a fusion's `object_count` objects."""

    ids: list[str]
    object_count: int
    points: Floats
    explained: Floats
    clusters: Indices | None
    labels: list[str | None] | None

    @classmethod
    def from_fusion(
        cls,
        fusion: Fusion,
        size: int,
        clustering: Clustering | None = None,
        label: str | None = None,
    ) -> Self:
        """Embed at most `size` objects, with their clusters and their values of `label`."""
        classes = None if label is None else fusion.cohort.get_labels(label)
        sample = sample_objects(fusion.cohort, find_comparable_objects(fusion), size)
        return cls(
            [fusion.ids[index] for index in sample],
            len(fusion.ids),
            *compute_coordinates(fusion, sample),
            clusters=None if clustering is None else clustering.labels[sample],
            labels=None if classes is None else [classes[index] for index in sample],
        )

    def describe(self) -> MapContent:
        """Return the numbers behind the plot."""
        x, y = np.ascontiguousarray(self.points.T, dtype=np.float32)
        return {
            "ids": self.ids,
            "objects": self.object_count,
            "x": x,
            "y": y,
            "explained": self.explained.tolist(),
            "clusters": self.clusters,
            "labels": self.labels,
        }

    def render_png(self) -> bytes:
        """Render the points as a scatter plot."""
        colors, legend = self._assign_colors()
        size = len(self.ids)
        shuffled = np.random.default_rng(0).permutation(size)  # so that no group hides the rest
        with open_canvas(8.4, 6.4) as canvas:
            axes = canvas.figure.subplots()
            axes.scatter(
                self.points[shuffled, 0],
                self.points[shuffled, 1],
                c=[colors[index] for index in shuffled],
                s=np.clip(600 / np.sqrt(size + 1), 6, 60),
                alpha=0.8,
                linewidths=0,
            )
            for id_, point in zip(
                self.ids if size <= _MAX_LABELED_POINTS else [], self.points, strict=False
            ):
                axes.annotate(
                    format_label(id_, 16), point, (5, 4), textcoords="offset points", size=8
                )
            if legend:
                markers = [
                    Line2D([], [], marker="o", linestyle="", color=color) for _, color in legend
                ]
                canvas.figure.legend(
                    markers, [name for name, _ in legend], loc="outside right center"
                )
            prefix = f"{size:,} of " if size < self.object_count else ""
            axes.set_title(f"{prefix}{self.object_count:,} objects, placed by their distances")
            axes.set_xlabel(f"First axis: {self.explained[0]:.0%} of the spread")
            axes.set_ylabel(f"Second axis: {self.explained[1]:.0%}")
            axes.set_aspect("equal", adjustable="datalim")
            return canvas.render_png()

    def _assign_colors(self) -> tuple[list[str], list[tuple[str, str]]]:
        """Return each point's color and the legend. Labels take precedence over clusters."""
        if self.labels is not None:
            counts = Counter(label for label in self.labels if label is not None)
            legend_labels = sorted(label for label, _ in counts.most_common(len(PALETTE)))
            color_by_label: dict[str | None, str] = {
                name: get_color(index) for index, name in enumerate(legend_labels)
            }
            colors = [color_by_label.get(label, GRAY) for label in self.labels]
            legend = [
                (f"{format_label(name, 20)} ({counts[name]:,})", color_by_label[name])
                for name in legend_labels
            ]
            return colors, legend + [("Other or none", GRAY)] * (GRAY in colors)
        if self.clusters is not None:
            legend = [
                ("Unplaced" if cluster < 0 else f"Cluster {cluster}", get_cluster_color(cluster))
                for cluster in np.unique(self.clusters[self.clusters < len(PALETTE)])
            ]
            return [get_cluster_color(cluster) for cluster in self.clusters], legend
        return [get_color(0)] * len(self.ids), []
