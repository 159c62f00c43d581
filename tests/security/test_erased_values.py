"""An erased object's own values must leave the fitted state of every kind of result."""

import json
import tarfile

import numpy as np
import pytest
from sqlalchemy import select

from simfuse.core.supervised.learners.gradient_boosting import fit_boosted
from simfuse.core.supervised.learners.linear import fit_linear
from simfuse.core.supervised.targets import ClassTarget
from simfuse.core.supervised.training_data import TrainingData
from simfuse.store.tables import jobs
from tests.compatibility.create_archive import ARCHIVE_DIRECTORY, CLINIC, send_request
from tests.compatibility.test_stored_formats import assert_contains
from tests.support.api_requests import (
    assert_success,
    compute_resource,
    create_empty_dataset,
    fetch_matrix,
)
from tests.support.datasets import all_types, upload_objects
from tests.support.erasure import wait_for_purge
from tests.support.servers import run_server_thread, wait_until
from tests.support.stored_numbers import find_numbers

ERASED_ID, REMAINING_IDS = "erased", [f"p{number:02}" for number in range(24)]
ERASED_VALUES = {
    "maximum": 187.625,
    "minimum": 11.40625,
    "median": 512.34375,
    "only value": 4321.875,
    "maximum above a minimum of 0": 93.21875,
    "only positive value": 0.703125,
    "suspect": 735.125,
    "only series": 271.8125,
    "only vector": 314.15625,
}


def build_patient(number):
    """Return a synthetic patient. Each field alone predicts the outcome, so that models use it."""
    random, is_ill = np.random.default_rng(number), number % 2
    record = {
        "weight": round(random.uniform(50, 70) + 20 * is_ill, 1),
        "age": round(random.uniform(60, 80) - 25 * is_ill, 1),
        "platelets": round(random.uniform(200, 400) + 400 * is_ill, 1),
        "dose": round(random.uniform(20, 40) * is_ill, 1),
        "toxin": 0,
        "ph": round(random.normal(7.4, 0.1), 2),
        "site": ["north", "south", "east"][number % 3],
    }
    lab = [[0, record["dose"]], [1, record["dose"] / 2]]
    return {"record": record, "lab": lab, "outcome": "relapse" if is_ill else "well"}


def build_erased_patient():
    maximum, minimum, median, only, dose, positive, suspect, series, vector = ERASED_VALUES.values()
    record = {"weight": maximum, "age": minimum, "platelets": median, "dose": dose, "ph": suspect}
    return {
        "record": record | {"rare": only, "toxin": positive, "site": "north"},
        "lab": [[0, dose]],
        "rare_lab": [[0, series]],
        "embedding": [vector, 1],
        "outcome": "relapse",
    }


def read_remaining(api, paths):
    """Return each result's responses about the objects that are not erased."""
    copies = {"objects": [{"elements": build_patient(number)} for number in range(24)]}
    responses = []
    for path in paths:
        if "/fusions/" in path:
            responses.append(fetch_matrix(api, path)[-24:, -24:].tolist())
        elif "/spaces/" in path:
            responses += [
                assert_success(api.get(f"{path}/pair?a=p00&b={id_}")) for id_ in REMAINING_IDS
            ]
        elif "/classifiers/" in path and not assert_success(api.get(path))["spec"]["fusion"]:
            predictions = assert_success(api.post(f"{path}/predict", json=copies))["results"]
            responses.append([item["probabilities"] for item in predictions])
    return responses


@pytest.fixture(scope="module")
def erasure(tmp_path_factory):
    """The stored matches of `ERASED_VALUES` and the responses, before and after an erasure."""
    data = tmp_path_factory.mktemp("data")
    with run_server_thread(data=data, housekeeping_seconds=0.05) as api:
        dataset = create_empty_dataset(api)
        assert_success(api.put(f"{dataset}/elements/outcome", json={"type": "label"}))
        assert_success(api.put(f"{dataset}/elements/embedding", json={"type": "vector"}))
        objects = {id_: build_patient(number) for number, id_ in enumerate(REMAINING_IDS)}
        upload_objects(api, dataset, objects | {ERASED_ID: build_erased_patient()})
        classifier = {"label": "outcome", "folds": 0}
        options = {"embedding": {"metric": "euclidean"}, "record": {"transform": {"toxin": "log"}}}
        specs = [
            ("fusions", {"name": "default", "elements": options}),
            ("fusions", {"preset": "paper", "store": "none"}),
            ("fusions", {"base": "default", "store": "neighbors"}),
            ("spaces", {}),
            ("spaces", {"fences": False}),
            ("clusterings", {"fusion": "default", "k": 2}),
            *(("classifiers", classifier | {"method": m}) for m in ("2dss", "boosted", "auto")),
            ("classifiers", classifier | {"method": "boosted", "fusion": "default"}),
        ]
        paths = [compute_resource(api, dataset, kind, **spec) for kind, spec in specs]
        # XGBoost separates missing values by a cut at twice the maximum.
        numbers = [factor * value for value in ERASED_VALUES.values() for factor in (1, 2)]
        before = find_numbers(api, data, numbers), read_remaining(api, paths)
        assert_success(api.delete(f"{dataset}/objects/{ERASED_ID}"))
        wait_for_purge(api, dataset, ERASED_ID)
        return before, (find_numbers(api, data, numbers), read_remaining(api, paths))


