"""Decision trees: binning, growing, pruning, boosting and rules."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from simfuse.core.elements.structured.encoding import FieldEncoder
from simfuse.core.supervised.learners.tree_ensemble import fit_trees
from simfuse.core.supervised.predictions import DecisionRule
from simfuse.core.supervised.targets import ClassTarget
from simfuse.core.supervised.training_data import TrainingData
from simfuse.core.supervised.trees import rules
from simfuse.core.supervised.trees.binning import MAX_BINS, BinnedFeatures
from simfuse.core.supervised.trees.tree import NamedTree, Tree

SUNNY, OVERCAST, RAIN = range(3)
# Quinlan's example: outlook, temperature, humidity, windy, and whether golf is played.
GOLF = np.array(
    [
        [SUNNY, 75, 70, 1, 1],
        [SUNNY, 80, 90, 1, 0],
        [SUNNY, 85, 85, 0, 0],
        [SUNNY, 72, 95, 0, 0],
        [SUNNY, 69, 70, 0, 1],
        [OVERCAST, 72, 90, 1, 1],
        [OVERCAST, 83, 78, 0, 1],
        [OVERCAST, 64, 65, 1, 1],
        [OVERCAST, 81, 75, 0, 1],
        [RAIN, 71, 80, 1, 0],
        [RAIN, 65, 70, 1, 0],
        [RAIN, 75, 80, 0, 1],
        [RAIN, 68, 80, 0, 1],
        [RAIN, 70, 96, 0, 1],
    ],
    dtype=float,
)
GOLF_COLUMNS = [
    FieldEncoder(name="outlook", kind="categorical", levels=["sunny", "overcast", "rain"]),
    FieldEncoder(name="temperature", kind="numeric"),
    FieldEncoder(name="humidity", kind="numeric"),
    FieldEncoder(name="windy", kind="boolean", levels=["false", "true"]),
]


def build_data(values, labels, categorical=()):
    values, labels = np.asarray(values, dtype=float), np.asarray(labels, dtype=np.intp)
    mask = np.isin(np.arange(values.shape[1]), categorical)
    return TrainingData(
        values, mask, ClassTarget(labels, int(labels.max()) + 1), np.arange(len(labels))
    )


def fit_unpruned_tree(data):
    bins, fields = (
        BinnedFeatures.from_values(data.values, data.categorical),
        np.arange(data.values.shape[1]),
    )
    return Tree.fit(
        data.target, bins, np.ones(len(data)), fields=fields, min_cases=2, confidence=None
    )


def list_rules(tree, columns, classes):
    named_tree = NamedTree(model="general", trial=1, tree=tree)
    decision = DecisionRule(costs=[1] * len(classes))
    return [
        rules.build_rule(named_tree, leaf, columns=columns, classes=classes, decision=decision)
        for leaf in rules.list_leaves(tree)
    ]


def test_golf_data_gives_quinlan_tree():
    tree = fit_trees(build_data(GOLF[:, :4], GOLF[:, 4], (0, 3)), confidence=0.25).trees[0]
    assert {
        rule["text"]: rule["cases"] for rule in list_rules(tree, GOLF_COLUMNS, ["no", "yes"])
    } == {
        "if outlook = 'overcast' then yes": 4,
        "if outlook = 'sunny' and humidity <= 76.5 then yes": 2,
        "if outlook = 'sunny' and humidity > 76.5 then no": 3,
        "if outlook = 'rain' and windy = 'false' then yes": 3,
        "if outlook = 'rain' and windy = 'true' then no": 2,
    }


def fit_tree_with_missing_values():
    values = [[0]] * 30 + [[1]] * 10 + [[np.nan]] * 4
    return fit_unpruned_tree(build_data(values, [0] * 30 + [1] * 14, (0,)))


def test_training_row_with_missing_value_is_split_among_branches():
    assert fit_tree_with_missing_values().counts.tolist() == [[30, 14], [30, 3], [0, 11]]


def test_missing_or_unseen_value_gets_weighted_mean_of_branches():
    tree = fit_tree_with_missing_values()
    present, missing_or_unseen = np.split(tree.traverse(np.array([[0], [1], [np.nan], [-7]]))[0], 2)
    assert missing_or_unseen == pytest.approx(np.tile([0.75, 0.25] @ present, (2, 1)))


def compute_entropy(labels):
    fractions = np.unique(labels, return_counts=True)[1] / len(labels)
    return -(fractions * np.log(fractions)).sum()


def compute_gain_and_ratio(column, labels, categorical):
    """Return one field's gain, in nats per row, and gain ratio, with both chance corrections."""
    present, row_count = ~np.isnan(column), len(column)

    def compute_gain(branches):
        remaining_entropy = sum(
            compute_entropy(labels[present & (branches == branch)])
            * (present & (branches == branch)).sum()
            for branch in set(branches[present])
        )
        return (compute_entropy(labels[present]) * present.sum() - remaining_entropy) / row_count

    if categorical:
        branches = column
        corrected_gain = (
            compute_gain(column) - (len(set(column[present])) - 2) * labels.max() / 2 / row_count
        )
    else:
        min_size = max(2, min(25, 0.1 * present.sum() / (labels.max() + 1)))
        cuts = [
            cut
            for cut in np.unique(column[present])
            if min((column <= cut).sum(), (column > cut).sum()) >= min_size
        ]
        branches = max((column <= cut for cut in cuts), key=compute_gain)
        corrected_gain = compute_gain(branches) - np.log(len(cuts)) / row_count
    return corrected_gain, corrected_gain / compute_entropy(np.where(present, branches, -1))


