"""A random forest, as a blend member whose errors differ from those of boosting."""

import numpy as np

from simfuse.core.supervised.learners.tree_ensemble import TreeEnsemble
from simfuse.core.supervised.predictions import normalize_rows
from simfuse.core.supervised.training_data import TrainingData
from simfuse.core.supervised.trees.binning import BinnedFeatures
from simfuse.core.supervised.trees.tree import Tree
from simfuse.core.utils.array_types import Floats

TREE_COUNT = 60
MAX_SAMPLE_FRACTION = 0.6
MAX_SAMPLE_CELLS = 20_000  # rows times classes in one tree's sample, which bounds time and size


def fit_forest(data: TrainingData, *, seed: int) -> tuple[TreeEnsemble, Floats]:
    """Return the forest and each row's out-of-bag probabilities. Whole groups are sampled."""
    rng = np.random.default_rng(seed)
    bins = BinnedFeatures.from_values(data.values, data.categorical)
    groups = np.unique(data.groups, return_inverse=True)[1]
    group_count = groups.max() + 1
    fraction = min(MAX_SAMPLE_FRACTION, MAX_SAMPLE_CELLS / (len(data) * data.target.class_count))
    out_of_bag = np.tile(data.target.prior * 1e-6, (len(data), 1))
    trees = []
    for _ in range(TREE_COUNT):
        sample_mask = (rng.permutation(group_count) < fraction * group_count)[groups]
        tree = Tree.fit(
            data.target,
            bins,
            sample_mask.astype(float),
            fields=np.arange(data.field_count),
            min_cases=1,
            confidence=None,
            fields_per_split=round(data.field_count**0.5) + 1,
            seed=int(rng.integers(2**31)),
        )
        out_of_bag[~sample_mask] += tree.traverse(data.values[~sample_mask])[0]
        trees.append(tree)
    return TreeEnsemble(trees=trees), normalize_rows(out_of_bag)
