"""The conversion of a tree's leaves to rules."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from math import floor
from typing import Annotated, TypedDict

import numpy as np
from pydantic import Field

from simfuse.core.elements.structured.encoding import ERASED_LEVEL, FieldEncoder
from simfuse.core.supervised.predictions import DecisionRule
from simfuse.core.supervised.trees.tree import NamedTree, Tree

ERASED_LEVEL_TEXT = "(erased)"


class Condition(TypedDict):
    """A test on one field. `op` is `=`, `<=` or `>`."""

    field: str
    op: str
    value: float | str


class Rule(TypedDict):
    """The conditions that lead to one leaf of a tree, and the leaf's prediction."""

    id: Annotated[str | None, Field(description="Null for a rule of a fold's model")]
    model: str
    text: str
    conditions: list[Condition]
    label: str
    confidence: float
    cases: float


def list_leaves(tree: Tree) -> list[int]:
    """Return the leaf nodes, in descending order of their training weight."""
    leaves = np.flatnonzero(tree.fields < 0)
    order = np.argsort(-tree.counts[leaves].sum(axis=1), kind="stable")
    sorted_leaves: list[int] = leaves[order].tolist()
    return sorted_leaves


def build_rule(
    named_tree: NamedTree,
    leaf: int,
    *,
    columns: Sequence[FieldEncoder],
    classes: Sequence[str],
    decision: DecisionRule,
) -> Rule:
    """Return the rule of the node `leaf`. `columns` describes the fields that the tree indexes."""
    tree = named_tree.tree
    conditions = [
        _build_condition(columns[field], operator, value)
        for field, operator, value in _trace_path(tree, leaf)
    ]
    label = int(decision.choose_labels(tree.node_probabilities[[leaf]])[0])
    premise = " and ".join(map(_format_condition, conditions))
    return {
        "id": f"{named_tree.model}-{named_tree.trial}-{leaf}",
        "model": named_tree.model,
        "text": f"if {premise} then {classes[label]}" if premise else f"always {classes[label]}",
        "conditions": conditions,
        "label": classes[label],
        "confidence": round(float(tree.node_probabilities[leaf, label]), 4),
        "cases": round(float(tree.counts[leaf].sum()), 1),
    }


def _trace_path(tree: Tree, node: int) -> list[tuple[int, str, float]]:
    """Return the (field, operator, value) tests from the root to `node`.

    Of several tests with the same field and operator, only the deepest, and so tightest, remains.
    """
    tests: dict[tuple[int, str], float] = {}
    while node:
        parent = int(tree.parents[node])
        if np.isnan(tree.thresholds[parent]):
            operator, value = "=", tree.categories[node]
        else:
            operator = ">" if tree.parents[node - 1] == parent else "<="
            value = tree.thresholds[parent]
        tests.setdefault((int(tree.fields[parent]), operator), float(value))
        node = parent
    return [(field, operator, value) for (field, operator), value in reversed(tests.items())]


def _build_condition(column: FieldEncoder, operator: str, value: float) -> Condition:
    decoded: float | str = value
    if column.kind == "date":
        decoded = (datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=value)).isoformat()
    elif column.kind != "numeric":
        level = column.levels[floor(value)]
        decoded = ERASED_LEVEL_TEXT if level == ERASED_LEVEL else level
    return {"field": column.name, "op": operator, "value": decoded}


def _format_condition(condition: Condition) -> str:
    value = condition["value"]
    value_text = f"{value:.15g}" if isinstance(value, float) else repr(value)
    return f"{condition['field']} {condition['op']} {value_text}"
