"""Accuracy in ten folds on the ten tables of the 2DSS paper, beside R's C5.0 and LightGBM.

The second table routes every record as the paper does, after its cleaning. For each subspace it
has the share of the records, its specialist's accuracy, and the general tree's on the same records.
"""

import shutil
import subprocess
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import httpx
import numpy as np
import pandas as pd
import polars as pl
lazy from lightgbm import LGBMClassifier
lazy from sklearn.model_selection import StratifiedKFold, cross_val_predict

from benchmarks.harness import DATA, Row, start_server
from simfuse.core.loading.cohort_builder import build_cohort_from_tuples
from simfuse.core.supervised.cross_validation import TrainingPlan
from simfuse.core.supervised.learners.tree_ensemble import fit_trees
from simfuse.core.supervised.spec import ClassifierSpec
from tests.support.api_requests import (
    assert_success,
    compute_resource,
    create_empty_dataset,
    post_csv,
)

TABLES = DATA / "tables"
SPECS: dict[str, dict[str, Any]] = {
    "tree": {"method": "tree"},
    "2dss": {"method": "2dss"},
    "2dss, auto boundaries": {"method": "2dss", "boundaries": "auto"},
    "2dss, as the paper": {"method": "2dss", "specialists": "always", "clean": True},
    "auto": {"method": "auto"},
}
C50 = """
arguments <- commandArgs(TRUE)
x <- read.csv(arguments[1], stringsAsFactors = TRUE, na.strings = c("", "NA"))[-1]
y <- factor(x[[arguments[2]]]); x[[arguments[2]]] <- NULL
x[] <- lapply(x, function(column) if (is.logical(column)) factor(column) else column)
library(C50); set.seed(0)
fold <- integer(length(y)); fold[order(y, runif(length(y)))] <- seq_along(y) %% 10
hits <- seconds <- 0
for (k in 0:9) {
  training <- x[fold != k, ]
  spent <- system.time(tree <- C5.0(training, y[fold != k]), gcFirst = FALSE)
  seconds <- seconds + spent[["user.self"]] + spent[["sys.self"]]
  hits <- hits + sum(predict(tree, x[fold == k, ]) == y[fold == k])
}
cat(hits / length(y), seconds)
"""


def run() -> Iterator[Row]:
    """Yield the rows of this benchmark."""
    scores: dict[str, list[dict[str, Any]]] = {name: [] for name in SPECS}
    seconds = dict.fromkeys(SPECS, 0.0)
    c50, lightgbm, fit_seconds, lightgbm_seconds = [], [], 0.0, 0.0
    index = pd.read_csv(TABLES / "index.csv")
    with start_server() as api:
        for table_index, (table, label) in enumerate(zip(index.table, index.label, strict=True)):
            path, dataset = TABLES / f"{table}.csv", create_empty_dataset(api)
            assert_success(post_csv(api, f"{dataset}/tables/record", path, id="id", label=label))
            if table_index == 0:  # compiles the kernels
                _evaluate(api, dataset, label=label, method="2dss", folds=2)
            for name, spec in SPECS.items():
                start = time.perf_counter()
                scores[name].append(_evaluate(api, dataset, label=label, **spec))
                seconds[name] += time.perf_counter() - start
            c50.append(_evaluate_c50(path, label))
            fit_seconds += _time_tree_fits(path, label)
            start = time.perf_counter()
            lightgbm.append(_evaluate_lightgbm(path, label))
            lightgbm_seconds += time.perf_counter() - start
    for table_index, table in enumerate(index.table):
        table_scores = {
            name: scores[name][table_index]["accuracy"] for name in SPECS if "paper" not in name
        }
        table_scores = {
            "R C5.0": c50[table_index][0],
            **table_scores,
            "LightGBM": lightgbm[table_index],
        }
        yield Row(f"{table}: tree", table_scores.pop("tree"), "", extra_columns=table_scores)
    for table, table_scores in zip(index.table, scores["2dss, as the paper"], strict=True):
        yield _build_routing_row(table, table_scores)

    accuracy = {
        name: np.array([evaluation["accuracy"] for evaluation in scores[name]]) for name in SPECS
    }
    peer, peer_value, peer_seconds = "R C5.0", None, None
    if shutil.which("Rscript"):
        peer_value, peer_seconds = np.mean([a for a, _ in c50]), sum(s for _, s in c50)
    else:
        peer = "R C5.0: not run, as Rscript is not on PATH"
    yield Row("tree, mean", accuracy["tree"].mean(), "", peer, peer_value, ">= 0.786")
    yield Row(
        "tree, 100 fits in the process, CPU time", fit_seconds, "s", peer, peer_seconds, "2 x"
    )
    title = "tree, 110 fits and their scores over HTTP (R: 100 fits alone)"
    yield Row(title, seconds["tree"], "s", peer, peer_seconds)
    for name in ("2dss", "2dss, auto boundaries"):
        worst_difference = 100 * (accuracy[name] - accuracy["tree"]).min()
        yield Row(f"{name}, mean", accuracy[name].mean(), "", "tree", accuracy["tree"].mean())
        yield Row(
            f"{name}, less tree, on the worst table", worst_difference, "points", target=">= -0.5"
        )
    mean = np.mean(lightgbm)
    yield Row("auto, mean", accuracy["auto"].mean(), "", "LightGBM", mean, "> 0.812")
    yield Row(
        "auto, ten tables with their ten folds",
        seconds["auto"],
        "s",
        "LightGBM alone, on one core",
        lightgbm_seconds,
    )


