"""Code hierarchies and negation, through the API."""

import numpy as np
import pytest

from tests.support.api_requests import (
    assert_success,
    compute_resource,
    fetch_matrix,
    fetch_result,
    post_csv,
)


def fuse_values(api, dataset, type_name, values_by_id, **spec):
    """Upload each object's values to the element `e`, and fuse."""
    rows = [f'{id_},"{value}"' for id_, values in values_by_id.items() for value in values]
    table = "\n".join(["object,value", *rows])
    assert_success(post_csv(api, f"{dataset}/tuples", table, element="=e", type=f"={type_name}"))
    return compute_resource(api, dataset, "fusions", **spec)


def get_distances(api, fusion):
    """Return `fm` from the object with the smallest id to each of the others."""
    return fetch_matrix(api, fusion)[0, 1:]


def fuse_codes(api, dataset, codes, /, **spec):
    values = {f"o{index}": [code] for index, code in enumerate(codes)}
    return fuse_values(api, dataset, "set", values, **spec)


@pytest.mark.parametrize(
    ("system", "codes"),
    [
        ("icd10", ["E11.9", "E119", "E11.65", "E10.9", "S72.0"]),
        ("icd10", ["E119", "icd10cm:E11.9", "10:E1165", "ICD10CM/E10.9", "S720"]),
        ("icd9", ["250.00", "25000", "250.02", "9:2536", "icd9cm:820.8"]),
        ("icd9", ["25000", "DIAGNOSIS//ICD//9//25000", "25002", "2536", "V103"]),
        ("icd10", ["E11.9", "e11.9", "10:e1165", "e10.9", "s72.0"]),
        ("icd10", ["e119", "E119", "e1165", "e109", "s720"]),
        ("icd9", ["v103", "V10.3", "v104", "v113", "4019"]),
        ("atc", ["A10BA02", "a10ba02", "a10ba01", "a10ab01", "c09aa05"]),
        ("atc", ["A10BA02", "atc:A10BA02", "A10BA01", "A10AB01", "C09AA05"]),
    ],
)
def test_distance_grows_with_height_of_common_ancestor(api, dataset, system, codes):
    fusion = fuse_codes(api, dataset, codes)
    same, sibling, cousin, unrelated = get_distances(api, fusion)
    assert 0 == same < sibling < cousin < unrelated
    assert fetch_result(api, fusion)["elements"]["e"]["hierarchies"] == [system]


@pytest.mark.parametrize(
    "codes",
    [
        ["44054006", "44054007", "snomed:44054006", "snomed:44054008"],
        ["99213", "99214", "J1100", "J1101", "V2020"],
        ["J1100", "J1101", "E0114"],
        ["8480-6", "8480-7", "rxnorm:860975", "cpt:99213"],
        ["B12", "B17", "folate", "iron", "D3"],
        ["10:30", "10:31", "9:15"],
    ],
    ids=["snomed", "cpt", "hcpcs", "loinc", "vitamins", "times"],
)
def test_other_codes_stay_exact(api, dataset, codes):
    fusion = fuse_codes(api, dataset, codes)
    assert len(set(get_distances(api, fusion))) == 1
    assert fetch_result(api, fusion)["elements"]["e"]["hierarchies"] == []


def test_cpt_codes_stay_exact_beside_icd9_codes(api, dataset):
    fusion = fuse_codes(api, dataset, ["99213", "99214", "250.00", "V58.61", "401.9"])
    assert len(set(get_distances(api, fusion))) == 1


@pytest.mark.parametrize(
    "spec", [{"codes": "exact"}, {"preset": "paper"}, {"elements": {"e": {"codes": "exact"}}}]
)
def test_exact_comparison_can_be_requested(api, dataset, spec):
    fusion = fuse_codes(api, dataset, ["E11.9", "E119", "E11.65", "S72.0"], **spec)
    assert len(set(get_distances(api, fusion))) == 1


def test_system_of_ambiguous_codes_can_be_declared(api, dataset):
    options = {"e": {"codes": "icd9"}}
    fusion = fuse_codes(api, dataset, ["4019", "4011", "8208"], codes="exact", elements=options)
    sibling, unrelated = get_distances(api, fusion)
    assert sibling < unrelated


def test_rare_ancestor_has_more_weight_than_common_one(api, dataset):
    values = {"a": ["E11.9", "Q87.4"], "common": ["E11.8"], "rare": ["Q87.1"]}
    values |= {f"z{index}": ["E11.2"] for index in range(20)}
    common, rare = get_distances(api, fuse_values(api, dataset, "set", values))[:2]
    assert rare < common


def test_query_with_an_unseen_code_finds_its_sibling(api, dataset):
    fusion = fuse_codes(api, dataset, ["S72.0", "I10", "E11.65"])
    body = {"objects": [{"id": "new", "elements": {"e": ["E119"]}}]}
    response = assert_success(api.post(f"{fusion}/query", json=body))
    assert response["results"][0]["neighbors"][0]["id"] == "o2"


def test_erasure_keeps_other_distances(api, dataset):
    fusion = fuse_codes(api, dataset, ["E11.9", "E11.65", "E10.9", "S72.0", "E11.21"])
    expected = fetch_matrix(api, fusion)[:4, :4]
    assert_success(api.delete(f"{dataset}/objects/o4"))
    np.testing.assert_array_equal(
        fetch_matrix(api, compute_refresh(api, dataset, fusion)), expected
    )


def compute_refresh(api, dataset, fusion):
    return compute_resource(api, dataset, "fusions", base=fusion.rpartition("/")[2], store="none")


NOTES = {
    "a": ["No evidence of metastatic disease."],
    "affirmed": ["Evidence of metastatic disease."],
    "negated": ["Metastatic disease was ruled out."],
}


def test_negated_finding_is_nearest_to_another_negation(api, dataset):
    affirmed, negated = get_distances(api, fuse_values(api, dataset, "text", NOTES))
    assert negated < affirmed


@pytest.mark.parametrize("spec", [{"negation": False}, {"elements": {"e": {"negation": False}}}])
def test_negation_can_be_disabled(api, dataset, spec):
    affirmed, negated = get_distances(api, fuse_values(api, dataset, "text", NOTES, **spec))
    assert affirmed < negated
