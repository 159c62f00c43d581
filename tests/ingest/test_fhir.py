"""FHIR over HTTP, on small synthetic resources."""

import json
from base64 import b64encode
from copy import deepcopy
from itertools import permutations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.api_requests import (
    assert_problem,
    assert_success,
    compute_resource,
    create_empty_dataset,
)
from tests.support.fhir import (
    DEFAULT_DATE,
    FHIR_NDJSON_HEADERS,
    RXNORM,
    SNOMED,
    build_concept,
    build_encounter,
    build_hemoglobin,
    build_quantity,
    build_resource,
    fetch_elements,
    post_resources,
    to_ndjson,
)

PATIENT = {"resourceType": "Patient", "id": "p", "gender": "female", "birthDate": "1960-05"}


def build_attachment(text, kind="text/plain", encoding="utf-8"):
    return {"contentType": kind, "data": b64encode(text.encode(encoding)).decode()}


def build_bundle(*entries, kind="collection"):
    return {"resourceType": "Bundle", "type": kind, "entry": list(entries)}


def test_resources_map_to_elements(api, dataset):
    person = {"name": [{"family": "Zebediah"}], "address": [{"city": "Zebediah"}]}
    pressure = [
        {"code": build_concept("8480-6"), "valueQuantity": build_quantity(120, "mm[Hg]")},
        {"code": build_concept("8462-4"), "dataAbsentReason": {"text": "cuff failed"}},
        {"code": build_concept("56799-0"), "valueString": "1 Zebediah Road"},
    ]
    effective_time = {"effectiveDateTime": f"{DEFAULT_DATE}T10:30:00+02:00"}
    smoker = {
        "code": build_concept("72166-2"),
        "valueCodeableConcept": build_concept("8517006", SNOMED),
    }
    cause = {
        "code": build_concept("69453-9"),
        "valueCodeableConcept": build_concept("22298006", SNOMED),
    }
    two_codings = {
        "coding": [{"system": "urn:local", "code": "1"}, {"system": SNOMED, "code": "38341003"}]
    }
    html = build_attachment(
        "<style>p{}</style><![x[ ]]><!-- a > b --><p>Fi&egrave;vre</p>élevée",
        "text/html; charset=latin-1",
        "latin-1",
    )
    report = assert_success(
        post_resources(
            api,
            dataset,
            PATIENT | person | {"deceasedDateTime": "2024-03-01"},
            build_hemoglobin(12, "a"),
            build_hemoglobin(12, "b", effectiveDateTime="2024-02-02"),
            build_hemoglobin(0, "c", valueQuantity=build_quantity(50, "g/L", comparator="<")),
            build_resource(
                "Observation",
                "d",
                code=build_concept("85354-9"),
                component=pressure,
                **effective_time,
            ),
            build_resource("Observation", "e", **smoker, **effective_time),
            build_resource("Observation", "f", **cause, **effective_time),
            build_resource(
                "Condition", code=two_codings, onsetDateTime="2020", recordedDate=DEFAULT_DATE
            ),
            build_resource(
                "MedicationRequest",
                authoredOn=DEFAULT_DATE,
                medicationReference={"reference": "Medication/m"},
            ),
            {"resourceType": "Medication", "id": "m", "code": build_concept("860975", RXNORM)},
            build_resource("Procedure", code={"text": "Hip  Repair"}),
            build_resource("DocumentReference", date=DEFAULT_DATE, content=[{"attachment": html}]),
            build_resource("DiagnosticReport", issued="2024-02-03", conclusion="No effusion."),
            build_encounter("r", "p", "IMP", DEFAULT_DATE),
            build_resource("CarePlan"),
        )
    )
    assert fetch_elements(api, dataset, "p") == {
        "patient": {"gender": "female", "birthDate": "1960-05-01"},
        "death": "true",
        "cause_of_death": "snomed:22298006",
        "718-7": [[DEFAULT_DATE, "<5"], [DEFAULT_DATE, 12], ["2024-02-02", 12]],
        "8480-6": [[f"{DEFAULT_DATE}T08:30:00Z", 120]],
        "observations": {"72166-2": "snomed:8517006"},
        "conditions": [[DEFAULT_DATE, "snomed:38341003"]],
        "medications": [[DEFAULT_DATE, "rxnorm:860975"]],
        "encounters": [[DEFAULT_DATE, "IMP"]],
        "procedures": ["text:hip repair"],
        "notes": [[DEFAULT_DATE, "Fièvre élevée"], ["2024-02-03", "No effusion."]],
    }
    reasons = ["no value", "value is free text", "type CarePlan"]
    assert report["skipped"] == dict.fromkeys(reasons, 1)


