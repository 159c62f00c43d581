"""Commands that cluster and classify."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from simfuse.cli import options
from simfuse.cli.connection import (
    Records,
    find_fusion,
    open_client,
    print_json_or_status,
    require_fusion,
)
from simfuse.cli.options import make_option, parse_new_object_params, parse_spec, resolve_input_file
from simfuse.cli.output import (
    format_count,
    format_value,
    print_json,
    print_stderr,
    print_stdout,
    print_table,
    write_csv,
)
lazy from simfuse.client import Classifier, Dataset

commands = typer.Typer()

SCORE_NAMES = ("accuracy", "majority_accuracy", "balanced_accuracy", "macro_f1", "auroc", "auprc")
MAX_TRAITS, MAX_IMPORTANT_INPUTS = 3, 5

Output = Annotated[
    Path | None, make_option("--output", "-o", help="Write one row per object.", metavar="FILE.csv")
]


@commands.command("cluster")
def create_clustering(
    dataset: options.DatasetName,
    k: Annotated[
        int | None,
        make_option("-k", help="Clusters. Default: by best silhouette.", metavar="COUNT"),
    ] = None,
    method: Annotated[
        Literal["kmedoids", "hierarchical", "spectral", "hdbscan", "consensus"] | None,
        make_option(help="Default: kmedoids."),
    ] = None,
    compare_with: Annotated[
        str | None, make_option(help="Score the clusters against this label.", metavar="LABEL")
    ] = None,
    fusion: options.FusionName = None,
    name: options.Name = None,
    spec: options.Spec = None,
    output: Output = None,
    no_wait: options.NoWait = False,
    as_json: options.AsJson = False,
    url: options.Url = None,
) -> None:
    """Cluster the objects of a fusion."""
    request = parse_spec(
        spec, name=name, fusion=fusion, k=k, method=method, compare_with=compare_with
    )
    with open_client(url, as_json) as client:
        source_fusion = require_fusion(client.dataset(dataset), request.pop("fusion", None))
        clustering = source_fusion.cluster(wait=not no_wait, **request)
        if output:
            write_csv(output, clustering.wait().assignments())
        if print_json_or_status(clustering, as_json):
            return
        result = clustering.result
        sizes = format_count(result["k"], "cluster"), format_count(result["objects"], "object")
        unplaced = f", {result['unplaced']:,} of them in none" if result["unplaced"] else ""
        print_stdout(f"{sizes[0]} of {sizes[1]}{unplaced} ({clustering.id}).")
        scores = result | (result["agreement"] or {})
        _print_scores(scores, ("silhouette", "stability", "nmi", "purity"))
        rows = (
            cluster | {"traits": _format_traits(cluster["profile"])}
            for cluster in result["clusters"]
        )
        print_table(rows, "cluster", "size", "medoid", "certainty", "traits")


@commands.command("classify")
def create_classifier(
    dataset: options.DatasetName,
    label: Annotated[str, typer.Argument(metavar="LABEL", help="The label element to predict.")],
    method: Annotated[
        Literal["auto", "tree", "2dss", "knn", "boosted"] | None, make_option(help="Default: auto.")
    ] = None,
    element: Annotated[
        str | None, make_option(help="Learn from this structured element alone.", metavar="ELEMENT")
    ] = None,
    fusion: options.FusionName = None,
    folds: Annotated[
        int | None, make_option(help="Cross-validation folds. 0 skips scoring.", metavar="COUNT")
    ] = None,
    ignore: Annotated[
        list[str] | None,
        make_option(
            help="Exclude this input. With a fusion: ELEMENT or ELEMENT.FIELD.", metavar="NAME"
        ),
    ] = None,
    retrospective: Annotated[
        bool, make_option("--retrospective", help="Train even if the data run past the outcome.")
    ] = False,
    name: options.Name = None,
    spec: options.Spec = None,
    new: Annotated[
        Path | None, make_option(help="Predict for the new objects in this file.", metavar="FILE")
    ] = None,
    table: options.Table = None,
    id: options.IdColumn = None,
    param: options.Params = None,
    output: Output = None,
    no_wait: options.NoWait = False,
    as_json: options.AsJson = False,
    url: options.Url = None,
) -> None:
    """Train and score a classifier for a label.

    The classifier uses a fusion if the dataset has one. With --element, or the method tree or 2dss,
    it uses a structured element. An identical existing classifier is reused.
    """
    request = parse_spec(
        spec,
        name=name,
        method=method,
        element=element,
        fusion=fusion,
        folds=folds,
        ignore=ignore or None,
        retrospective=retrospective or None,
    )
    params = parse_new_object_params(new, param, table=table, id=id)
    with open_client(url, as_json) as client:
        classifier = _train_classifier(client.dataset(dataset), label, request, wait=not no_wait)
        if new is not None:
            rows = classifier.wait().predict(resolve_input_file(new), **params)
            if output:
                write_csv(output, rows)
            if as_json:
                print_json(rows)
            elif not output:
                _print_predictions(rows)
            return
        if output:
            write_csv(output, classifier.wait().predictions())
        if not print_json_or_status(classifier, as_json):
            _print_training(classifier)


def _train_classifier(
    dataset: Dataset[Records], label: str, spec: dict[str, Any], *, wait: bool
) -> Classifier[Records]:
    spec.pop("label", None)
    uses_element = "element" in spec or spec.get("method") in ("tree", "2dss")
    reference = spec.pop("fusion", None)
    fusion = None if uses_element and not reference else find_fusion(dataset, reference)
    return (fusion or dataset).classify(label, wait=wait, **spec)


def _print_training(classifier: Classifier[Records]) -> None:
    result, objects = classifier.result, format_count(classifier.result["objects"], "object")
    source = "a fusion" if classifier.spec["fusion"] else classifier.spec["element"]
    print_stdout(f"Learned {result['label']} from {source}, on {objects} ({classifier.id}).")
    if scores := result["evaluation"]:
        print_stdout(f"In {scores['folds']}-fold cross-validation:")
        _print_scores(scores, SCORE_NAMES)
        print_table(
            {"true": true_label} | {f"as {predicted}": count for predicted, count in counts.items()}
            for true_label, counts in scores["confusion"].items()
        )
    has_equal_weights = (
        classifier.spec["method"] == "knn" and len(set(result["weights"].values())) == 1
    )
    if not has_equal_weights and (important_inputs := result["importance"][:MAX_IMPORTANT_INPUTS]):
        print_stdout(
            "Most used: "
            + ", ".join(f"{item['name']} {item['share']:.0%}" for item in important_inputs)
        )
    for warning in result["warnings"]:
        print_stderr(f"Warning: {warning}")


def _print_predictions(rows: Records) -> None:
    print_table(
        {
            "id": row["id"],
            "label": row["label"],
            "probability": (row["probabilities"] or {}).get(row["label"]),
            "supported": row["support"]["sufficient"],
            "distance_percentile": row["support"]["distance_percentile"],
            "ufm": row["support"]["ufm"],
            "out_of_range": ", ".join(row["support"]["out_of_range"]) or None,
        }
        for row in rows
    )


def _print_scores(scores: dict[str, Any], names: tuple[str, ...]) -> None:
    print_stdout(
        ", ".join(
            f"{name} {format_value(scores[name])}" for name in names if scores.get(name) is not None
        )
    )


def _format_traits(profile: Records) -> str:
    return ", ".join(
        f"{'high' if trait['effect'] > 0 else 'low'} {trait['element']} {trait['feature']}"
        for trait in profile[:MAX_TRAITS]
    )
