import numpy as np
import pytest

from simfuse.services.jobs.job_type import Stage
from simfuse.services.spaces import job_type
from tests.support.api_requests import (
    assert_problem,
    assert_success,
    compute_resource,
    create_empty_dataset,
    fetch_all_items,
    fetch_matrix,
    post_csv,
)
from tests.support.datasets import to_csv
from tests.support.datasets.clustered import generate_clustered_objects

TABLE = """id,x,y,stage,smoker
a,0,0,"T2,N0",yes
b,1,1,"T2,N0",yes
c,1,0,T3,no
d,10,10,"T2,N0",yes
e,5,10,T1,no
ward 3/12,,,T4,
"""
BOUNDARIES = {"numeric": 0.9, "categorical": 1}
AXES = {"numeric": ["record"], "categorical": ["labs"]}


@pytest.fixture(scope="module")
def table_dataset(api):
    dataset = create_empty_dataset(api)
    assert_success(post_csv(api, f"{dataset}/tables/t", TABLE, id="id"))
    return dataset


@pytest.fixture(scope="module")
def space(api, table_dataset):
    return compute_resource(api, table_dataset, "spaces", boundaries=BOUNDARIES)


@pytest.fixture(scope="module")
def mixed_dataset(api):
    dataset = create_empty_dataset(api)
    assert_success(post_csv(api, f"{dataset}/tuples", to_csv(generate_clustered_objects(150))))
    return dataset


def test_result_of_worked_example(api, space):
    resource = assert_success(api.get(space))
    assert resource["spec"]["element"] == "t"
    assert resource["result"] == {
        "axes": {"numeric": ["x", "y"], "categorical": ["smoker", "stage"]},
        "boundaries": {
            "numeric": {"lower": 0.9, "upper": 0.9},
            "categorical": {"lower": 1, "upper": 1},
        },
        "support": 1,
        "pairs": {"A": 1, "B": 2, "C": 10, "D": 2, "between": 0},
        "objects": {"A": 2, "B": 1, "C": 2, "D": 1},
        "suspect_count": 0,
        "suspects": [],
    }


def test_assignments_of_worked_example(api, space):
    records = fetch_all_items(api, f"{space}/assignments", limit=4)
    assert "".join(record["subspace"] for record in records) == "AABDCC"
    assert records[0] == {"id": "a", "subspace": "A", "partners": {"A": 1, "B": 1, "C": 2, "D": 1}}


def test_assignments_are_filtered_by_subspace(api, space):
    records = fetch_all_items(api, f"{space}/assignments")
    assert fetch_all_items(api, f"{space}/outliers", limit=1) == records[4:]
    assert fetch_all_items(api, f"{space}/assignments", subspace="D") == [records[3]]


def get_pair(api, space, a, b):
    pair = assert_success(api.get(f"{space}/pair", params={"a": a, "b": b}))
    return pair["sn"], pair["sc"], pair["subspace"]


def test_pair_has_similarities_and_subspace(api, space):
    assert get_pair(api, space, "a", "b") == (pytest.approx(0.9), 1, "A")


def test_pair_without_shared_numbers_has_null_sn(api, space):
    assert get_pair(api, space, "a", "ward 3/12") == (None, 0, "C")


def test_pair_rejects_unknown_id(api, space):
    response = api.get(f"{space}/pair", params={"a": "a", "b": "nobody"})
    assert_problem(response, 404, code="not_found", match="nobody")


def test_pair_between_boundaries_has_no_subspace(api, table_dataset):
    boundaries = BOUNDARIES | {"categorical": {"lower": 0.4, "upper": 0.6}}
    space = compute_resource(api, table_dataset, "spaces", p="chebyshev", boundaries=boundaries)
    assert get_pair(api, space, "c", "e") == (0, 0.5, "between")
    assert assert_success(api.get(space))["result"]["pairs"]["between"] == 1


def test_resubmitted_records_keep_assignment(api, space):
    resubmitted = assert_success(post_csv(api, f"{space}/assign", TABLE, table="t", id="id"))[
        "results"
    ]
    assert resubmitted == fetch_all_items(api, f"{space}/assignments")


