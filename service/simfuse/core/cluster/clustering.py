"""A fitted clustering: its labels, its result, and the assignment of new objects."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, NotRequired, Self, TypedDict, cast

import numpy as np
from pydantic import Field

from simfuse.core.cluster import metrics
from simfuse.core.cluster.inputs import UNPLACED, VOTER_COUNT
from simfuse.core.cluster.profile import ClusterTrait, compute_profiles
from simfuse.core.cluster.spec import ClusteringSpec
from simfuse.core.data.cohort import Cohort
from simfuse.core.fusion.fusion import Fusion
from simfuse.core.fusion.queries import describe_observation_spans
from simfuse.core.fusion.sampling import compute_certainty_weights, get_filled_matrix
from simfuse.core.fusion.snapshot import Snapshot
from simfuse.core.utils.array_types import Floats, Indices
from simfuse.core.utils.caching import locked_cached_property
from simfuse.core.utils.serialization import load_json, save_json

_VOTE_BATCH_SIZE = 32


class CandidateScore(TypedDict):
    """The silhouette of one `k` that was tried."""

    k: int
    silhouette: float | None


class ClusterScores(TypedDict):
    """The mean silhouette width and the resampling stability."""

    silhouette: float | None
    stability: float | None


class ClusteringSummary(ClusterScores):
    """The scores of a whole clustering."""

    loss: Annotated[float | None, Field(description="For `kmedoids`")]
    sample: Annotated[int | None, Field(description="The sample size, if the matrix was sampled")]
    candidates: list[CandidateScore]


class ClusterDescription(ClusterScores):
    """One cluster's size, scores and distinguishing features."""

    cluster: int
    size: int
    medoid: str
    certainty: float
    labels: Annotated[dict[str, int] | None, Field(description="Counts of `compare_with`")]
    profile: list[ClusterTrait]


class ClusteringResult(ClusteringSummary):
    """The result of a clustering."""

    k: int
    objects: int
    unplaced: int
    agreement: metrics.ClusterAgreement | None
    clusters: list[ClusterDescription]


class ClusterAssignment(TypedDict):
    """One object's cluster."""

    id: str
    cluster: Annotated[int, Field(description="From 0 by decreasing size; -1 if unplaced")]
    certainty: float


class NewClusterAssignment(ClusterAssignment):
    """The cluster of an object that is not stored."""

    warning: NotRequired[str | None]


def compute_certainty(
    clusters: Indices, voters: Indices, labels: Indices, weights: Floats
) -> Floats:
    """Return the fraction of each object's `voters` that are in its cluster, times its weight.

    `voters` has shape (row_count, voter_count), padded with -1, and indexes the stored objects'
    `labels`. The number of voters is limited to the number of other members of the cluster.
    """
    other_member_counts = (
        np.bincount(labels + 1, minlength=clusters.max(initial=0) + 2)[clusters + 1] - 1
    )
    is_voting = (voters >= 0) & (
        np.arange(voters.shape[1]) < np.maximum(other_member_counts, 1)[:, None]
    )
    is_agreeing = is_voting & (labels[voters] == clusters[:, None])
    fraction = is_agreeing.sum(axis=1) / is_voting.sum(axis=1).clip(1)
    return np.where(clusters == UNPLACED, 0, fraction * weights)


