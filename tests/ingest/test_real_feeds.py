"""Real exports from upload to neighbors, compared with independent readings of the files."""

import csv
import gzip
import json
from collections import defaultdict
from io import BytesIO

import numpy as np
import pytest
from PIL import Image
from scipy.stats import wasserstein_distance
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics.pairwise import cosine_distances

from tests.support.api_requests import (
    assert_success,
    compute_resource,
    create_empty_dataset,
    fetch_matrix,
    post_csv,
)
from tests.support.fhir import FHIR_JSON_HEADERS, FHIR_NDJSON_HEADERS, fetch_elements
from tests.support.images import build_zip


def post_fhir_files(api, dataset, paths):
    return [
        assert_success(
            api.post(
                f"{dataset}/fhir",
                content=path.read_bytes(),
                headers=FHIR_JSON_HEADERS if path.suffix == ".json" else FHIR_NDJSON_HEADERS,
            )
        )
        for path in paths
    ]


def fetch_element_matrix(api, fusion, name):
    response = api.get(f"{fusion}/elements/{name}/matrix", params={"format": "npy"})
    return np.load(BytesIO(response.content))


def test_synthea_bundles_match_source_values(api, dataset, shared):
    paths = sorted((shared / "data/fhir/synthea-bundles").iterdir())
    revision = post_fhir_files(api, dataset, paths)[-1]["revision"]
    assert post_fhir_files(api, dataset, paths[:1])[0]["revision"] == revision
    fusion = compute_resource(api, dataset, "fusions")
    for path in paths:
        resources = [entry["resource"] for entry in json.loads(path.read_text())["entry"]]
        patient = resources[0]
        stored = fetch_elements(api, dataset, patient["id"])
        parts = [part for resource in resources for part in resource.get("component", [])]
        systolic = [part for part in parts if part["code"]["coding"][0]["code"] == "8480-6"]
        assert sorted(value for _, value in stored["8480-6"]) == sorted(
            part["valueQuantity"]["value"] for part in systolic
        )
        for private in (patient["name"][0]["family"], patient["address"][0]["line"][0]):
            assert private not in json.dumps(stored)

        renamed = path.read_text().replace(patient["id"], "copy")
        (result,) = assert_success(
            api.post(f"{fusion}/query", content=renamed, headers=FHIR_JSON_HEADERS)
        )["results"]
        expected = assert_success(api.get(f"{fusion}/neighbors", params={"object": patient["id"]}))[
            "neighbors"
        ]
        assert len(expected) == 2
        assert (result["neighbors"][0]["id"], result["neighbors"][0]["fm"]) == (patient["id"], 0)
        assert result["neighbors"][1:] == expected


@pytest.mark.parametrize(
    ("directory", "patient_count"), [("ndjson-pathling", 9), ("bulk-smart-10", 13)]
)
def test_bulk_export_is_independent_of_file_order(api, shared, directory, patient_count):
    paths = sorted((shared / "data/fhir" / directory).iterdir())
    fusions = []
    for order in (paths, paths[::-1]):
        dataset = create_empty_dataset(api)
        post_fhir_files(api, dataset, order)
        fusions.append(compute_resource(api, dataset, "fusions", preset="paper"))
    np.testing.assert_array_equal(*(fetch_matrix(api, fusion) for fusion in fusions))

    ids, codes = assert_success(api.get(f"{fusions[0]}/objects"))["ids"], defaultdict(set)
    with (gzip.open if paths[0].suffix == ".gz" else open)(paths[0]) as lines:
        for condition in map(json.loads, lines):
            patient = condition["subject"]["reference"].removeprefix("Patient/")
            codes[patient].add(condition["code"]["coding"][0]["code"])
    sets = [codes[id_] for id_ in ids]
    jaccard = np.array(
        [[len(a ^ b) / len(a | b) if a and b else np.nan for b in sets] for a in sets]
    )
    actual = fetch_element_matrix(api, fusions[0], "conditions")
    np.testing.assert_allclose(actual, jaccard / np.nanmax(jaccard), atol=1e-6)
    neighbors = assert_success(
        api.get(f"{fusions[0]}/neighbors", params={"object": ids[0], "k": 99})
    )["neighbors"]
    assert len(neighbors) == patient_count - 1


