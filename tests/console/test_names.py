"""The console shows all names of a result, and removes one of them."""

from playwright.sync_api import expect

from tests.support.api_requests import (
    assert_success,
    compute_resource,
    create_empty_dataset,
    post_csv,
)
from tests.support.browser import open_view
from tests.support.datasets.randomized import SMALL_TABLE


def test_removing_one_name_keeps_the_fusion(page, server):
    dataset = create_empty_dataset(server)
    assert_success(post_csv(server, f"{dataset}/tuples", SMALL_TABLE))
    compute_resource(server, dataset, "fusions", name="current")
    fusion = compute_resource(server, dataset, "fusions", name="trial")
    open_view(page, "fusions", dataset)
    expect(page.get_by_label("Which fusion")).to_contain_text("current, trial")
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Remove name “trial”").click()
    expect(page.get_by_label("Which fusion")).not_to_contain_text("trial")
    assert assert_success(server.get(fusion))["names"] == ["current"]