@pytest.mark.parametrize("seed", range(12))
def test_root_has_best_gain_ratio_among_fields_above_mean_gain(seed):
    rng = np.random.default_rng(seed)
    labels = rng.integers(3, size=150)
    values = (labels[:, None] * rng.uniform(0.6, 1, 6) + rng.normal(size=(150, 6))).round(1)
    values[:, :3] = np.floor(values[:, :3].clip(0, [1, 2, 4]))
    values[rng.random(values.shape) < 0.15] = np.nan
    gains, ratios = np.transpose(
        [compute_gain_and_ratio(values[:, field], labels, field < 3) for field in range(6)]
    )
    best = np.where(gains >= gains[gains > 0].mean(), ratios, 0).argmax()
    assert fit_unpruned_tree(build_data(values, labels, (0, 1, 2))).fields[0] == best


def test_pruned_tree_splits_only_on_signal():
    rng = np.random.default_rng(0)
    noise = rng.integers(2, size=(2000, 6))
    values = np.column_stack([np.arange(2000) // 2, rng.random(2000), noise])
    labels = (values[:, 1] > 0.5) ^ (rng.random(2000) < 0.1)
    data = build_data(values, labels, (0, 2, 3, 4, 5, 6, 7))
    assert len(fit_unpruned_tree(data).fields) > 3
    tree = fit_trees(data).trees[0]
    assert tree.fields.tolist() == [1, -1, -1]
    assert tree.thresholds[0] == pytest.approx(0.5, abs=0.01)


def test_boosting_improves_on_oblique_boundary():
    values = np.random.default_rng(0).normal(size=(3000, 5))
    data = build_data(values, values.sum(axis=1) > 0)
    single_accuracy, boosted_accuracy = (
        np.mean(
            fit_trees(data.take(np.arange(500)), trials=trials).predict(values[500:]).argmax(1)
            == data.target.labels[500:]
        )
        for trials in (1, 20)
    )
    assert boosted_accuracy > single_accuracy + 0.04


def test_costs_prevent_pruning_of_minority_split():
    data = build_data([[0]] * 200 + [[1]] * 100, [0] * 270 + [1] * 30, (0,))
    assert len(fit_trees(data).trees[0].fields) == 1
    cost_sensitive = fit_trees(data, costs=np.array([1.0, 5.0]))
    assert cost_sensitive.predict(np.array([[1.0]]))[0, 1] == pytest.approx(0.3, abs=0.005)


@given(arrays(float, (40, 2), elements=st.floats(allow_infinity=False)), st.integers(0, 99))
def test_traversal_reproduces_leaf_counts(values, seed):
    values = np.nan_to_num(values)
    labels = np.append(
        (values[1:, 0] > np.median(values[:, 0] / 2) * 2) ^ (np.arange(39) == seed), 1
    )
    tree = fit_unpruned_tree(build_data(values, labels))
    leaf_counts = np.bincount(tree.traverse(values)[1], minlength=len(tree.fields))
    assert leaf_counts.tolist() == np.where(tree.fields < 0, tree.counts.sum(axis=1), 0).tolist()


def test_quantile_bins_find_threshold():
    column = np.arange(5 * MAX_BINS, dtype=float)
    tree = fit_trees(build_data(column[:, None], column >= 3000)).trees[0]
    assert tree.thresholds[0] == 2999.5


def test_rules_decode_levels_and_dates():
    day, stage = np.tile(np.arange(30.0), 6), np.repeat(np.arange(3.0), 60)
    columns = [
        FieldEncoder(name="seen", kind="date"),
        FieldEncoder(name="stage", kind="ordinal", levels=["I", "II", "III"]),
    ]
    values = np.column_stack([day * 86400, stage])
    tree = fit_trees(build_data(values, (stage == 2) & (day >= 10))).trees[0]
    (rule,) = [rule for rule in list_rules(tree, columns, ["no", "yes"]) if rule["label"] == "yes"]
    assert [
        (condition["field"], condition["op"], condition["value"][:10])
        for condition in rule["conditions"]
    ] == [
        ("stage", ">", "II"),
        ("seen", ">", "1970-01-10"),
    ]


def test_rules_merge_bounds_on_one_field():
    day = np.tile(np.arange(30.0), 6)
    tree = fit_trees(build_data(day[:, None], np.digitize(day, [5, 10, 20]))).trees[0]
    day_rules = list_rules(tree, [FieldEncoder(name="day", kind="numeric")], "abcd")
    assert sorted(len(rule["conditions"]) for rule in day_rules) == [1, 1, 2, 2]


def test_rarest_categories_beyond_bin_limit_are_missing():
    levels = np.arange(MAX_BINS + 2.0)
    column = np.concatenate([levels, levels[2:], [-5, np.nan]])
    bins = BinnedFeatures.from_values(column[:, None], np.array([True]))
    assert column[bins.codes[0] < 0][:3].tolist() == [0, 1, -5]
    assert bins.minima[0].tolist() == bins.maxima[0].tolist() == levels[2:].tolist()
