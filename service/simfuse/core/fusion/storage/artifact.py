"""A finished fusion: its files, and the `result` that describes it."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self, cast, override

import numpy as np

from simfuse.core.data.outliers import MAX_LISTED_SUSPECTS
from simfuse.core.fusion.band_layout import BandLayout, get_band_path
from simfuse.core.fusion.cohort_changes import CohortChanges
from simfuse.core.fusion.fusion import Fusion
from simfuse.core.fusion.object_means import ObjectMeans
from simfuse.core.fusion.result import FittedChoices, FusionDrift, FusionElementResult, FusionResult
from simfuse.core.fusion.scales import Scale
from simfuse.core.fusion.snapshot import Snapshot
from simfuse.core.fusion.storage.band_reader import BandReader
from simfuse.core.fusion.storage.band_writer import ReuseSource, compute_band
from simfuse.core.fusion.storage.cost_model import FusionCost
from simfuse.core.fusion.thresholds import Thresholds
from simfuse.core.fusion.weight_learning import rank_weights
from simfuse.core.utils.serialization import load_json, save_json

SNAPSHOT_DIRECTORY, CALIBRATION_DIRECTORY, BANDS_DIRECTORY = "snapshot", "calibration", "bands"


@dataclass(frozen=True)
class PublishedFusion(Fusion):
    """A fusion with what a refresh needs to detect drift.

    `baseline_means` is the result of `sample_mean_distances` when the scales were fitted, and
    `changes` counts from then. `drift` is None without a base.
    """

    baseline_means: dict[str, float] = field(default_factory=dict)
    drift: FusionDrift | None = None
    changes: CohortChanges = field(default_factory=CohortChanges)

    @override
    def drop_objects(self, ids: Collection[str]) -> Self:
        remaining = super().drop_objects(ids)
        if removed_ids := self.cohort.index_by_id.keys() & ids:
            return replace(remaining, changes=self.changes.record_removals(removed_ids))
        return remaining

    def build_result(self) -> FusionResult:
        """Build the resource's `result`."""
        result = FusionResult(
            objects=len(self.ids),
            store=self.store,
            weights=self.weights,
            ranking=rank_weights(self.weights) if self.spec.learn_weights else None,
            max_ufm=self.thresholds.max_ufm,
            max_dfm=self.thresholds.max_dfm,
            elements={name: self._describe_element(name) for name in self.scales},
            left_out=self.snapshot.left_out.copy(),
            uncut=self.snapshot.count_uncut(),
        )
        if self.drift is not None:
            result["drift"] = self.drift
        return result

    def save(self, directory: Path) -> None:
        """Write the snapshot, the calibration and the bands, without erased objects."""
        for name in (SNAPSHOT_DIRECTORY, CALIBRATION_DIRECTORY, BANDS_DIRECTORY):
            (directory / name).mkdir(parents=True, exist_ok=True)
        layout = FusionCost.from_snapshot(self.snapshot).plan_layout(
            self.store, computed_fraction=0
        )
        self.snapshot.save(directory / SNAPSHOT_DIRECTORY)
        self.save_calibration(directory / CALIBRATION_DIRECTORY, layout)
        source, without_bands = ReuseSource(self, self.all_indices), replace(self, bands=None)
        for band_index in range(len(layout.edges) - 1):
            band = compute_band(without_bands, layout, band_index, source)
            np.save(get_band_path(directory / BANDS_DIRECTORY, band_index), band)

    def save_calibration(self, directory: Path, layout: BandLayout) -> None:
        """Write the fitted state other than the snapshot, with the `layout` of the bands."""
        content = {
            "scales": {name: scale.model_dump() for name, scale in self.scales.items()},
            "weights": self.weights,
            "thresholds": self.thresholds.model_dump(),
            "layout": layout.model_dump(),
            "probed": self.baseline_means,
            "notes": {} if self.drift is None else {"drift": self.drift},
            "turnover": self.changes.model_dump(mode="json"),
        }
        save_json(directory / "calibration.json", content)
        if self.object_means:
            self.object_means.save(directory)

    @classmethod
    def load(cls, snapshot: Snapshot, calibration_directory: Path, bands_directory: Path) -> Self:
        """Read the calibration. The bands are mapped when they are first read."""
        saved = load_json(calibration_directory / "calibration.json")
        has_means = snapshot.spec.missing_fill == "object_mean"
        layout = BandLayout(**saved["layout"])
        return cls(
            snapshot,
            {name: Scale(**scale) for name, scale in saved["scales"].items()},
            saved["weights"],
            ObjectMeans.load(calibration_directory, snapshot) if has_means else None,
            Thresholds(**saved["thresholds"]),
            BandReader(bands_directory, layout, np.arange(len(snapshot.cohort))),
            saved["probed"],
            saved["notes"].get("drift"),
            CohortChanges(**saved["turnover"]),
        )

    def _describe_element(self, name: str) -> FusionElementResult:
        element, measure = self.cohort.elements[name], self.snapshot.measures[name]
        suspects = measure.find_suspects(element)
        return {
            "type": element.schema.type,
            "coverage": float(element.present.sum() / max(element.size, 1)),
            "scale": self.scales[name].scale,
            "mean": self.scales[name].mean,
            **cast(FittedChoices, measure.describe_choices()),
            "suspect_count": len(suspects),
            "suspects": [
                {"object": self.ids[owner], "field": field or None, "value": value}
                for owner, field, value in suspects.head(MAX_LISTED_SUSPECTS).iter_rows()
            ],
        }
