"""The data quality report."""

import pytest

from simfuse.services.datasets import quality
from simfuse.services.maintenance.cache_eviction import CacheEvictor
from tests.support.api_requests import assert_success, post_csv


def test_report_has_exactly_the_expected_findings(api, dataset):
    rows = ["object,element,field,value,unit"]
    for index in range(40):
        fields = {
            "age": 50 + index % 7,
            "mrn": 700_000 + 977 * index,
            "name": f"person {index}",
            "site": "Leeds",
            "weight": 999 if index % 4 == 0 else 90 + index % 12,
            "sex": ["male", "Male", "female"][index % 3],
            "grade": "3a" if index % 5 == 0 else index % 4,
        }
        rows += [f"p{index},HIS,{field},{value}," for field, value in fields.items()]
        rows.append(f"p{index},pH,0,{735 if index == 9 else 7.3 + index / 400},")
        rows.append(f"p{index},Hb,0,{12 + index % 3},{'g/dL' if index else 'g/L'}")
    rows += ["p0,rare,0,1,", *(f"p{index},PH,0,7.{index}," for index in range(4))]
    assert_success(post_csv(api, f"{dataset}/tuples", "\n".join(rows)))

    report = assert_success(api.get(f"{dataset}/quality"))
    coverage = {element["name"]: element["coverage"] for element in report["elements"]}
    assert coverage == {"HIS": 1, "Hb": 1, "PH": 0.1, "pH": 1, "rare": 1 / 40}
    assert report["elements"][0]["fields"]["age"] == 1
    assert {
        (finding["kind"], finding["element"], finding["field"]): finding["examples"]
        for finding in report["findings"]
    } == {
        ("id_like", "HIS", "mrn"): [],
        ("id_like", "HIS", "name"): [],
        ("missing_code", "HIS", "weight"): [999],
        ("constant", "HIS", "site"): ["Leeds"],
        ("similar_levels", "HIS", "sex"): [["Male", "male"]],
        ("mixed_kinds", "HIS", "grade"): ["3a"],
        ("mixed_units", "Hb", None): ["g/L"],
        ("suspects", "pH", None): [{"id": "p9", "value": 735}],
        ("similar_names", "PH", None): ["PH", "pH"],
        ("low_coverage", "rare", None): [],
    }


def test_empty_dataset_has_no_findings(api, dataset):
    assert_success(api.put(f"{dataset}/elements/HIS", json={"type": "structured"}))
    report = assert_success(api.get(f"{dataset}/quality"))
    assert (report["objects"], report["elements"][0]["coverage"], report["findings"]) == (0, 0, [])


@pytest.fixture
def outlier_dataset(api, dataset):
    """Store a series in which only the object p9 has an outlier."""
    rows = (f"p{index},pH,0,{735 if index == 9 else 7.3 + index / 400}\n" for index in range(40))
    assert_success(
        post_csv(api, f"{dataset}/tuples", "object,element,field,value\n" + "".join(rows))
    )
    return dataset


def fetch_finding_kinds(api, dataset):
    return [
        finding["kind"] for finding in assert_success(api.get(f"{dataset}/quality"))["findings"]
    ]


def test_report_is_cached_while_revision_is_current(api, outlier_dataset):
    context, name = api.context, outlier_dataset.rpartition("/")[2]
    first = quality.get_quality_report(context, name)
    CacheEvictor(context).evict_stale_entries()
    assert quality.get_quality_report(context, name) is first


def test_erasure_invalidates_and_evicts_report(api, outlier_dataset):
    context = api.context
    other_keys = set(context.cache.list_keys())
    assert fetch_finding_kinds(api, outlier_dataset) == ["suspects"]
    [key] = set(context.cache.list_keys()) - other_keys
    assert_success(api.delete(f"{outlier_dataset}/objects/p9"))
    assert fetch_finding_kinds(api, outlier_dataset) == []
    CacheEvictor(context).evict_stale_entries()
    assert key not in context.cache.list_keys()


def test_declaration_invalidates_report(api, outlier_dataset):
    assert fetch_finding_kinds(api, outlier_dataset) == ["suspects"]
    assert_success(api.put(f"{outlier_dataset}/elements/rare", json={"type": "series"}))
    assert sorted(fetch_finding_kinds(api, outlier_dataset)) == ["low_coverage", "suspects"]
