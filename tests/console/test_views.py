"""The console's views of a small synthetic cohort match the API's responses."""

import re
from base64 import b64encode
from io import BytesIO

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from simfuse.demo import SCHEMAS, demo_tuples
from tests.support.api_requests import (
    assert_success,
    compute_resource,
    create_empty_dataset,
    fetch_matrix,
    post_csv,
)
from tests.support.browser import (
    get_card,
    get_statistic,
    ignore_status_errors,
    open_view,
    wait_until_rendered,
)
from tests.support.datasets.randomized import SMALL_TABLE


@pytest.fixture(scope="module")
def cohort(server):
    dataset = create_empty_dataset(server)
    assert_success(server.put(f"{dataset}/elements/HIS", json=SCHEMAS["HIS"]))
    assert_success(post_csv(server, f"{dataset}/tuples", demo_tuples(80).write_csv()))
    compute_resource(server, dataset, "fusions", name="current")
    return dataset


def start_job(page, noun):
    page.get_by_role("button", name=f"Compute {noun}").click()
    expect(page.locator("main > .stats")).to_be_visible()
    wait_until_rendered(page)


def set_thresholds(page):
    page.get_by_label("Limit on missing elements").fill("0.35")
    page.get_by_label("Limit on disagreement").fill("0.5")


def get_latest_resource(server, dataset, kind):
    return assert_success(server.get(f"{dataset}/{kind}"))["items"][0]


def test_heatmap_reports_uncertain_fraction_for_thresholds(page, server, cohort):
    open_view(page, "fusions", cohort)
    set_thresholds(page)
    masked = fetch_matrix(server, f"{cohort}/fusions/current", max_ufm=0.35, max_dfm=0.5)
    fraction = np.isnan(masked[np.triu_indices(80, 1)]).mean()
    assert 0.1 < fraction < 0.9
    expect(get_card(page, "Heatmap")).to_contain_text(
        f"{fraction:.0%} of these pairs are uncertain"
    )


