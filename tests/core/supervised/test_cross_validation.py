"""A fold's model must not depend on the labels that it holds out."""

from dataclasses import replace

import numpy as np
import pytest

from simfuse.core import fuse
from simfuse.core.fusion import blocks
from simfuse.core.fusion.weight_learning import learn_weights
from simfuse.core.supervised import fold_neighbors
from simfuse.core.supervised.cross_validation import FoldAssignment, TrainingPlan
from simfuse.core.supervised.fold_neighbors import FoldNeighborSearch
from simfuse.core.supervised.spec import ClassifierSpec
from simfuse.core.supervised.training import FoldNeighbors, fit_fold

SCHEMAS = {"y": {"type": "label"}, "family": {"type": "label"}}
OBJECT_COUNT = 90
ALL_ROWS = np.arange(OBJECT_COUNT)
LABELS = ALL_ROWS % 2


def build_fusion(labels=LABELS, **spec):
    """Return a fusion of synthetic objects, whose inputs follow `LABELS` whatever `labels` is."""
    rng = np.random.default_rng(0)
    objects = {
        f"{row:03d}": {
            "record": {"x": LABELS[row] + rng.normal(), "ward": "abc"[rng.integers(3)]},
            "signal": [[0, 2 * LABELS[row] + rng.normal()]],
            **{f"noise {i}": [[0, rng.normal()]] for i in range(4) if rng.random() < 0.9},
            "y": "ab"[labels[row]],
            "family": f"f{row // 3}",
        }
        for row in range(OBJECT_COUNT)
    }
    return fuse(objects, SCHEMAS, **spec).fusion


def build_search(fusion, **options):
    spec = ClassifierSpec(label="y", fusion="f", **options)
    return FoldNeighborSearch(fusion, spec, FoldAssignment.from_fusion(fusion, spec))


def predict_first_fold(labels, spec, fold_indices):
    fusion, neighbors = build_fusion(labels, learn_weights="y"), None
    if spec.fusion:
        plan = TrainingPlan.from_fusion(fusion, spec)
    else:
        plan = TrainingPlan.from_table(fusion.cohort, spec)
    assignment = plan.assignment.model_copy(update={"fold_indices": fold_indices})
    plan = plan.model_copy(update={"assignment": assignment})
    if spec.fusion:
        fusion = replace(fusion, weights=learn_weights(fusion, fusion.cohort.get_labels("y")))
        search = FoldNeighborSearch(fusion, spec, assignment)
        weights = search.learn_fold_weights(0)
        neighbors = FoldNeighbors(search.find_neighbors(ALL_ROWS, {0: weights})[0], weights)
    return fit_fold(plan, 0, neighbors).predictions


@pytest.fixture(scope="module")
def fusion():
    return build_fusion()


@pytest.mark.parametrize(
    "options",
    [
        {"method": "tree", "element": "record", "trials": 3},
        {"method": "2dss", "element": "record", "boundaries": "auto", "specialists": "always"},
        {"method": "auto", "element": "record"},
        {"method": "knn", "fusion": "f"},
        {"method": "auto", "fusion": "f"},
    ],
    ids=str,
)
def test_fold_depends_only_on_training_labels(options):
    spec = ClassifierSpec(label="y", positive="b", sensitivity=0.8, folds=3, **options)
    fold_indices = ALL_ROWS % 3
    original, held_out_flipped, training_flipped = (
        predict_first_fold(LABELS ^ flip_mask, spec, fold_indices)
        for flip_mask in (0, fold_indices == 0, fold_indices == 1)
    )
    assert held_out_flipped.model_dump() == original.model_dump()
    assert not np.allclose(training_flipped.probabilities, original.probabilities)