def test_assign_handles_copy_and_unseen_values(api, space):
    copy = {"id": "z", "elements": {"t": {"x": 5, "y": 10, "stage": "T1", "smoker": "no"}}}
    unseen = {"id": "new", "elements": {"t": {"x": 1e38, "stage": "T9"}}}
    actual = assert_success(api.post(f"{space}/assign", json={"objects": [copy, unseen]}))[
        "results"
    ]
    assert [(item["id"], item["subspace"]) for item in actual] == [("z", "A"), ("new", "C")]


def test_assign_rejects_objects_with_only_unknown_elements(api, space):
    response = post_csv(api, f"{space}/assign", TABLE, table="other", id="id")
    assert_problem(response, 422, code="invalid_input", match="'other'")


def test_row_numbers_do_not_match_stored_ids(api, dataset):
    assert_success(post_csv(api, f"{dataset}/tables/t", "x,c\n0,u\n9,v\n"))
    space = compute_resource(api, dataset, "spaces", boundaries=BOUNDARIES)
    [actual] = assert_success(post_csv(api, f"{space}/assign", "x,c\n0,u\n", table="t"))["results"]
    assert actual["partners"] == {"A": 1, "B": 0, "C": 1, "D": 0}


def test_density_sums_to_pair_counts(api, space):
    density = assert_success(api.get(f"{space}/density"))
    counts, boundary_bin = np.array(density["counts"]), density["edges"].index(0.9)
    assert (
        counts[boundary_bin:, -1].sum(),
        counts[boundary_bin:, :-1].sum(),
        sum(density["null_sn"]),
    ) == (1, 2, 5)


def test_plot_is_png(api, space):
    response = api.get(f"{space}/plot.png")
    assert response.headers["content-type"] == "image/png"
    assert response.content.startswith(b"\x89PNG")


def test_result_does_not_depend_on_part_count(api, mixed_dataset, monkeypatch):
    single_part = compute_resource(api, mixed_dataset, "spaces", p=3)
    result, records = (
        assert_success(api.get(single_part))["result"],
        fetch_all_items(api, f"{single_part}/assignments"),
    )
    assert_success(api.delete(single_part))
    monkeypatch.setattr(job_type, "PAIRS_PER_PART", 2500)
    multi_part = compute_resource(api, mixed_dataset, "spaces", p=3)
    assert assert_success(api.get(multi_part))["result"] == result
    assert fetch_all_items(api, f"{multi_part}/assignments") == records


def test_publish_step_is_idempotent(api, mixed_dataset, monkeypatch):
    def publish_twice(step):
        first, second = job_type.publish_space(step), job_type.publish_space(step)
        assert first == second
        assert not (step.directory / "tallies").list_children()
        return second

    stages = (*job_type.JOB_TYPE.stages[:2], Stage(publish_twice))
    monkeypatch.setattr(type(job_type.JOB_TYPE), "stages", stages)
    assert (
        len(
            fetch_all_items(
                api, f"{compute_resource(api, mixed_dataset, 'spaces', p=1)}/assignments"
            )
        )
        == 150
    )


@pytest.fixture(scope="module")
def fused_space(api, mixed_dataset):
    compute_resource(api, mixed_dataset, "fusions", name="both")
    boundaries = {"numeric": 0.8, "categorical": 0.95}
    return compute_resource(
        api, mixed_dataset, "spaces", fusion="both", axes=AXES, boundaries=boundaries
    )


def test_fused_axes_match_fusions_of_their_elements(api, mixed_dataset, fused_space):
    fusions = [
        compute_resource(api, mixed_dataset, "fusions", only=elements) for elements in AXES.values()
    ]
    sn, sc = (1 - fetch_matrix(api, fusion) for fusion in fusions)
    is_in_b = (sn >= 0.8) & ~(sc >= 0.95) & ~np.eye(150, dtype=bool)
    records = fetch_all_items(api, f"{fused_space}/assignments")
    assert [record["partners"]["B"] for record in records] == is_in_b.sum(axis=1).tolist()