@dataclass(frozen=True)
class Clustering:
    """A fitted clustering. `labels`, `certainty` and `rank` are aligned with `fusion.ids`.

    A cluster's medoid is its member of lowest `rank`, so an erased medoid has a successor.
    """

    fusion: Fusion
    spec: ClusteringSpec
    labels: Indices
    certainty: Floats
    rank: Indices
    reach: Floats  # by cluster: the maximum distance from a new object to its nearest member
    summary: ClusteringSummary
    cluster_scores: list[ClusterScores]

    @property
    def k(self) -> int:
        """The number of fitted clusters, including any whose members were all erased."""
        return len(self.cluster_scores)

    @property
    def nbytes(self) -> int:
        """The memory size of the fusion, which the clustering references."""
        return self.fusion.nbytes

    @locked_cached_property
    def order(self) -> Indices:
        """All object indices, by cluster and then by rank, with the unplaced objects last."""
        order: Indices = np.lexsort((self.rank, self.labels, self.labels == UNPLACED))
        return order

    @locked_cached_property
    def medoids(self) -> dict[int, int]:
        """The medoid's index for each cluster that still has members."""
        placed = self.order[self.labels[self.order] != UNPLACED]
        clusters, first_indices = np.unique(self.labels[placed], return_index=True)
        return dict(zip(clusters.tolist(), placed[first_indices].tolist(), strict=True))

    def build_result(self) -> ClusteringResult:
        """Build the resource's `result` from the fusion, so that it has no erased value."""
        label = self.spec.compare_with
        classes = None if label is None else self.fusion.cohort.get_labels(label)
        profiles = compute_profiles(self.fusion, self.labels, self.k)
        clusters: list[ClusterDescription] = []
        for cluster, medoid in self.medoids.items():
            members = np.flatnonzero(self.labels == cluster)
            clusters.append(
                {
                    "cluster": cluster,
                    "size": len(members),
                    "medoid": self.fusion.ids[medoid],
                    "certainty": float(self.certainty[members].mean()),
                    **self.cluster_scores[cluster],
                    "labels": None if classes is None else metrics.count_classes(members, classes),
                    "profile": profiles[cluster],
                }
            )
        return {
            "k": len(clusters),
            "objects": len(self.labels),
            "unplaced": int((self.labels == UNPLACED).sum()),
            **self.summary,
            "agreement": None
            if classes is None
            else metrics.compute_agreement(self.labels, classes),
            "clusters": clusters,
        }

    def describe_assignments(self, indices: Indices) -> list[ClusterAssignment]:
        """Return the assignments of the stored objects at `indices`."""
        ids = [self.fusion.ids[index] for index in indices]
        return _build_assignments(ids, self.labels[indices], self.certainty[indices])

    def assign_objects(self, queries: Cohort) -> list[NewClusterAssignment]:
        """Assign `queries` to clusters. One with no comparable data or index date is unplaced."""
        prepared = self.fusion.prepare_queries(queries)
        clusters, certainty = np.full(len(queries), UNPLACED), np.zeros(len(queries))
        indices = queries.get_indices(prepared.cohort.ids)
        if self.medoids and len(indices):
            clusters[indices], certainty[indices] = self._assign_prepared(prepared.clear_ids())
        results = cast(
            list[NewClusterAssignment], _build_assignments(queries.ids, clusters, certainty)
        )
        for index in np.flatnonzero(~queries.get_id_mask(prepared.cohort.ids)):
            results[index]["warning"] = "It has no index date."
        for index, span in zip(
            indices, describe_observation_spans(self.fusion, prepared), strict=True
        ):
            if span["warning"]:
                results[index]["warning"] = (
                    f"Its data end at {span['observed_to']}, well before a usual stored object's. "
                    "Cluster a fusion with that time window to compare equal spans."
                )
        return results

    def _assign_prepared(self, queries: Snapshot) -> tuple[Indices, Floats]:
        rows = np.arange(len(queries.cohort))
        voters = self.fusion.find_neighbors(rows, VOTER_COUNT, queries)
        if self.spec.method == "kmedoids":
            medoids = np.array(list(self.medoids.values()))
            nearest = get_filled_matrix(
                self.fusion, self.fusion.rank_by, rows, medoids, queries
            ).argmin(axis=1)
            clusters = np.where((voters >= 0).any(axis=1), self.labels[medoids[nearest]], UNPLACED)
        else:
            batches = np.array_split(rows, 1 + len(rows) // _VOTE_BATCH_SIZE)
            clusters = np.concatenate(
                [self._assign_by_vote(batch, voters[batch], queries) for batch in batches]
            )
        return clusters, compute_certainty(
            clusters, voters, self.labels, compute_certainty_weights(self.fusion, rows, queries)
        )

    def _assign_by_vote(self, rows: Indices, voters: Indices, queries: Snapshot) -> Indices:
        """Vote with inverse-distance weights, so that a copy gets its original's cluster."""
        is_voting, row_indices = voters >= 0, np.arange(len(rows))[:, None]
        columns, column_indices = np.unique(voters.clip(0), return_inverse=True)
        block, pairs = (
            self.fusion.get_block(rows, columns, queries),
            (row_indices, column_indices.reshape(voters.shape)),
        )
        votes = self.labels[voters]
        totals = np.zeros((len(rows), self.k + 1))  # column 0 is unplaced, the default
        np.add.at(
            totals, (row_indices, votes + 1), np.where(is_voting, 1 / block.fm[pairs].clip(1e-9), 0)
        )
        clusters = totals.argmax(axis=1) - 1
        is_agreeing = is_voting & (votes == clusters[:, None])
        distances = np.where(is_agreeing, block[self.fusion.rank_by][pairs], np.inf).min(axis=1)
        return np.where(distances <= np.append(self.reach, 0)[clusters], clusters, UNPLACED)

    def drop_objects(self, ids: Collection[str]) -> Self:
        """Return the clustering without the objects `ids`. Unknown ids are ignored."""
        keep_mask = ~self.fusion.cohort.get_id_mask(ids)
        if keep_mask.all():
            return self
        return replace(
            self,
            fusion=self.fusion.drop_objects(ids),
            labels=self.labels[keep_mask],
            certainty=self.certainty[keep_mask],
            rank=self.rank[keep_mask],
        )

    def save(self, directory: Path) -> None:
        """Write `clustering.json` and `clustering.npz` to `directory`."""
        content = {
            "spec": self.spec.model_dump(mode="json"),
            "ids": self.fusion.ids,
            "summary": self.summary,
            "cluster_scores": self.cluster_scores,
        }
        save_json(directory / "clustering.json", content)
        np.savez(
            directory / "clustering.npz",
            labels=self.labels,
            certainty=self.certainty,
            rank=self.rank,
            reach=self.reach,
        )

    @classmethod
    def load(cls, directory: Path, open_fusion: Callable[[str], Fusion]) -> Self:
        """Read the files that `save` wrote. `open_fusion` loads a fusion by its id."""
        saved = load_json(directory / "clustering.json")
        spec = ClusteringSpec.model_validate(saved["spec"])
        fusion, keep_mask = open_fusion(spec.fusion).select_objects(saved["ids"])
        with np.load(directory / "clustering.npz") as arrays:
            labels, certainty, rank = (
                arrays[name][keep_mask] for name in ("labels", "certainty", "rank")
            )
            reach = arrays["reach"]
        return cls(
            fusion, spec, labels, certainty, rank, reach, saved["summary"], saved["cluster_scores"]
        )


def _build_assignments(
    ids: Iterable[str], clusters: Indices, certainty: Floats
) -> list[ClusterAssignment]:
    rows = zip(ids, clusters.tolist(), certainty.round(6).tolist(), strict=True)
    return [{"id": id_, "cluster": cluster, "certainty": value} for id_, cluster, value in rows]
