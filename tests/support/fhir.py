"""Builders of FHIR resources, and requests that upload them."""

import json

from tests.support.api_requests import assert_success

FHIR_NDJSON_HEADERS = {"Content-Type": "application/fhir+ndjson"}
FHIR_JSON_HEADERS = {"Content-Type": "application/fhir+json"}
LOINC, SNOMED = "http://loinc.org", "http://snomed.info/sct"
RXNORM = "http://www.nlm.nih.gov/research/umls/rxnorm"
DEFAULT_DATE = "2024-02-01"


def build_concept(code, system=LOINC):
    """Return a CodeableConcept with one coding."""
    return {"coding": [{"system": system, "code": code}]}


def build_resource(resource_type, id_="r", patient="p", updated=None, **fields):
    """Return a resource whose subject is `patient`, with `meta.lastUpdated` if `updated`."""
    meta = {"meta": {"lastUpdated": updated}} if updated else {}
    subject = {"reference": f"Patient/{patient}"}
    return {"resourceType": resource_type, "id": id_, "subject": subject, **meta, **fields}


def build_quantity(value, unit="g/dL", **fields):
    """Return a Quantity with a UCUM unit."""
    return {"value": value, "system": "http://unitsofmeasure.org", "code": unit, **fields}


def build_hemoglobin(value, id_="r", **fields):
    """Return a final hemoglobin Observation."""
    defaults = {
        "status": "final",
        "code": build_concept("718-7"),
        "effectiveDateTime": DEFAULT_DATE,
    }
    return build_resource(
        "Observation", id_, **defaults | {"valueQuantity": build_quantity(value)} | fields
    )


def build_encounter(id_, patient, setting, start, status="finished"):
    """Return an Encounter whose class code is `setting`."""
    fields = {"class": {"code": setting}, "period": {"start": start}, "status": status}
    return build_resource("Encounter", id_, patient, **fields)


def to_ndjson(*resources):
    """Return `resources` as NDJSON text."""
    return "".join(json.dumps(resource) + "\n" for resource in resources)


def post_resources(api, dataset, *resources, **params):
    """POST `resources` as NDJSON, and return the response."""
    return api.post(
        f"{dataset}/fhir", content=to_ndjson(*resources), headers=FHIR_NDJSON_HEADERS, params=params
    )


def fetch_elements(api, dataset, id_):
    """Return the stored elements of the object `id_`."""
    return assert_success(api.get(f"{dataset}/objects/{id_}"))["elements"]
