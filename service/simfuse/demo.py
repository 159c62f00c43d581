"""A synthetic cohort shaped like the prostate cancer cohort of the first paper.

It has 1,598 patients with 26 attributes and 22 blood series, much of it missing. Each patient
belongs to one of four latent groups, which shift the values and the outcome's probability.
"""

from typing import Any

import numpy as np
import polars as pl

PATIENTS = 1598
GROUPS = {"indolent": 0.04, "treated": 0.15, "frail": 0.35, "advanced": 0.65}  # P(relapse)

# Mean, standard deviation, fraction of patients tested, and mean number of results.
BLOOD_TESTS = {
    "PSA": (12, 4, 0.97, 12),
    "Creatinine": (95, 18, 0.93, 11),
    "Urea": (6.4, 1.4, 0.92, 11),
    "Sodium": (139, 2.6, 0.92, 11),
    "Potassium": (4.4, 0.35, 0.92, 11),
    "Haemoglobin": (135, 13, 0.9, 10),
    "WBC": (7.4, 1.6, 0.9, 10),
    "Platelets": (245, 50, 0.9, 10),
    "MCV": (90, 4.5, 0.9, 10),
    "Neutrophils": (4.8, 1.1, 0.85, 9),
    "Lymphocytes": (1.8, 0.4, 0.85, 9),
    "Albumin": (39, 3.6, 0.82, 8),
    "ALP": (95, 22, 0.82, 8),
    "ALT": (27, 6, 0.8, 7),
    "Bilirubin": (12, 2.8, 0.8, 7),
    "Calcium": (2.35, 0.1, 0.7, 6),
    "Glucose": (6.1, 1.1, 0.6, 4),
    "Cholesterol": (4.9, 0.8, 0.55, 3),
    "CRP": (22, 5, 0.5, 4),
    "Triglycerides": (1.6, 0.35, 0.4, 3),
    "Testosterone": (13, 3, 0.2, 3),
    "VitaminD": (55, 12, 0.12, 2),
}
# Mean and standard deviation.
MEASUREMENTS = {
    "age": (71, 6),
    "weight": (83, 10),
    "height": (175, 6),
    "systolic": (138, 13),
    "diastolic": (80, 8),
    "pulse": (72, 8),
    "prostate_volume": (48, 10),
    "cores_positive": (6, 1.4),
    "days_to_biopsy": (34, 7),
    "days_to_treatment": (75, 16),
    "admissions": (4, 1),
    "symptom_score": (15, 3.5),
}
ORDINAL_LEVELS = {
    "stage": ["T1", "T2", "T3", "T4"],
    "gleason": ["6", "7", "8", "9", "10"],
    "performance": ["active", "restricted", "self-caring", "bedbound"],
    "deprivation": ["lowest", "low", "middle", "high", "highest"],
}
CATEGORIES = {
    "treatment": ["surveillance", "surgery", "radiotherapy", "hormones"],
    "referral": ["screening", "routine", "urgent", "emergency"],
    "histology": ["acinar", "ductal", "mixed"],
    "smoking": ["never", "former", "current"],
}
FLAGS = ("diabetes", "hypertension", "heart_disease", "family_history", "metastases")

SCHEMAS: dict[str, dict[str, Any]] = {
    "HIS": {
        "type": "structured",
        "fields": {
            name: {"kind": "ordinal", "levels": levels} for name, levels in ORDINAL_LEVELS.items()
        },
    }
}


def demo_tuples(patients: int = PATIENTS, seed: int = 0) -> pl.DataFrame:
    """Return the cohort as a long table of text, in the format of `POST tuples`.

    `SCHEMAS` declares its ordinal fields.
    """
    rng = np.random.default_rng(seed)
    ids = np.array([f"P{number:04d}" for number in range(1, patients + 1)])
    group = rng.integers(len(GROUPS), size=patients)
    relapse = rng.random(patients) < np.array(list(GROUPS.values()))[group]
    frames = [
        _build_rows(ids, "group", "label", "", np.array(list(GROUPS))[group]),
        _build_rows(ids, "outcome", "label", "", np.where(relapse, "relapse", "remission")),
    ]
    for name, values in _sample_attributes(rng, group).items():
        is_present = rng.random(patients) > 0.06
        frames.append(_build_rows(ids[is_present], "HIS", "structured", name, values[is_present]))
    for name, (mean, deviation, tested_fraction, mean_count) in BLOOD_TESTS.items():
        counts = rng.geometric(1 / mean_count, patients) * (rng.random(patients) < tested_fraction)
        patient_indices = np.repeat(np.arange(patients), counts)
        days = rng.integers(0, 1500, len(patient_indices))
        trend = _sample_trait(rng, group)[patient_indices] * days / 3000
        z_scores = (
            _sample_trait(rng, group)[patient_indices]
            + trend
            + rng.normal(0, 0.3, len(patient_indices))
        )
        values = (mean + deviation * z_scores).clip(min=mean / 50).round(2)
        frames.append(_build_rows(ids[patient_indices], name, "series", days, values))
    return pl.concat(frames).sort("object", maintain_order=True)


def _sample_trait(rng: np.random.Generator, group: Any) -> Any:
    """Return one number per patient near their group's mean, with a standard deviation near 1."""
    return rng.normal(0, 0.75, len(GROUPS))[group] + rng.normal(0, 0.6, len(group))


def _sample_attributes(rng: np.random.Generator, group: Any) -> dict[str, Any]:
    attributes = {
        name: (mean + deviation * _sample_trait(rng, group)).clip(min=0).round().astype(int)
        for name, (mean, deviation) in MEASUREMENTS.items()
    }
    for name, levels in (ORDINAL_LEVELS | CATEGORIES).items():
        thresholds = np.linspace(-1.5, 1.5, len(levels) + 1)[1:-1]
        attributes[name] = np.array(levels)[np.digitize(_sample_trait(rng, group), thresholds)]
    for name in FLAGS:
        attributes[name] = np.where(_sample_trait(rng, group) > 0.5, "yes", "no")
    attributes["diagnosed"] = np.datetime64("2004-01-01") + rng.integers(0, 2500, len(group))
    return attributes


def _build_rows(ids: Any, element: str, type_name: str, field: Any, values: Any) -> pl.DataFrame:
    columns = {
        "object": ids,
        "element": element,
        "type": type_name,
        "field": field,
        "value": values,
    }
    return pl.DataFrame(columns).cast(pl.String)
