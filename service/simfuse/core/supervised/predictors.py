"""The predictors for a classifier on a table and for a classifier on a fusion."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import override

import numpy as np

from simfuse.core.data.cohort import Cohort
from simfuse.core.data.schema import Schema
from simfuse.core.fusion.cohort_support import InputValues, Support
from simfuse.core.fusion.fusion import Fusion
from simfuse.core.fusion.queries import describe_observation_spans, truncate_fusion
from simfuse.core.fusion.snapshot import Snapshot
from simfuse.core.preprocessing.time_window import TimeBound, Window
from simfuse.core.supervised.features import SummaryFeatures, list_measured_fields
from simfuse.core.supervised.fitted_model import FittedModel
from simfuse.core.supervised.fold_neighbors import search_voters
from simfuse.core.supervised.inference import NewObjectPredictions, PredictionNotes, Predictor
from simfuse.core.supervised.learners.knn import KnnPassthrough, LabeledNeighbors
from simfuse.core.supervised.predictions import PredictionBatch
from simfuse.core.supervised.support import assess_predictions, assess_records, read_stored_inputs
from simfuse.core.utils.array_types import Floats, Indices
from simfuse.errors import Invalid, NotFound

NO_INPUT_WARNING = "It has none of the classifier's inputs, so this is the answer for anyone."
VOTE_ONLY_WARNING = (
    "The model needs the whole span of time, so this is the vote of the neighbours up to `to`. "
    "For more, train on a fusion whose window ends there."
)


@dataclass(frozen=True)
class TablePredictor(Predictor):
    """The predictor of a classifier that was trained on one structured element."""

    @property
    @override
    def stored_ids(self) -> Sequence[str]:
        return self.classifier.table.ids

    @property
    @override
    def schemas(self) -> Mapping[str, Schema]:
        return self.classifier.schemas

    @property
    @override
    def element_names(self) -> list[str]:
        return [self.classifier.table.element]

    @property
    @override
    def comparison_count(self) -> int:
        classifier = self.classifier
        return len(classifier.ids) if classifier.model.learner.reads_training_records else 0

    @override
    def _list_used_fields(self) -> dict[str, list[str]]:
        return {self.classifier.table.element: self.classifier.table.names}

    @override
    def _classify_stored(self, ids: Sequence[str]) -> PredictionBatch:
        table = self.classifier.table
        if unknown := [id_ for id_ in ids if id_ not in table.row_by_id]:
            raise NotFound(f"There is no object {unknown[0]!r} in this cohort.")
        return self._classify_records(table.get_records(ids))

    @override
    def _assess_stored(self, ids: Sequence[str], batch: PredictionBatch) -> list[Support]:
        return assess_records(self.classifier, ids, self.classifier.table.get_records(ids))

    @override
    def _classify_new(self, queries: Cohort, to: TimeBound | None) -> NewObjectPredictions:
        if to is not None:
            raise Invalid("`to` is for a classifier on a fusion: a table has no times.")
        records = self.classifier.table.encode(queries)
        notes: list[PredictionNotes] = [
            {"warning": NO_INPUT_WARNING if is_empty else None}
            for is_empty in np.isnan(records).all(axis=1)
        ]
        supports = assess_records(self.classifier, queries.ids, records)
        return NewObjectPredictions(queries.ids, self._classify_records(records), supports, notes)

    def _classify_records(self, records: Floats) -> PredictionBatch:
        model, training_records = self._model, self.classifier.training_records
        subspace_indices = model.learner.assign_subspaces(records, training_records)
        return model.classify_records(records, subspace_indices)


@dataclass(frozen=True)
class FusionPredictor(Predictor):
    """The predictor of a classifier on `fusion`, from which its ignored inputs are excluded."""

    fusion: Fusion
    features: SummaryFeatures

    @property
    @override
    def stored_ids(self) -> Sequence[str]:
        return self.fusion.ids

    @property
    @override
    def schemas(self) -> Mapping[str, Schema]:
        return self.fusion.snapshot.schemas

    @property
    @override
    def element_names(self) -> list[str]:
        return list(self.fusion.scales)

    @property
    @override
    def comparison_count(self) -> int:
        return int(self.classifier.voter_mask.sum())

    @override
    def _list_used_fields(self) -> dict[str, list[str]]:
        used_fields = list_measured_fields(self.fusion)
        # The features of a classifier that release 0.1.0 stored may include fields of weight 0.
        other_inputs = {self._window.index or "", *self.classifier.features.names}
        for element, fields in used_fields.items():
            prefix = f"{element}."
            fields += [
                name.removeprefix(prefix) for name in other_inputs if name.startswith(prefix)
            ]
        return used_fields

    @override
    def _classify_stored(self, ids: Sequence[str]) -> PredictionBatch:
        return self._classify_rows(self._model, self.fusion, self.fusion.cohort.get_indices(ids))

    @override
    def _assess_stored(self, ids: Sequence[str], batch: PredictionBatch) -> list[Support]:
        inputs = read_stored_inputs(self.fusion, self.fusion.cohort.get_indices(ids))
        return assess_predictions(self.classifier, self.fusion, inputs, batch)

    @override
    def _classify_new(self, queries: Cohort, to: TimeBound | None) -> NewObjectPredictions:
        model, fusion = self._model, truncate_fusion(self.fusion, to)
        end = np.inf if to is None else self._window.resolve_bound(to, np.inf)
        is_truncated = end < self.fusion.snapshot.median_time_span[1]
        # Summaries of truncated data differ from those that the learner was trained on.
        is_vote_only = is_truncated and model.learner.reads_features
        if is_vote_only:
            learner = KnnPassthrough(class_count=len(self.classifier.classes))
            model = model.model_copy(update={"learner": learner})
        snapshot = fusion.prepare_queries(queries)
        batch = self._classify_rows(model, fusion, np.arange(len(snapshot.cohort)), snapshot)
        # The support model is cached by `truncated_at`, so None must mean the whole fusion.
        supports = assess_predictions(
            self.classifier,
            fusion if is_truncated else self.fusion,
            InputValues.from_snapshot(snapshot),
            batch,
            truncated_at=end if is_truncated else None,
        )
        assert batch.neighbors is not None
        notes: list[PredictionNotes] = []
        has_voters = batch.neighbors[:, 0] >= 0
        for span, has_voter in zip(
            describe_observation_spans(fusion, snapshot), has_voters, strict=True
        ):
            warnings = [
                span["warning"] if has_voter else NO_INPUT_WARNING,
                VOTE_ONLY_WARNING if is_vote_only else None,
            ]
            warning = " ".join(filter(None, warnings)) or None
            notes.append({"observed_to": span["observed_to"], "warning": warning})
        return NewObjectPredictions(snapshot.cohort.ids, batch, supports, notes)

    @property
    def _window(self) -> Window:
        return self.fusion.spec.time or Window()

    def _classify_rows(
        self, model: FittedModel, fusion: Fusion, rows: Indices, queries: Snapshot | None = None
    ) -> PredictionBatch:
        """Classify the ascending `rows` of `queries`, or of `fusion` if that is None."""
        assert model.vote is not None
        assert model.weights is not None
        if not model.learner.reads_features:
            summaries = np.empty((len(rows), 0))
        elif queries is None:
            row_mask = np.isin(np.arange(len(fusion.ids)), rows)
            summaries = self.features.encode(fusion, fusion.cohort.filter_objects(row_mask))
        else:
            summaries = self.features.encode(fusion, queries.cohort)
        voter_rows = self.classifier.find_voter_rows(fusion.ids)
        lists = search_voters(fusion, model.weights, voter_rows, rows, model.vote.k, queries)
        neighbors = LabeledNeighbors.from_lists(lists, self.classifier.labels)
        return model.classify_with_neighbors(summaries, neighbors)
