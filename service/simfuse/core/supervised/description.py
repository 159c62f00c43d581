"""The description of a trained classifier: its warnings, feature importance and parameters."""

from collections import Counter

from simfuse.core.supervised.cross_validation import TrainingPlan
from simfuse.core.supervised.evaluation.follow_up_leakage import format_follow_up_warning
from simfuse.core.supervised.evaluation.leakage import find_leaking_features
from simfuse.core.supervised.fitted_model import FittedModel
from simfuse.core.supervised.results import ClassifierDescription, FeatureImportance
from simfuse.core.supervised.trees.rules import list_leaves

MAX_LISTED_FEATURES = 20


def describe_training(plan: TrainingPlan, model: FittedModel) -> ClassifierDescription:
    """Return the part of the result that names no class, as an erasure may remove class names."""
    leaks: dict[str, float] = {}
    for field, accuracy in find_leaking_features(plan.training_data, seed=plan.spec.seed).items():
        name = plan.features.names[field]
        leaks[name] = max(accuracy, leaks.get(name, 0))
    warnings = plan.assignment.list_warnings() + [
        f"{name!r} gives the label away by itself. Was it recorded after the outcome?"
        for name in leaks
    ]
    if plan.follow_up_evidence:
        warnings.append(format_follow_up_warning(plan.spec.label, plan.follow_up_evidence))
    description: ClassifierDescription = {
        "method": plan.spec.method,
        "label": plan.spec.label,
        "dropped": plan.dropped_count,
        "threshold": model.decision.threshold,
        "warnings": warnings,
        "leaks": [{"field": name, "accuracy": accuracy} for name, accuracy in leaks.items()],
        "importance": _rank_features(plan, model),
    }
    if plan.spec.fusion is not None:
        description["uncut"] = plan.uncut
    if trees := model.learner.list_trees():
        description["rules"] = sum(len(list_leaves(named_tree.tree)) for named_tree in trees)
    if model.vote is not None:
        assert model.weights is not None
        description["k"], description["weights"] = model.vote.k, model.weights
    return {**description, **model.learner.describe_parameters()}


def _rank_features(plan: TrainingPlan, model: FittedModel) -> list[FeatureImportance]:
    """Return the most important inputs. For the method `knn`, these are the element weights."""
    totals: Counter[str] = Counter()
    if model.learner.reads_features:
        vote_names = ["(neighbors)"] * len(plan.assignment.classes) if model.vote else []
        names = plan.features.names + vote_names
        importances = model.learner.compute_importance(len(names))
        for name, importance in zip(names, importances, strict=True):
            totals[name] += importance
    else:
        totals.update(model.weights)
    return [
        {"name": name, "share": round(float(importance / totals.total()), 4)}
        for name, importance in totals.most_common(MAX_LISTED_FEATURES)
        if importance > 0
    ]