@pytest.mark.parametrize("value", ERASED_VALUES.values(), ids=ERASED_VALUES)
def test_erased_value_is_in_no_result(erasure, value):
    (matches_before, _), (matches_after, _) = erasure
    assert value in dict(matches_before)
    assert {match for match in matches_after if match[0] in (value, 2 * value)} == set()


def test_remaining_objects_keep_their_numbers(erasure):
    (_, expected), (_, actual) = erasure
    assert actual == expected


@pytest.mark.parametrize("seed", range(3))
def test_pruned_booster_keeps_remaining_predictions(seed):
    random = np.random.default_rng(seed)
    values = np.column_stack([random.normal(size=(60, 4)) * 50, random.integers(3, size=60)])
    values[random.random(values.shape) < 0.3] = np.nan
    values[20:, 0] = np.nan  # a field that only the erased objects have
    labels = random.integers(2 + seed % 2, size=60)
    data = TrainingData(
        values, np.arange(5) == 4, ClassTarget(labels, labels.max() + 1), np.arange(60)
    )
    model, _ = fit_boosted(data, seed=seed)
    pruned = model.prune_values(values[20:])
    assert (pruned.predict(values[20:]) == model.predict(values[20:])).all()
    assert (pruned.predict(values[:20]) != model.predict(values[:20])).any()
    assert model.prune_values(values).model_dump() == model.model_dump()
    assert pruned.prune_values(values[20:]).model_dump() == pruned.model_dump()


def test_pruned_regression_loses_a_constant_knot_and_keeps_predictions():
    values = np.column_stack([np.arange(30.0), np.r_[4321.875, np.full(29, np.nan)]])
    model, _ = fit_linear(
        TrainingData(values, np.zeros(2, bool), ClassTarget(np.arange(30) // 15, 2), np.arange(30)),
        seed=0,
    )
    model.design.quantiles[1] = 4321.875  # as 0.1.0 fitted it
    pruned = model.prune_values(values[1:])
    assert 4321.875 not in pruned.design.quantiles
    assert (pruned.predict(values) == model.predict(values)).all()


@pytest.fixture(scope="module")
def upgraded(tmp_path_factory):
    """A client of a server on the data directory of 0.1.0, once its results are rewritten."""
    directory = tmp_path_factory.mktemp("archive")
    with tarfile.open(ARCHIVE_DIRECTORY / "0.1.0.tar.xz") as archive:
        archive.extractall(directory, filter="data")
    with run_server_thread(data=directory / "data", housekeeping_seconds=0.05) as api:

        def is_rewritten():
            with api.context.database.control.connect() as connection:
                return not any("rescrub" in s for s in connection.scalars(select(jobs.c.state)))

        wait_until(is_rewritten)
        yield api, directory


def test_upgrade_removes_values_that_an_earlier_scrub_left(upgraded):
    api, directory = upgraded
    assert find_numbers(api, directory / "data", [187.625, 2 * 187.625]) == set()


def test_upgrade_keeps_recorded_responses(upgraded):
    api, directory = upgraded
    recording = json.loads((directory / "expected.json").read_text())
    for path, body, expected in recording["responses"]:
        assert_contains(send_request(api, recording["headers"], path, body), expected, path)


def test_upgrade_records_the_former_fences(upgraded):
    api, _ = upgraded
    spaces, classifiers = (
        assert_success(api.get(f"{CLINIC}/{k}"))["items"] for k in ("spaces", "classifiers")
    )
    actual = {(item["spec"]["element"], item["spec"]["fences"]) for item in spaces}
    assert actual == {("record", False), (None, True)}
    actual = {(item["spec"]["method"] == "2dss", item["spec"]["fences"]) for item in classifiers}
    assert actual == {(True, False), (False, None)}


def test_later_erasure_removes_a_minimum_that_0_1_0_stored(upgraded):
    api, directory = upgraded
    weights = {f"p{n:02}": all_types.generate_patient(n)["record"]["weight"] for n in range(1, 24)}
    lightest_id = min(weights, key=weights.get)

    def find_origins():
        matches = find_numbers(api, directory / "data", [weights[lightest_id]])
        return {location.partition("/")[0] for _, location in matches if "/ranges/" in location}

    assert find_origins() == {"records.json", "classifier.json"}
    assert_success(api.delete(f"{CLINIC}/objects/{lightest_id}"))
    wait_for_purge(api, CLINIC, lightest_id)
    assert find_origins() == set()
