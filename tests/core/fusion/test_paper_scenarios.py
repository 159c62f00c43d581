"""The four scenarios of the first paper's section 5.2, on synthetic patients."""

import numpy as np
import pytest

from simfuse.core import fuse

SERIES = [f"test {index}" for index in range(22)]
FIELDS = [f"attribute {index}" for index in range(26)]


def create_patient(levels, record):
    """Return a patient with three values per series, close to its entry in `levels`."""
    series = {
        name: [[day, level + 0.002 * day] for day in range(3)]
        for name, level in zip(SERIES, levels, strict=True)
    }
    return {"HIS": dict(zip(FIELDS, record.tolist(), strict=True)), **series}


def select_elements(patient, names):
    return {name: patient[name] for name in ["HIS", *names]}


@pytest.fixture(scope="module")
def distances():
    random = np.random.default_rng(0)
    similar = [
        create_patient(random.normal(0, 0.01, 22), random.normal(0, 0.01, 26)) for _ in range(2)
    ]
    dissimilar = [
        create_patient(sign * random.uniform(0.9, 1, 22), sign * np.full(26, 1.5))
        for sign in (-1, 1)
    ]
    # S4's patients agree on one test, which makes the elements disagree about them.
    partial = [
        select_elements(patient, SERIES[:9]) | {SERIES[0]: similar[0][SERIES[0]]}
        for patient in dissimilar
    ]
    scenarios = {
        "S1": similar,
        "S2": dissimilar,
        "S3": [select_elements(similar[0], SERIES[:14]), select_elements(similar[1], SERIES[4:])],
        "S4": partial,
    }
    objects = {
        f"{name} {index}": patient
        for name, group in scenarios.items()
        for index, patient in enumerate(group)
    }
    similarity = fuse(objects, preset="paper")
    return {name: similarity.distance(f"{name} 0", f"{name} 1") for name in scenarios}


def test_fm_separates_similar_from_dissimilar_patients(distances):
    assert max(distances["S1"]["fm"], distances["S3"]["fm"]) < 0.2
    assert min(distances["S2"]["fm"], distances["S4"]["fm"]) > 0.7


@pytest.mark.parametrize("scenario", ["S1", "S2"])
def test_complete_patients_are_certain(distances, scenario):
    assert distances[scenario]["ufm"] == 0
    assert distances[scenario]["dfm"] <= 0.1
    assert not distances[scenario]["uncertain"]


def test_incomplete_patients_are_uncertain(distances):
    assert min(distances["S3"]["ufm"], distances["S4"]["ufm"]) > 0.4
    assert distances["S4"]["dfm"] > 0.2
    assert distances["S3"]["uncertain"]
    assert distances["S4"]["uncertain"]