def test_hl7_examples_match_source_values(api, dataset, shared):
    reports = post_fhir_files(
        api, dataset, sorted((shared / "data/fhir/hl7-r4-examples").iterdir())
    )
    assert sum(report["skipped"].get("status entered-in-error", 0) for report in reports) == 1
    example = fetch_elements(api, dataset, "example")
    assert example["patient"] == {"gender": "male", "birthDate": "1974-12-25"}
    assert example["29463-7"] == [["2016-03-28", 185]]
    assert [value for _, value in example["8480-6"]] == [107]
    neighbors = assert_success(
        api.get(compute_resource(api, dataset, "fusions") + "/neighbors?object=example")
    )["neighbors"]
    assert {"f001", "f201"} <= {neighbor["id"] for neighbor in neighbors}


def test_covid_cxr_fusion_matches_reference_distances(api, dataset, shared):
    """The recipe in docs/recipes.md."""
    directory = shared / "data/covid-cxr"
    table = directory / "metadata.csv"
    files = {
        str(path.relative_to(directory)): path.read_bytes()
        for path in [table, *directory.glob("images/*")]
    }
    unused = [
        "date",
        "location",
        "folder",
        "doi",
        "url",
        "license",
        "clinical_notes",
        "other_notes",
    ]
    unused.append("")  # the last column has a few stray cells and no name
    labels = ["patientid", "finding", "survival"]
    assert_success(
        post_csv(api, f"{dataset}/tables/case", table, id="filename", label=labels, ignore=unused)
    )
    notes = {"element": "=notes", "type": "=text", "value": "clinical_notes"}
    assert_success(post_csv(api, f"{dataset}/tuples", table, object="filename", **notes))
    mapping = {"object": "filename", "file": "filename"}
    assert_success(api.post(f"{dataset}/images/xray", content=build_zip(files), params=mapping))
    fusion = compute_resource(api, dataset, "fusions", preset="paper")

    ids = assert_success(api.get(f"{fusion}/objects"))["ids"]
    rows = {row["filename"]: row for row in csv.DictReader(table.read_text().splitlines(True))}
    note_indices = [index for index, id_ in enumerate(ids) if rows[id_]["clinical_notes"]]
    vectorizer = TfidfVectorizer(token_pattern=r"\w+")
    cosine = cosine_distances(
        vectorizer.fit_transform(rows[ids[index]]["clinical_notes"] for index in note_indices)
    )
    actual = fetch_element_matrix(api, fusion, "notes")[np.ix_(note_indices, note_indices)]
    np.testing.assert_allclose(actual, cosine / cosine.max(), atol=1e-5)

    counts = [Image.open(directory / "images" / id_).convert("L").histogram() for id_ in ids]
    wasserstein = np.array(
        [wasserstein_distance(range(256), range(256), counts[0], histogram) for histogram in counts]
    )
    actual = fetch_element_matrix(api, fusion, "xray")[0]
    np.testing.assert_allclose(actual / actual.max(), wasserstein / wasserstein.max(), atol=1e-5)

    # Another image of the same patient is the nearest for most, where chance would give 2%.
    patients = np.array([rows[id_]["patientid"] for id_ in ids])
    repeat_patient_ids = [
        id_ for id_, patient in zip(ids, patients, strict=True) if (patients == patient).sum() > 1
    ]
    hits = []
    for id_ in repeat_patient_ids:
        params = {"object": id_, "k": 1, "explain": True}
        (nearest,) = assert_success(api.get(f"{fusion}/neighbors", params=params))["neighbors"]
        assert nearest["elements"].keys() == {"case", "notes", "xray"}
        hits.append(rows[nearest["id"]]["patientid"] == rows[id_]["patientid"])
    assert np.mean(hits) > 0.5
