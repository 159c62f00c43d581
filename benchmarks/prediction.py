"""Death in hospital: trained on PhysioNet's set a and tested on set b, choosing nothing on b."""

import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import polars as pl
lazy from lightgbm import LGBMClassifier
lazy from sklearn.metrics import average_precision_score, roc_auc_score

from benchmarks.harness import SET_A, SET_B, Row, start_server
from tests.support.api_requests import (
    assert_success,
    compute_resource,
    create_empty_dataset,
    post_csv,
)


def run() -> Iterator[Row]:
    """Yield the rows of this benchmark."""
    auroc, auprc = _evaluate_lightgbm()
    with start_server() as api:
        dataset = create_empty_dataset(api)
        assert_success(post_csv(api, f"{dataset}/tuples", SET_A))
        compute_resource(api, dataset, "fusions", name="plain", store="none")
        compute_resource(
            api, dataset, "fusions", name="learned", store="none", learn_weights="death"
        )

        def train_classifier(**spec: object) -> str:
            return compute_resource(api, dataset, "classifiers", label="death", **spec)

        def evaluate_on_set_b(classifier: str) -> dict[str, float]:
            return assert_success(post_csv(api, f"{classifier}/evaluate", SET_B))

        plain = train_classifier(method="knn", fusion="plain", folds=0, k=100)
        yield Row(
            "knn, 100 plain neighbours: AUROC",
            evaluate_on_set_b(plain)["auroc"],
            "",
            target=">= 0.828",
        )
        knn = train_classifier(method="knn", fusion="learned", folds=0, sensitivity=0.8)
        scores = evaluate_on_set_b(knn)
        yield Row("knn, learned weights: AUROC", scores["auroc"], "", target=">= 0.85")
        yield Row("knn, learned weights: AUPRC", scores["auprc"], "")
        yield Row("knn, asked for a sensitivity of 0.8", scores["sensitivity"], "")
        for weights, classifier in (("plain", plain), ("learned", knn)):
            results = assert_success(post_csv(api, f"{classifier}/predict", SET_B))["results"]
            nearest = Counter(
                prediction["neighbors"][0]["id"]
                for prediction in results
                if prediction["neighbors"]
            )
            title = f"The most patients of set b with one nearest neighbour, {weights} weights"
            yield Row(title, max(nearest.values()), "patients", target="<= 50")

        start = time.perf_counter()
        auto = train_classifier(method="auto", fusion="learned")
        yield Row("auto, with its ten folds", time.perf_counter() - start)
        cross_validation = assert_success(api.get(auto))["result"]["evaluation"]
        yield Row("auto, cross-validated on set a: AUROC", cross_validation["auroc"], "")
        scores, peer = evaluate_on_set_b(auto), "LightGBM on 8 summaries a series"
        yield Row("auto: AUROC", scores["auroc"], "", peer, auroc, "> 0.867, aiming for 0.88")
        yield Row("auto: AUPRC", scores["auprc"], "", peer, auprc, "> 0.545")


def _evaluate_lightgbm() -> tuple[float, float]:
    (training, labels), (test, test_labels) = _build_features(SET_A), _build_features(SET_B)
    model = LGBMClassifier(
        n_estimators=400,
        learning_rate=0.02,
        num_leaves=15,
        colsample_bytree=0.3,
        subsample=0.8,
        subsample_freq=1,
        random_state=0,
        n_jobs=1,
        verbose=-1,
    ).fit(training, labels)
    probabilities = model.predict_proba(test.reindex(columns=training.columns))[:, 1]
    return roc_auc_score(test_labels, probabilities), average_precision_score(
        test_labels, probabilities
    )


def _build_features(path: Path) -> tuple[pd.DataFrame, pd.Series]:
    tuples = pl.read_csv(path, infer_schema=False).to_pandas()
    series = tuples[tuples.type == "series"].astype({"field": float, "value": float})
    statistics = ["first", "last", "min", "max", "mean", "median", "std", "count"]
    by_series = series.sort_values("field", kind="stable").groupby(["object", "element"])
    summaries = by_series.value.agg(statistics).unstack()
    summaries.columns = summaries.columns.map("_".join)
    record = tuples[tuples.type == "structured"].pivot(
        index="object", columns="field", values="value"
    )
    categorical_fields = ["Gender", "ICUType"]
    record = (
        record.drop(columns=categorical_fields)
        .astype(float)
        .join(pd.get_dummies(record[categorical_fields]))
    )
    labels = tuples[tuples.type == "label"].set_index("object").value == "yes"
    return record.join(summaries).reindex(labels.index), labels
