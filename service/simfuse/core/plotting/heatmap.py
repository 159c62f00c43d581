"""A fusion's matrices as a heatmap: the first paper's figures 2 and 3."""

from dataclasses import dataclass
from typing import Annotated, Any, Self, TypedDict

import numpy as np
from pydantic import Field
lazy from matplotlib import colormaps
lazy from matplotlib.cm import ScalarMappable
lazy from matplotlib.colors import Normalize, to_rgba

from simfuse.core.cluster.clustering import Clustering
from simfuse.core.fusion.combine import Block, Matrix
from simfuse.core.fusion.fusion import Fusion
from simfuse.core.fusion.sampling import get_filled_matrix, sample_objects
from simfuse.core.fusion.thresholds import DISABLED_THRESHOLD, Thresholds
from simfuse.core.plotting.figure import GRAY, format_label, get_cluster_color, open_canvas
from simfuse.core.plotting.seriation import compute_leaf_order
from simfuse.core.utils.array_types import Distances, Indices
from simfuse.core.utils.json_schema import publish_as

_TITLES: dict[Matrix, str] = {
    "fm": "Fused distance",
    "expected": "Expected distance",
    "ufm": "Share of elements missing",
    "dfm": "Disagreement among elements",
    "uncertainty": "Uncertainty",
}
_MAX_LABELED_OBJECTS = 40


Grid = Annotated[Distances, publish_as(list[list[float | None]])]


class HeatmapContent(TypedDict):
    """The matrices of a sample of the objects."""

    ids: Annotated[list[str], Field(description="The sampled objects, in row and column order")]
    objects: Annotated[int, Field(description="The number of objects in the fusion")]
    clusters: Annotated[Indices | None, publish_as(list[int] | None)]
    thresholds: Annotated[dict[str, Any], publish_as(Thresholds)]
    fm: Grid
    ufm: Grid
    dfm: Grid


@dataclass(frozen=True)
class Heatmap:
    """The matrices of a sample of a fusion's objects. Each cell is one pair, never a mean."""

    ordered_by: str
    thresholds: Thresholds
    ids: list[str]
    object_count: int
    block: Block
    clusters: Indices | None

    @classmethod
    def from_fusion(
        cls,
        fusion: Fusion,
        size: int,
        clustering: Clustering | None = None,
        *,
        by_similarity: bool = False,
    ) -> Self:
        """Sample at most `size` objects, ordered by cluster, by similarity or by id."""
        order = (
            clustering.order
            if clustering
            else sample_objects(fusion.cohort, fusion.all_indices, size)
        )
        size = min(size, len(order))
        sample = order[np.arange(size) * len(order) // max(size, 1)]
        ordered_by = "cluster" if clustering else "similarity" if by_similarity else "id"
        if ordered_by == "similarity" and size > 2:
            sample = sample[
                compute_leaf_order(get_filled_matrix(fusion, fusion.rank_by, sample, sample))
            ]
        return cls(
            ordered_by=ordered_by,
            thresholds=fusion.thresholds,
            ids=[fusion.ids[index] for index in sample],
            object_count=len(fusion.ids),
            block=fusion.get_block(sample, sample),
            clusters=None if clustering is None else clustering.labels[sample],
        )

    def describe(self) -> HeatmapContent:
        """Return the numbers behind the plot."""
        return {
            "ids": self.ids,
            "objects": self.object_count,
            "clusters": self.clusters,
            "thresholds": self.thresholds.model_dump(),
            "fm": self.block.fm,
            "ufm": self.block.ufm,
            "dfm": self.block.dfm,
        }

    def render_png(self, matrix: Matrix, thresholds: Thresholds | None = None) -> bytes:
        """Render `matrix`. Null pairs are white; with `thresholds`, uncertain pairs are gray."""
        values, size = self.block[matrix], len(self.ids)
        is_distance = matrix in ("fm", "expected")
        # Grey must not be on the scale when it marks the uncertain pairs.
        colormap = "viridis" if is_distance else "Greys" if thresholds is None else "Oranges"
        (low, high), extend = self._compute_color_range(values)
        scale = ScalarMappable(Normalize(low, high), colormaps[colormap].with_extremes(bad="white"))
        pixels = scale.to_rgba(values, bytes=True)
        notes = [self._describe_sample()]
        if thresholds is not None:
            uncertain = thresholds.is_uncertain(self.block.ufm, self.block.dfm)
            pixels[uncertain] = 255 * np.array(to_rgba(GRAY))
            fraction = uncertain[~np.eye(size, dtype=bool)].sum() / max(1, size * (size - 1))
            rule = " or ".join(
                f"{name[4:]} ≥ {threshold:.3g}"
                for name, threshold in thresholds
                if threshold < DISABLED_THRESHOLD
            )
            notes.append(f"grey: {fraction:.0%} uncertain ({rule})")
        with open_canvas(8, 7.2) as canvas:
            axes = canvas.figure.subplots()
            if size:
                axes.imshow(pixels, interpolation="nearest")
            colorbar = canvas.figure.colorbar(
                scale, ax=axes, shrink=0.7, label=matrix, extend=extend
            )
            colorbar.outline.set_visible(False)
            axes.spines[:].set_visible(not is_distance)
            axes.set_title(f"{_TITLES[matrix]}\n{'; '.join(notes)}", fontsize=10)
            self._draw_margins(axes)
            return canvas.render_png()

    def _describe_sample(self) -> str:
        prefix = f"{len(self.ids):,} of " if len(self.ids) < self.object_count else ""
        return f"{prefix}{self.object_count:,} objects, by {self.ordered_by}"

    def _compute_color_range(self, values: Distances) -> tuple[tuple[float, float], Any]:
        """Return the color limits and the colorbar's `extend`.

        A large sample uses percentiles, so that a few extreme pairs do not remove the contrast.
        """
        non_null = values[~np.isnan(values) & ~np.eye(len(values), dtype=bool)]
        if len(self.ids) > _MAX_LABELED_OBJECTS and non_null.size:
            low, high = np.percentile(non_null, [0.5, 99.5])
            if high > low:
                return (low, high), "both" if low > 0 else "max"
        return (0, float(non_null.max(initial=0)) or 1), "neither"

    def _draw_margins(self, axes: Any) -> None:
        size = len(self.ids)
        names = [format_label(id_, 16) for id_ in self.ids] if size <= _MAX_LABELED_OBJECTS else []
        axes.set_xticks(range(len(names)), names, rotation=90, fontsize=8)
        axes.set_yticks(range(len(names)), names, fontsize=8)
        axes.tick_params(length=0, pad=4)
        if self.clusters is None or not size:
            return
        width = 0.025 * size
        for cluster, first, count in zip(*np.unique(self.clusters, True, False, True), strict=True):
            start, color = first - 0.5, get_cluster_color(cluster)
            axes.barh(start, width, count, -0.5 - 1.3 * width, align="edge", color=color)
            axes.bar(start, width, count, -0.5 - 1.3 * width, align="edge", color=color)
            if not names and count >= 0.02 * size:
                label = "none" if cluster < 0 else str(cluster)
                axes.text(-0.5 - 1.7 * width, start + count / 2, label, ha="right", va="center")
        axes.set(xlim=(-0.5 - 1.3 * width, size - 0.5), ylim=(size - 0.5, -0.5 - 1.3 * width))
        axes.spines[:].set_visible(False)
