"""FHIR resources that depend on one another and arrive in separate uploads."""

from itertools import permutations

import pytest

from tests.support.api_requests import assert_success, compute_resource, create_empty_dataset
from tests.support.fhir import (
    DEFAULT_DATE,
    FHIR_NDJSON_HEADERS,
    RXNORM,
    build_concept,
    build_encounter,
    build_hemoglobin,
    build_resource,
    fetch_elements,
    post_resources,
    to_ndjson,
)


def build_medication(code, updated=DEFAULT_DATE):
    meta = {"lastUpdated": updated}
    return {
        "resourceType": "Medication",
        "id": "m",
        "code": build_concept(code, RXNORM),
        "meta": meta,
    }


def build_order(reference="Medication/m", **parts):
    parts["medicationReference"] = {"reference": reference}
    return build_resource("MedicationRequest", authoredOn=DEFAULT_DATE, **parts)


@pytest.mark.parametrize("reference", ["Medication/m", "urn:uuid:m"])
def test_medication_link_is_independent_of_upload_order(api, reference):
    for resources in permutations(
        [build_order(reference), build_medication("1"), build_medication("2", "2024-03-01")]
    ):
        dataset = create_empty_dataset(api)
        for resource in resources:
            last = assert_success(post_resources(api, dataset, resource))
        assert fetch_elements(api, dataset, "p") == {"medications": [[DEFAULT_DATE, "rxnorm:2"]]}
    assert assert_success(post_resources(api, dataset, *resources))["revision"] == last["revision"]
    assert_success(
        post_resources(
            api, dataset, build_medication("2", "2024-04-01") | {"status": "entered-in-error"}
        )
    )
    assert fetch_elements(api, dataset, "p") == {}


def test_late_medication_restores_no_retracted_or_erased_order(api, dataset):
    orders = [build_order(id_=name, patient=name) for name in "abcd"]
    assert assert_success(post_resources(api, dataset, *orders))["skipped"] == {
        "waiting for its Medication": 4
    }
    assert_success(post_resources(api, dataset, orders[0] | {"status": "entered-in-error"}))
    assert_success(api.delete(f"{dataset}/refs/MedicationRequest/b"))
    assert api.delete(f"{dataset}/objects/c").is_success
    assert assert_success(post_resources(api, dataset, build_medication("1")))["stored"] == 1
    assert fetch_elements(api, dataset, "d") == {"medications": [[DEFAULT_DATE, "rxnorm:1"]]}


@pytest.mark.parametrize("in_one_upload", [True, False])
def test_deleting_medication_ref_clears_its_orders(api, dataset, in_one_upload):
    for resources in (
        [[build_order(), build_medication("1")]]
        if in_one_upload
        else [[build_order()], [build_medication("1")]]
    ):
        before = assert_success(post_resources(api, dataset, *resources))["revision"]
    for replaced in (1, 0):
        report = assert_success(api.delete(f"{dataset}/refs/Medication/m"))
        assert (report["replaced"], report["revision"]) == (replaced, before + 1)
        assert fetch_elements(api, dataset, "p") == {}
    assert_success(post_resources(api, dataset, build_medication("1")))
    assert fetch_elements(api, dataset, "p") == {"medications": [[DEFAULT_DATE, "rxnorm:1"]]}


@pytest.mark.parametrize("reference", ["Medication/m", "urn:uuid:m"])
def test_query_counts_orders_without_medication(api, dataset, reference):
    assert_success(post_resources(api, dataset, build_order(), build_medication("1")))
    url = compute_resource(api, dataset, "fusions") + "/query"
    new = build_order(reference, patient="n")
    without_medication = assert_success(
        api.post(url, content=to_ndjson(new), headers=FHIR_NDJSON_HEADERS)
    )
    assert without_medication["skipped_rows"] == {"Medication cannot be found": 1}
    with_medication = assert_success(
        api.post(url, content=to_ndjson(new, build_medication("1")), headers=FHIR_NDJSON_HEADERS)
    )
    assert (
        with_medication["skipped_rows"],
        with_medication["results"][0]["neighbors"][0]["fm"],
    ) == ({}, 0)


def build_stays(patient, month, first, later):
    def build_result(value, day):
        date = f"2024-{month}-{day}"
        return build_hemoglobin(value, patient + day, patient=patient, effectiveDateTime=date)

    return [
        build_encounter(f"{patient}1", patient, "AMB", "2020-01-01"),
        build_encounter(f"{patient}2", patient, "IMP", "2020-02-01", "entered-in-error"),
        build_encounter(f"{patient}3", patient, "IMP", f"2024-{month}-20"),
        build_encounter(f"{patient}4", patient, "IMP", f"2024-{month}-01"),
        build_result(first, "02"),
        build_result(later, "21"),
    ]


@pytest.mark.parametrize("index", ["encounters.IMP", "718-7"])
def test_first_event_time_is_index_date(api, dataset, index):
    admitted = [
        *build_stays("a", "01", 9, 15),
        *build_stays("b", "05", 9, 7),
        *build_stays("c", "07", 14, 15),
    ]
    assert_success(
        post_resources(api, dataset, *admitted, build_encounter("d", "d", "AMB", DEFAULT_DATE))
    )
    window = {"index": index, "from": "PT0H", "to": "PT48H"}
    base = compute_resource(api, dataset, "fusions", time=window, only=["718-7"])
    assert_success(post_resources(api, dataset, *build_stays("e", "03", 9, 11)))
    fusion = compute_resource(api, dataset, "fusions", base=base.rpartition("/")[2])
    assert assert_success(api.get(f"{fusion}/objects"))["ids"] == ["a", "b", "c", "e"]
    for other in "be":
        assert (
            assert_success(api.get(f"{fusion}/distance", params={"a": "a", "b": other}))["fm"] == 0
        )
    new = to_ndjson(*build_stays("n", "09", 14, 7))
    response = assert_success(api.post(f"{fusion}/query", content=new, headers=FHIR_NDJSON_HEADERS))
    nearest = response["results"][0]["neighbors"][0]
    assert (nearest["id"], nearest["fm"]) == ("c", 0)


@pytest.mark.parametrize(
    ("partial_date", "latest"), [("2024", "2024-12-31"), ("2024-02", "2024-02-29")]
)
def test_partial_date_is_completed_to_last_day(api, dataset, partial_date, latest):
    assert_success(
        post_resources(
            api, dataset, build_hemoglobin(9, "hb", patient="p", effectiveDateTime=partial_date)
        )
    )
    assert fetch_elements(api, dataset, "p") == {"718-7": [[latest, 9]]}