@pytest.mark.parametrize(
    ("reference", "is_resolved"),
    [
        ("Patient/p", True),
        ("https://example.org/fhir/Patient/p/_history/3", True),
        ("urn:uuid:0001", True),
        ("urn:uuid:0002", False),
        ("Group/p", False),
        ("#p", False),
        ("Patient?identifier=https://example.org/Patient/p", False),
    ],
)
def test_subject_reference_is_resolved(api, dataset, reference, is_resolved):
    report = assert_success(
        post_resources(
            api,
            dataset,
            build_bundle(
                {"resource": build_hemoglobin(12, subject={"reference": reference})},
                {"fullUrl": "urn:uuid:0001", "resource": PATIENT},
                {"fullUrl": "urn:uuid:0002", "resource": {"resourceType": "Group", "id": "p"}},
            ),
        )
    )
    assert ("718-7" in fetch_elements(api, dataset, "p")) == is_resolved
    assert ("subject is not a Patient with an id" in report["skipped"]) != is_resolved
    assert assert_success(api.get(dataset))["objects"] == 1


def test_repeated_upload_creates_no_revision(api, dataset):
    resources = [PATIENT, build_hemoglobin(12, updated="2024-02-01T00:00:00Z")]
    revision = assert_success(post_resources(api, dataset, *resources))["revision"]
    assert assert_success(post_resources(api, dataset, *resources))["revision"] == revision


def test_correction_replaces_observation(api, dataset):
    assert_success(
        post_resources(api, dataset, build_hemoglobin(12, updated="2024-02-01T00:00:00Z"))
    )
    assert_success(
        post_resources(
            api, dataset, build_hemoglobin(13, status="corrected", effectiveDateTime="2024-02-05")
        )
    )
    assert fetch_elements(api, dataset, "p")["718-7"] == [["2024-02-05", 13]]


def test_changed_subject_removes_observation_from_old_subject(api, dataset):
    assert_success(post_resources(api, dataset, PATIENT, build_hemoglobin(13)))
    assert_success(post_resources(api, dataset, build_hemoglobin(13, patient="q")))
    assert "718-7" not in fetch_elements(api, dataset, "p")


def test_new_patient_version_replaces_all_fields(api, dataset):
    assert_success(post_resources(api, dataset, PATIENT))
    assert_success(
        post_resources(api, dataset, {"resourceType": "Patient", "id": "p", "gender": "male"})
    )
    assert fetch_elements(api, dataset, "p")["patient"] == {"gender": "male"}


@pytest.mark.parametrize(
    ("last_status", "expected"), [("corrected", [[DEFAULT_DATE, 14]]), ("entered-in-error", None)]
)
def test_latest_version_wins_in_any_order(api, last_status, expected):
    versions = [
        build_hemoglobin(12, updated="2024-02-01T12:00:00+09:00"),
        build_hemoglobin(13, updated="2024-02-01T04:00:00Z"),
        build_hemoglobin(14, updated="2024-02-01T04:00:00.001Z", status=last_status),
    ]
    for order in permutations(versions):
        separate_dataset, combined_dataset = create_empty_dataset(api), create_empty_dataset(api)
        reports = [
            assert_success(post_resources(api, separate_dataset, resource))
            for resource in (*order, PATIENT)
        ]
        assert_success(post_resources(api, combined_dataset, *order, PATIENT))
        assert fetch_elements(api, separate_dataset, "p").get("718-7") == expected
        assert fetch_elements(api, combined_dataset, "p").get("718-7") == expected
        if order[0] is versions[2]:
            assert reports[1]["skipped"] == {"older version": 1}


def test_rejected_version_does_not_replace_or_block_others(api, dataset):
    assert_success(
        post_resources(api, dataset, build_hemoglobin(12, updated="2024-02-01T00:00:00Z"))
    )
    invalid = build_hemoglobin(
        0, valueQuantity=build_quantity(7, "s"), updated="2024-02-09T00:00:00Z"
    )
    assert assert_success(post_resources(api, dataset, invalid, on_error="skip"))["rejected"] == 1
    assert fetch_elements(api, dataset, "p")["718-7"] == [[DEFAULT_DATE, 12]]
    assert_success(
        post_resources(api, dataset, build_hemoglobin(13, updated="2024-02-05T00:00:00Z"))
    )
    assert fetch_elements(api, dataset, "p")["718-7"] == [[DEFAULT_DATE, 13]]


