"""Plots of a classifier's cross-validated predictions."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from simfuse.core.plotting.figure import GRAY, TEXT_COLOR, format_label, get_color, open_canvas

EvaluationPlot = Literal["confusion", "roc", "precision_recall", "calibration"]

_MAX_CURVES = 12
_MAX_ANNOTATED_CLASSES = 15

# By plot: the metric shown in the title, the title, and the x and y axis labels.
_CURVE_LABELS = {
    "roc": ("auroc", "ROC curve, AUROC", "False positive rate", "Sensitivity"),
    "precision_recall": ("auprc", "Precision and recall, AUPRC", "Sensitivity", "Precision"),
    "calibration": ("brier", "Calibration, Brier score", "Predicted probability", "Observed share"),
}


def render_confusion_png(evaluation: Mapping[str, Any]) -> bytes:
    """Render the confusion matrix, shaded by row fraction so that rare classes are visible."""
    names = [format_label(name, 16) for name in evaluation["confusion"]]
    counts = np.array([list(row.values()) for row in evaluation["confusion"].values()])
    row_fractions = counts / counts.sum(axis=1, keepdims=True).clip(1)
    side_inches = min(12, 4.2 + 0.2 * len(names))
    with open_canvas(side_inches + 0.4, side_inches) as canvas:
        axes = canvas.figure.subplots()
        axes.imshow(row_fractions, cmap="Blues", vmin=0, vmax=1)
        tick_style: dict[str, Any] = (
            {"rotation": 45, "ha": "right"} if sum(map(len, names)) > 36 else {}
        )
        axes.set_xticks(range(len(names)), names, **tick_style)
        axes.set_yticks(range(len(names)), names)
        title = f"Confusion, accuracy {evaluation['accuracy']:.3f}"
        axes.set(xlabel="Predicted", ylabel="True", title=title)
        if len(names) <= _MAX_ANNOTATED_CLASSES:
            for (row, column), count in np.ndenumerate(counts):
                text_color = "white" if row_fractions[row, column] > 0.55 else TEXT_COLOR
                axes.text(column, row, f"{count:,}", ha="center", va="center", color=text_color)
        return canvas.render_png()


def render_curve_png(
    plot: EvaluationPlot, curves: Mapping[str, Any], evaluation: Mapping[str, Any]
) -> bytes:
    """Render one curve for each class. The dashed line is chance, or perfect calibration."""
    metric, title, x_label, y_label = _CURVE_LABELS[plot]
    class_sizes = {name: sum(row.values()) for name, row in evaluation["confusion"].items()}
    names = sorted(curves, key=lambda name: -class_sizes[name])[:_MAX_CURVES]
    with open_canvas(5, 4.6) as canvas:
        axes = canvas.figure.subplots()
        if plot != "precision_recall":
            axes.plot([0, 1], [0, 1], "--", color=GRAY, linewidth=1)
        elif len(names) == 1:
            axes.axhline(
                class_sizes[names[0]] / sum(class_sizes.values()), ls="--", color=GRAY, linewidth=1
            )
        style = "o-" if plot == "calibration" else "-"
        handles = [
            axes.plot(
                curves[name]["x"], curves[name]["y"], style, color=get_color(index), markersize=4
            )[0]
            for index, name in enumerate(names)
        ]
        if handles:
            axes.legend(handles, [format_label(name) for name in names], title="Class")
        value = "undefined" if evaluation[metric] is None else f"{evaluation[metric]:.3f}"
        limits = (-0.02, 1.02)
        axes.set(xlim=limits, ylim=limits, xlabel=x_label, ylabel=y_label, title=f"{title} {value}")
        return canvas.render_png()