def _evaluate(api: httpx.Client, dataset: str, **spec: Any) -> dict[str, Any]:
    return assert_success(api.get(compute_resource(api, dataset, "classifiers", **spec)))["result"][
        "evaluation"
    ]


def _build_routing_row(table: str, evaluation: dict[str, Any]) -> Row:
    columns = {
        "share": "coverage",
        "specialist": "specialist_accuracy",
        "general": "general_accuracy",
    }
    extra_columns = {"General tree": evaluation["general_accuracy"]} | {
        f"{name}: {heading}": evaluation["subspaces"][name][score]
        for name in "ABD"
        for heading, score in columns.items()
    }
    return Row(f"{table}: routed", evaluation["accuracy"], "", extra_columns=extra_columns)


def _time_tree_fits(path: Path, label: str) -> float:
    cells = pl.read_csv(path, infer_schema=False).rename({"id": "object"})
    tuples = cells.unpivot(index="object", variable_name="field").drop_nulls()
    is_label = pl.col("field") == label
    tuples = tuples.with_columns(
        element=pl.when(is_label).then("field").otherwise(pl.lit("record")),
        field=pl.when(is_label).then(pl.lit("")).otherwise("field"),
    )
    cohort = build_cohort_from_tuples(tuples, {label: {"type": "label"}})
    spec = ClassifierSpec(label=label, element="record", method="tree")
    plan = TrainingPlan.from_table(cohort, spec)
    fit_trees(plan.training_data)  # loads the kernels
    start = time.process_time()
    for fold in range(10):
        fit_trees(plan.training_data.take(plan.assignment.select_training_rows(fold)))
    return time.process_time() - start


def _evaluate_c50(path: Path, label: str) -> tuple[float | None, float]:
    """Return the accuracy in ten stratified folds, and the CPU seconds of the fits."""
    if not shutil.which("Rscript"):
        return None, 0
    command = ["Rscript", "-", str(path), label]
    process = subprocess.run(command, input=C50, capture_output=True, text=True, check=True)
    accuracy, seconds = map(float, process.stdout.split())
    return accuracy, seconds


def _evaluate_lightgbm(path: Path, label: str) -> float:
    table = pd.read_csv(path, index_col="id")
    labels = table.pop(label)
    table = table.astype(dict.fromkeys(table.select_dtypes(exclude="number"), "category"))
    folds = StratifiedKFold(10, shuffle=True, random_state=0)
    with warnings.catch_warnings(action="ignore"):  # Schooling has classes rarer than the folds
        predicted = cross_val_predict(LGBMClassifier(verbose=-1, n_jobs=1), table, labels, cv=folds)
    return float(np.mean(predicted == labels))