MEDICATION_REQUEST = build_resource(
    "MedicationRequest", status="stopped", medicationCodeableConcept=build_concept("1", RXNORM)
)
CONDITION = build_resource("Condition", code=build_concept("1", SNOMED))
NOTE = build_resource(
    "DocumentReference", status="superseded", content=[{"attachment": build_attachment("Cough")}]
)
VERIFICATION_SYSTEM = "http://terminology.hl7.org/CodeSystem/condition-ver-status"


@pytest.mark.parametrize(
    ("resource", "change", "reason"),
    [
        (
            build_hemoglobin(12),
            {"status": "entered-in-error", "subject": None},
            "status entered-in-error",
        ),
        (build_hemoglobin(12), {"status": "cancelled"}, "status cancelled"),
        (build_hemoglobin(12), {"valueQuantity": None}, "no value"),
        (build_hemoglobin(12), {"modifierExtension": [{"url": "urn:not"}]}, "modifier extension"),
        (
            CONDITION,
            {"verificationStatus": build_concept("refuted", VERIFICATION_SYSTEM)},
            "status refuted",
        ),
        (MEDICATION_REQUEST, {"doNotPerform": True}, "medication not ordered"),
        (NOTE, {"docStatus": "entered-in-error"}, "status entered-in-error"),
    ],
)
def test_retraction_removes_stored_values(api, dataset, resource, change, reason):
    assert_success(post_resources(api, dataset, PATIENT, resource))
    assert len(fetch_elements(api, dataset, "p")) == 3
    assert assert_success(post_resources(api, dataset, resource | change))["skipped"] == {reason: 1}
    assert fetch_elements(api, dataset, "p").keys() == {"patient", "death"}


def test_history_bundle_is_applied_oldest_first(api, dataset):
    assert_success(post_resources(api, dataset, CONDITION))
    deletion = {"request": {"method": "DELETE", "url": "Condition/r"}}
    versions = [
        {"resource": resource}
        for resource in (build_hemoglobin(13), build_hemoglobin(12), CONDITION)
    ]
    assert_success(post_resources(api, dataset, build_bundle(deletion, *versions, kind="history")))
    assert fetch_elements(api, dataset, "p") == {"718-7": [[DEFAULT_DATE, 13]]}


def test_order_with_unresolvable_medication_preserves_stored_version(api, dataset):
    order = build_resource("MedicationRequest", medicationReference={"reference": "#m"})
    drug = {"resourceType": "Medication", "id": "m", "code": build_concept("1", RXNORM)}
    assert_success(post_resources(api, dataset, order | {"contained": [drug]}))
    assert assert_success(post_resources(api, dataset, order))["skipped"] == {
        "Medication cannot be found": 1
    }
    assert fetch_elements(api, dataset, "p") == {"medications": ["rxnorm:1"]}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"resourceType": "Patient", ', "not JSON"),
        ('{"id": "p"}', "no resourceType"),
        ('{"resourceType": "Patient"}', "needs an id"),
        ('{"resourceType": "OBSERVATION"}', "not how FHIR spells"),
        ('{"resourceType": "Observation "}', "not how FHIR spells"),
        ('{"resourceType": "Bundle", "entry": 3}', "list of entries"),
        (build_hemoglobin("12"), "Observation/r: valueQuantity.value"),
        (build_hemoglobin(1e245), "not a finite number within"),
        (build_hemoglobin(12, code="718-7"), "code: should be a JSON object"),
        (build_hemoglobin(12, status="Entered in error"), "not a status"),
        (build_hemoglobin(12, effectiveDateTime="01/02/2024"), "not a FHIR date"),
        (build_hemoglobin(12, updated="2024-02-30T00:00:00Z"), "meta.lastUpdated"),
        (NOTE | {"content": [{"attachment": {"data": "%%"}}]}, "not base64"),
        (
            NOTE | {"content": [{"attachment": build_attachment("a", "text/plain; charset=idna")}]},
            "in idna",
        ),
    ],
)
def test_invalid_resource_is_rejected(api, dataset, line, message):
    body = to_ndjson(PATIENT) + (line if isinstance(line, str) else json.dumps(line))
    response = api.post(f"{dataset}/fhir", content=body, headers=FHIR_NDJSON_HEADERS)
    assert_problem(response, code="bad_rows", match=f"^Row 2: .*{message}")
    assert assert_success(api.get(dataset))["objects"] == 0
    report = assert_success(
        api.post(f"{dataset}/fhir?on_error=skip", content=body, headers=FHIR_NDJSON_HEADERS)
    )
    assert (report["rejected"], assert_success(api.get(dataset))["objects"]) == (1, 1)