def test_resubmitted_objects_keep_assignment_in_fused_space(api, fused_space):
    actual = assert_success(
        post_csv(api, f"{fused_space}/assign", to_csv(generate_clustered_objects(3)))
    )["results"]
    assert actual == fetch_all_items(api, f"{fused_space}/assignments")[:3]


def test_fusion_of_space_cannot_be_deleted(api, mixed_dataset, fused_space):
    fusion_id = assert_success(api.get(fused_space))["spec"]["fusion"]
    assert_problem(
        api.delete(f"{mixed_dataset}/fusions/{fusion_id}"), 409, code="conflict", match="spaces/"
    )


@pytest.mark.usefixtures("fused_space")
def test_axis_with_unmeasured_element_is_rejected(api, mixed_dataset):
    spec = {"fusion": "both", "axes": AXES | {"numeric": ["group"]}}
    response = api.post(f"{mixed_dataset}/spaces", json=spec)
    assert_problem(response, 422, code="invalid_input", match="axes.numeric.*'group'")


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({"element": "other"}, r"structured elements \['t'\]"),
        ({"p": 0}, r"\bp\b.*greater than or equal to 0.01"),
        ({"boundaries": {"numeric": {"lower": 0.9, "upper": 0.1}}}, "must not exceed"),
        ({"boundaries": {"numeric": 1.5}}, "numeric.*less than or equal to 1"),
        ({"fusion": "f"}, "must be given together"),
    ],
)
def test_invalid_spec_is_rejected(api, table_dataset, spec, cause):
    assert_problem(
        api.post(f"{table_dataset}/spaces", json=spec), 422, code="invalid_input", match=cause
    )


@pytest.mark.parametrize(
    ("table", "axis"), [("x,y\n1,2\n3,4\n", "categorical"), ("x,y\nu,1\nv,0\n", "numeric")]
)
def test_absent_axis_is_rejected(api, dataset, table, axis):
    assert_success(post_csv(api, f"{dataset}/tables/t", table))
    response = api.post(f"{dataset}/spaces", json={})
    assert_problem(response, 422, code="invalid_input", match=f"The {axis} axis is absent")
    assert fetch_all_items(api, f"{dataset}/spaces") == []


def test_single_record_is_outlier(api, dataset):
    assert_success(post_csv(api, f"{dataset}/tables/t", "x,c\n2,u\n"))
    space = compute_resource(api, dataset, "spaces")
    assert assert_success(api.get(space))["result"]["objects"]["C"] == 1
    assert api.get(f"{space}/plot.png").is_success


def test_erasure_preserves_other_assignments(api, dataset):
    assert_success(post_csv(api, f"{dataset}/tables/t", TABLE, id="id"))
    space = compute_resource(api, dataset, "spaces", boundaries=BOUNDARIES)
    before = fetch_all_items(api, f"{space}/assignments")
    assert_success(api.delete(f"{dataset}/objects/c"))
    assert fetch_all_items(api, f"{space}/assignments") == before[:2] + before[3:]
    assert_problem(
        api.get(f"{space}/pair", params={"a": "a", "b": "c"}), 404, code="not_found", match="'c'"
    )
    assert assert_success(api.get(f"{space}/pair", params={"a": "a", "b": "d"}))["subspace"] == "D"
    assert assert_success(api.get(space))["result"]["objects"]["B"] == 0


def test_cached_plan_input_is_ignored_after_upload(api, dataset):
    assert_success(post_csv(api, f"{dataset}/tables/t", "id,x,c\na,2,u\nb,3,v\n", id="id"))
    first = compute_resource(api, dataset, "spaces")
    assert compute_resource(api, dataset, "spaces") == first  # the plan's cached input stays unused
    assert_success(post_csv(api, f"{dataset}/tables/t", "id,x,c\nc,5,u\n", id="id"))
    assert (
        sum(
            assert_success(api.get(compute_resource(api, dataset, "spaces")))["result"][
                "objects"
            ].values()
        )
        == 3
    )