def test_neighbors_exclude_own_fold_and_group(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_ROWS", 16)
    monkeypatch.setattr(blocks, "MAX_BLOCK_PAIRS", 512)
    search = build_search(build_fusion(), k=7, group="family", learn_weights=True, folds=3)
    weights = {fold: search.learn_fold_weights(fold) for fold in range(4)}
    families = ALL_ROWS // 3
    for fold, lists in search.find_neighbors(ALL_ROWS, weights).items():
        distances = build_fusion(weights=weights[fold]).get_matrix("expected")
        is_held_out = search.assignment.fold_indices == fold
        distances[(families[:, None] == families) | is_held_out] = np.inf
        assert (lists.indices == distances.argsort(axis=1, kind="stable")[:, :7]).all()


@pytest.mark.parametrize(("k", "folds", "group"), [(7, 3, "family"), (2, 2, None), (80, 3, None)])
def test_filtered_shared_lists_equal_brute_force(fusion, k, folds, group):
    """Each fold is one class, so that some lists lose most entries and are searched again."""
    search = build_search(fusion, k=k, group=group, folds=folds)
    assignment = search.assignment.model_copy(update={"fold_indices": LABELS})
    search, groups = replace(search, assignment=assignment), assignment.groups
    [shared_lists] = search.find_neighbors(ALL_ROWS, {folds: fusion.weights}).values()
    for fold in range(folds + 1):
        distances = fusion.get_matrix("expected")
        distances[(groups[:, None] == groups) | (fold == LABELS)] = np.inf
        order, expected_distances = distances.argsort(axis=1, kind="stable"), np.sort(distances)
        expected_indices = np.where(expected_distances < np.inf, order, -1)
        lists = search.filter_shared_lists(fold, shared_lists)
        np.testing.assert_array_equal(lists.indices, expected_indices[:, :k])
        np.testing.assert_array_equal(lists.distances, expected_distances[:, :k])


def test_voters_are_sampled_above_pair_limit(fusion, monkeypatch):
    monkeypatch.setattr(fold_neighbors, "MAX_SEARCH_PAIRS", 20 * OBJECT_COUNT)
    monkeypatch.setattr(fold_neighbors, "MIN_VOTER_COUNT", 1)
    lists = build_search(fusion, k=5, folds=0).find_neighbors(ALL_ROWS, {0: fusion.weights})[0]
    sample = np.sort(fusion.cohort.indices_by_hash[:20])
    assert (lists.indices == fusion.find_neighbors(ALL_ROWS, 5, candidates=sample)).all()


@pytest.fixture(scope="module")
def family_fusion():
    """A fusion in which the members of a family have the same `traits` and label."""
    rng, objects = np.random.default_rng(0), {}
    for family in range(12):
        traits = dict(zip("uvw", rng.normal(size=3).tolist(), strict=True))
        for member in range(10):
            objects[f"{family:02}-{member}"] = {
                "traits": traits,
                "signal": [[0, family % 2 + rng.normal()]],
                "y": "ab"[family % 2],
                "family": f"f{family}",
            }
    return fuse(objects, SCHEMAS).fusion


def test_weight_learning_ignores_pairs_within_a_group(family_fusion):
    ungrouped, grouped = (
        build_search(family_fusion, learn_weights=True, folds=0, group=group).learn_fold_weights(0)
        for group in (None, "family")
    )
    assert ungrouped["signal"] < 1 < grouped["signal"]


def test_single_group_leaves_weights_unchanged(family_fusion):
    labels = family_fusion.cohort.get_labels("y")
    weights = learn_weights(family_fusion, labels, groups=np.zeros(len(labels), dtype=int))
    assert set(weights.values()) == {1}


def test_learned_weights_favor_the_signal(fusion):
    weights = learn_weights(fusion, fusion.cohort.get_labels("y"))
    assert weights["signal"] > 1.25 * max(weights[f"noise {i}"] for i in range(4))


def test_learned_weights_are_positive_with_mean_one(fusion):
    weights = learn_weights(fusion, fusion.cohort.get_labels("y"))
    assert min(weights.values()) > 0
    assert np.mean(list(weights.values())) == pytest.approx(1, abs=1e-3)


def test_weight_learning_reads_only_given_rows(fusion):
    labels = fusion.cohort.get_labels("y")
    expected = learn_weights(fusion, labels[:60] + [None] * 30)
    assert learn_weights(fusion, labels, rows=np.arange(60)) == expected


def test_single_class_gives_normalized_initial_weights(fusion):
    mean_weight = np.mean(list(fusion.weights.values()))
    expected = {name: weight / mean_weight for name, weight in fusion.weights.items()}
    assert learn_weights(fusion, ["a"] * OBJECT_COUNT) == pytest.approx(expected, abs=1e-3)
