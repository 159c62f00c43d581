"""The density of a space's pairs, with its boundaries: the second paper's figure 1."""

from typing import Any

import numpy as np
lazy from matplotlib.colors import LogNorm
lazy from matplotlib.ticker import EngFormatter

from simfuse.core.plotting.figure import GRAY, TEXT_COLOR, format_label, open_canvas
from simfuse.core.similarity_space.pair_counts import BIN_COUNT, Counts
from simfuse.core.similarity_space.space import Space, SpaceResult
from simfuse.core.utils.array_types import Floats, Indices

_MARGIN = 0.06
_BOUNDARY_COLOR = "#d55e00"


def render_space_png(space: Space) -> bytes:
    """Render the density of the pairs, with the boundaries and each subspace's counts."""
    result, density = space.build_result(), space.counts.density
    non_null = density[:-1, :-1]
    with open_canvas(8, 6.6) as canvas:
        axes = canvas.figure.subplots()
        x_edges, columns = _compute_cells(non_null.sum(axis=1))
        y_edges, rows = _compute_cells(non_null.sum(axis=0))
        cell_counts = np.where(
            (columns >= 0) & (rows >= 0)[:, None], non_null[columns][:, rows].T, 0
        )
        mesh = axes.pcolormesh(
            x_edges,
            y_edges,
            np.where(cell_counts > 0, cell_counts, np.nan),
            cmap="viridis_r",
            norm=LogNorm(1, max(10, float(non_null.max()))),
        )
        colorbar = canvas.figure.colorbar(
            mesh, label="Pairs", shrink=0.7, format=EngFormatter(sep="")
        )
        colorbar.minorticks_off()
        colorbar.outline.set_visible(False)
        _draw_boundaries(axes, space)
        _label_subspaces(axes, result)
        x_label, y_label = _get_axis_labels(space)
        limits = (-_MARGIN, 1 + _MARGIN)
        axes.set(xlim=limits, ylim=limits, xlabel=x_label, ylabel=y_label)
        null_count = density.sum() - non_null.sum()
        note = f"; {null_count:,} with a null axis are not drawn" if null_count else ""
        title = f"{density.sum():,} pairs of {len(space.cohort):,} records{note}"
        canvas.figure.suptitle(title, x=0.02, ha="left", fontsize=12)
        return canvas.render_png()


def _compute_cells(totals: Counts) -> tuple[Floats, Indices]:
    """Return the cell edges along an axis, and each cell's density bin, or -1 for an empty cell.

    A similarity over few categorical fields takes few values, which are drawn as wider bands.
    """
    bins = np.flatnonzero(totals)
    min_spacing = np.diff(bins).min(initial=BIN_COUNT)
    if min_spacing < 2 or not len(bins):
        return np.arange(BIN_COUNT + 2) / BIN_COUNT, np.arange(BIN_COUNT + 1)
    half_width = min(0.4 * min_spacing, 3.5)
    edges = np.column_stack([bins - half_width, bins + half_width]).ravel() / BIN_COUNT
    return edges, np.column_stack([bins, np.full(len(bins), -1)]).ravel()[:-1]


def _draw_boundaries(axes: Any, space: Space) -> None:
    for boundary, draw_line, draw_span in (
        (space.boundaries.numeric, axes.axvline, axes.axvspan),
        (space.boundaries.categorical, axes.axhline, axes.axhspan),
    ):
        draw_span(boundary.lower, boundary.upper, color=GRAY, alpha=0.45, linewidth=0)
        for threshold in {boundary.lower, boundary.upper}:
            # Dashed, since a whole row of pairs may lie exactly on it.
            draw_line(threshold, color=_BOUNDARY_COLOR, linewidth=1.5, dashes=(3, 3))


def _label_subspaces(axes: Any, result: SpaceResult) -> None:
    """Label each subspace outside its corner of the plane, where the text covers no pair."""
    for name, right, top in (("A", 1, 1), ("B", 1, 0), ("C", 0, 0), ("D", 0, 1)):
        axes.annotate(
            f"{name}: {result['objects'][name]:,} records\n{result['pairs'][name]:,} pairs",
            (right, top),
            xytext=(0, 6 if top else -22),
            xycoords="axes fraction",
            textcoords="offset points",
            ha="right" if right else "left",
            va="bottom" if top else "top",
            color=TEXT_COLOR,
            fontsize=9,
        )


def _get_axis_labels(space: Space) -> list[str]:
    if space.spec.axes is None:
        return ["Numeric similarity (sn)", "Categorical similarity (sc)"]
    return [f"Similarity on {format_label(', '.join(group), 32)}" for _, group in space.spec.axes]