@pytest.mark.parametrize(
    ("body", "code", "message"),
    [
        ("", "invalid_input", "neither JSON"),
        ("<Patient/>", "invalid_input", "XML"),
        ("3", "bad_rows", "resourceType"),
    ],
)
def test_non_fhir_body_is_rejected(api, dataset, body, code, message):
    assert_problem(
        api.post(f"{dataset}/fhir", content=body, headers=FHIR_NDJSON_HEADERS),
        code=code,
        match=message,
    )


def test_time_window_excludes_later_notes_codes_and_answers(api, dataset):
    def generate_history(patient, born, later):
        yield PATIENT | {"id": patient, "birthDate": born}
        for number, (day, word) in enumerate([(born, "same"), ("2024-01-01", later)]):
            identity = {"id_": f"{patient}{number}", "patient": patient}
            yield build_resource("Condition", **identity, code={"text": word}, recordedDate=day)
            yield build_resource("DiagnosticReport", **identity, conclusion=word, issued=day)
            coded_value = {"code": build_concept("1-1"), "valueCodeableConcept": {"text": word}}
            yield build_resource("Observation", **identity, **coded_value, issued=day)

    assert_success(
        post_resources(
            api,
            dataset,
            *generate_history("p", "1990-01-01", "gout"),
            *generate_history("q", "2000-01-01", "flu"),
        )
    )
    for time, is_equal in [(None, False), ({"index": "patient.birthDate", "to": "P30D"}, True)]:
        fusion = compute_resource(api, dataset, "fusions", time=time)
        distances = assert_success(api.get(f"{fusion}/distance?a=p&b=q"))["elements"]
        assert [distances[name] == 0 for name in ("conditions", "notes", "observations")] == [
            is_equal
        ] * 3


def test_erased_patient_is_suppressed(api, dataset):
    assert_success(post_resources(api, dataset, PATIENT, build_hemoglobin(13)))
    assert_success(api.delete(f"{dataset}/objects/p"))
    assert (
        assert_success(post_resources(api, dataset, PATIENT, build_hemoglobin(13)))["suppressed"]
        == 2
    )


def test_erased_patient_has_no_stored_versions(api, dataset):
    resources = [PATIENT, build_hemoglobin(13, updated="2024-02-09T00:00:00Z")]
    assert_success(post_resources(api, dataset, *resources))
    assert_success(api.delete(f"{dataset}/objects/p"))
    assert_success(post_resources(api, dataset, *resources))
    assert_success(api.delete(f"{dataset}/erasures/p"))
    assert_success(
        post_resources(api, dataset, build_hemoglobin(12, updated="2024-02-01T00:00:00Z"))
    )
    assert fetch_elements(api, dataset, "p") == {"718-7": [[DEFAULT_DATE, 12]]}


def test_dry_run_stores_no_version(api, dataset):
    assert_success(
        post_resources(
            api, dataset, build_hemoglobin(13, updated="2024-02-09T00:00:00Z"), dry_run=True
        )
    )
    assert (
        assert_success(
            post_resources(api, dataset, build_hemoglobin(12, updated="2024-02-01T00:00:00Z"))
        )["stored"]
        == 1
    )


def test_query_detects_fhir_without_media_type(api, dataset):
    assert_success(
        post_resources(api, dataset, build_hemoglobin(12), build_hemoglobin(7, "s", patient="q"))
    )
    new = json.dumps(
        build_hemoglobin(0, patient="n", valueQuantity=build_quantity(70, "g/L")), indent=2
    )
    (result,) = assert_success(
        api.post(compute_resource(api, dataset, "fusions") + "/query", content=new)
    )["results"]
    assert (result["id"], result["neighbors"][0]["id"], result["neighbors"][0]["fm"]) == (
        "n",
        "q",
        0,
    )


def iterate_members(part):
    if isinstance(part, dict | list):
        for key in part if isinstance(part, dict) else range(len(part)):
            yield part, key
            yield from iterate_members(part[key])


@given(st.data())
def test_mutated_resource_causes_no_server_error(api, data):
    resources = [
        PATIENT,
        build_hemoglobin(12, updated="2024-02-01T00:00:00Z"),
        MEDICATION_REQUEST,
        CONDITION,
        NOTE,
    ]
    body = deepcopy(
        build_bundle({"fullUrl": "urn:uuid:1", "resource": data.draw(st.sampled_from(resources))})
    )
    members = list(iterate_members(body))
    container, key = members[data.draw(st.integers(0, len(members) - 1))]
    container[key] = data.draw(
        st.sampled_from([None, True, 1e308, "", "\0", "x" * 400, [[]], {"a": 1}])
    )
    assert post_resources(api, create_empty_dataset(api), body).status_code in (200, 422)
