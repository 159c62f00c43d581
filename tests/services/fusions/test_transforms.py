"""`transform`: skewed quantities on a log scale, through the API."""

import numpy as np
import pytest

from tests.support.api_requests import assert_success, compute_resource, fetch_result, post_csv

PSA = {"a": 0.1, "b": 10, "c": 200, "d": 230}
PSA |= {f"o{i}": v for i, v in enumerate(np.random.default_rng(0).lognormal(1, 2.5, 200).round(3))}


@pytest.fixture
def skewed_dataset(api, dataset):
    """PSA as a series, a channel and a field, beside a symmetric and a partly negative quantity."""
    rows = ["object,element,type,field,channel,value"]
    for index, (id_, psa) in enumerate((PSA | {"typo": 1e9}).items()):
        rows.append(f"{id_},psa,series,0,,{psa}")
        for name, value in {"psa": psa, "age": 40 + index % 40, "change": psa - 1}.items():
            rows.append(f"{id_},record,structured,{name},,{value}")
            rows.append(f"{id_},panel,series,0,{name},{value}")
    assert_success(
        post_csv(api, f"{dataset}/tuples", "\n".join(rows), type="type", channel="channel")
    )
    return dataset


def get_distance(api, fusion, a, b):
    return assert_success(api.get(f"{fusion}/distance", params={"a": a, "b": b}))["fm"]


def get_transforms(api, dataset, **spec):
    elements = fetch_result(api, compute_resource(api, dataset, "fusions", **spec))["elements"]
    return {name: element["transform"] for name, element in elements.items()}


@pytest.mark.parametrize("element", ["psa", "record"])
@pytest.mark.parametrize(("spec", "is_log"), [({}, True), ({"transform": "none"}, False)])
def test_log_transform_compares_ratios(api, skewed_dataset, element, spec, is_log):
    options = {"record": {"weights": {"age": 0, "change": 0}}}
    fusion = compute_resource(
        api, skewed_dataset, "fusions", only=[element], elements=options, **spec
    )
    assert (get_distance(api, fusion, "a", "b") > get_distance(api, fusion, "c", "d")) == is_log


def test_result_lists_each_choice(api, skewed_dataset):
    expected = {"psa": "log", "age": "none", "change": "none"}
    assert get_transforms(api, skewed_dataset) == {
        "psa": "log",
        "panel": expected,
        "record": expected,
    }


def test_element_option_overrides_fusion_option(api, skewed_dataset):
    options = {
        "psa": {"transform": "none"},
        "panel": {"transform": "log"},
        "record": {"transform": {"change": "log"}},
    }
    assert get_transforms(api, skewed_dataset, elements=options) == {
        "psa": "none",
        "panel": {"psa": "log", "age": "log", "change": "log"},
        "record": {"psa": "log", "age": "none", "change": "log"},
    }


def test_normalize_each_keeps_the_linear_scale(api, skewed_dataset):
    options = {"psa": {"normalize_each": True}}
    assert get_transforms(api, skewed_dataset, elements=options)["psa"] == "none"


@pytest.mark.parametrize("element", ["panel", "record"])
def test_unknown_field_name_is_rejected(api, skewed_dataset, element):
    spec = {"elements": {element: {"transform": {"pas": "log"}}}}
    job = assert_success(api.post(f"{skewed_dataset}/fusions", json=spec, params={"wait": 600}))
    assert job["error"]["code"] == "invalid_input"
    assert f"elements.{element}: transform: 'pas' is not" in job["error"]["detail"]


def test_suspects_do_not_depend_on_the_transform(api, skewed_dataset):
    log, linear = (
        fetch_result(api, compute_resource(api, skewed_dataset, "fusions", transform=transform))[
            "elements"
        ]
        for transform in ("auto", "none")
    )
    for name in ("psa", "panel", "record"):
        assert log[name]["suspects"] == linear[name]["suspects"]
    assert {"object": "typo", "field": None, "value": 1e9} in log["psa"]["suspects"]