def test_heatmap_opens_pair_by_click_and_keyboard(page, server, cohort):
    open_view(page, "fusions", cohort)
    set_thresholds(page)
    response = server.get(f"{cohort}/fusions/current/heatmap", params={"order": "similarity"})
    ids, heatmap = assert_success(response)["ids"], page.get_by_role("application")
    cell_width = heatmap.bounding_box()["width"] / 80
    heatmap.click(position={"x": 20.5 * cell_width, "y": 3.5 * cell_width})
    expect(get_card(page, f"{ids[3]} and {ids[20]}")).to_contain_text("uncertain from 35%")

    page.go_back()
    expect(page.get_by_label("Limit on missing elements")).to_have_value("0.35")
    heatmap.focus()
    for key in ("Shift+ArrowDown", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    expect(get_card(page, f"{ids[10]} and {ids[2]}")).to_be_visible()


def test_pair_counts_are_exact_after_dragging_boundary(page, server, cohort):
    open_view(page, "spaces", cohort)
    start_job(page, "space")
    plane = get_card(page, "Plane of pairs")
    box = plane.get_by_role("img").bounding_box()
    page.mouse.move(box["x"] + 0.3 * box["width"], box["y"] + 0.2 * box["height"])
    page.mouse.down()
    page.mouse.move(box["x"] + 0.75 * box["width"], box["y"] + 0.45 * box["height"], steps=3)
    page.mouse.up()
    displayed_counts = plane.locator("tbody td:nth-child(2)").all_text_contents()
    boundary = float(page.get_by_label("Numeric boundary").input_value())
    assert 0.7 < boundary < 0.8

    initial_url = page.url
    page.get_by_role("button", name="Recount the patients").click()
    expect(page).not_to_have_url(initial_url)
    expect(get_statistic(page, "C: outliers")).to_be_visible()
    result = get_latest_resource(server, cohort, "spaces")["result"]
    assert result["boundaries"]["numeric"]["upper"] == boundary
    assert displayed_counts == [f"{result['pairs'][name]:,}" for name in "ABDC"]


def test_clustering_view_shows_map_and_profiles(page, server, cohort):
    open_view(page, "clusterings", cohort)
    page.get_by_label("Number of clusters").fill("3")
    start_job(page, "clustering")
    expect(get_card(page, "Map").locator("circle")).to_have_count(80)
    for cluster in get_latest_resource(server, cohort, "clusterings")["result"]["clusters"]:
        profile = get_card(page, f"Cluster {cluster['cluster']}")
        expect(profile).to_contain_text(f"{cluster['size']} patients")
        expect(profile.locator("tbody tr")).to_have_count(len(cluster["profile"]))
    page.get_by_label("Colour by").select_option("outcome")
    expect(get_card(page, "Map").locator(".legend")).to_contain_text("relapse")


def test_classifier_view_shows_scores_curves_and_rules(page, server, cohort):
    open_view(page, "classifiers", cohort)
    page.get_by_label("Label to predict").select_option("outcome")
    start_job(page, "classifier")
    result = get_latest_resource(server, cohort, "classifiers")["result"]
    expect(get_statistic(page, "AUROC")).to_have_text(f"{result['evaluation']['auroc']:.3f}")
    expect(get_card(page, "Curves").locator("polyline")).to_have_count(3)
    expect(get_card(page, "Rules").locator("tbody tr")).to_have_count(min(15, result["rules"]))
    expect(get_card(page, "What it leans on")).to_contain_text(result["importance"][0]["name"])


def test_classifier_view_reports_equal_weights(page, server, cohort):
    compute_resource(server, cohort, "fusions", name="equal", default_weight="equal")
    spec = {"label": "outcome", "fusion": "equal", "method": "knn", "folds": 0}
    compute_resource(server, cohort, "classifiers", **spec)
    open_view(page, "classifiers", cohort)
    expect(get_card(page, "What it leans on")).to_contain_text("the same weight")


def test_patient_view_compares_notes_codes_and_images(page, server):
    dataset = create_empty_dataset(server)
    for name, kind in {"note": "text", "constructor": "set", "scan": "image"}.items():
        assert_success(server.put(f"{dataset}/elements/{name}", json={"type": kind}))
    for id_, width, codes in [("a", 20, ["I10", "E11"]), ("b", 30, ["I10"]), ("c", 40, None)]:
        Image.linear_gradient("L").resize((width, 20)).save(file := BytesIO(), "png")
        elements = {
            "note": [[3, f"<b>cough</b> of {id_}"]],
            "scan": b64encode(file.getvalue()).decode(),
            **({"constructor": codes} if codes else {}),
        }
        assert_success(server.put(f"{dataset}/objects/{id_}", json={"elements": elements}))
    compute_resource(server, dataset, "fusions")

    open_view(page, "patients", dataset, id="a", other="b")
    comparison = get_card(page, "Side by side")
    expect(comparison).to_contain_text("<b>cough</b> of b")
    expect(comparison.locator(".badge.same")).to_have_text(["I10", "I10"])
    expect(page.get_by_alt_text("scan of b")).to_have_js_property("naturalWidth", 30)
    page.get_by_role("button", name=re.compile("^c ")).press("Enter")
    expect(get_card(page, "a and c")).to_contain_text("lack it: constructor")


def test_fusion_view_lists_learned_weights(page, server):
    dataset = create_empty_dataset(server)
    assert_success(post_csv(server, f"{dataset}/tuples", demo_tuples(60).write_csv()))
    open_view(page, "fusions", dataset)
    page.get_by_label("Source of weights").select_option("group")
    start_job(page, "fusion")
    weights = get_latest_resource(server, dataset, "fusions")["result"]["weights"]
    assert len(set(weights.values())) > 1
    heaviest = get_card(page, "Weights").locator("tbody td").first.text_content()
    assert weights[heaviest] == max(weights.values())


@pytest.fixture
def fused_dataset(page, server):
    """A dataset with one fusion, whose view is open in `page`."""
    dataset = create_empty_dataset(server)
    assert_success(post_csv(server, f"{dataset}/tuples", SMALL_TABLE))
    compute_resource(server, dataset, "fusions")
    open_view(page, "fusions", dataset)
    return dataset


def test_fusion_view_reports_stale_fusion(page, server, fused_dataset):
    assert_success(
        server.put(f"{fused_dataset}/objects/late", json={"elements": {"PSA": [[0, 4]]}})
    )
    page.reload()
    expect(page.get_by_text("The data have changed")).to_be_visible()


def test_delete_button_deletes_fusion(page, server, fused_dataset):
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Delete").click()
    expect(get_card(page, "New fusion")).to_be_visible()
    assert assert_success(server.get(f"{fused_dataset}/fusions"))["items"] == []


@pytest.mark.parametrize(("keep", "patients"), [(False, "3"), (True, "2")])
def test_new_fusion_optionally_keeps_object_selection(page, server, keep, patients):
    dataset = create_empty_dataset(server)
    assert_success(
        post_csv(server, f"{dataset}/tables/record", "id,age\na,50\nb,60\nc,75\n", id="id")
    )
    compute_resource(server, dataset, "fusions", objects=["a", "b"])
    open_view(page, "fusions", dataset, new=1)
    page.get_by_label("Also keep").set_checked(keep)
    start_job(page, "fusion")
    expect(get_statistic(page, "Patients")).to_have_text(patients)


def test_read_key_sees_no_write_controls(page, server, cohort):
    key = assert_success(server.post("/v1/keys", json={"name": "viewer", "scope": "read"}))["key"]
    open_view(page, "fusions", cohort, key)
    expect(page.get_by_role("application")).to_be_visible()
    for action in ("Upload", "New fusion", "Delete"):
        expect(page.get_by_text(action, exact=True)).to_have_count(0)


def test_unknown_patient_shows_error(page, cohort):
    open_view(page, "patients", cohort, id="nobody")
    expect(page.get_by_role("alert")).to_contain_text("nobody")
    expect(page.get_by_label("Patient id")).to_be_visible()
    ignore_status_errors(page, 404)
