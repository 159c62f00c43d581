"""Workflows of a new user, from signing in and uploading a file to a patient's page."""

import gzip
import io
import os
import subprocess

import msgspec
import openpyxl
import pytest
from playwright.sync_api import expect

from tests.support.api_requests import assert_problem, assert_success, create_empty_dataset
from tests.support.browser import (
    get_card,
    get_statistic,
    ignore_status_errors,
    open_view,
    wait_until_rendered,
)
from tests.support.servers import ADMIN_KEY

MARKUP = "<img src=x onerror=alert(1)>"
QUOTED = "o'Neil/7 $(echo no) & #1"
PATIENTS = f"""chart,age,weight,ward,stage,relapsed
{MARKUP},57,80,3,early,yes
{QUOTED},58,81,3,early,yes
ann,81,55,7,late,no
bob,79,58,7,late,no
""" + "".join(f"p{n},{60 + n},{90 + n},5,middle,no\n" for n in range(10))
RESULTS = f"""patient,test,day,result
{MARKUP},PSA,0,13.2
{MARKUP},PSA,30,13.6
{QUOTED},PSA,0,13.0
{QUOTED},PSA,20,13.1
{QUOTED},PSA,40,13.9
ann,PSA,0,2.1
ann,PSA,9,high
bob,PSA,0,2.4
"""


def select_file(page, name, content):
    content = content.encode() if isinstance(content, str) else content
    file = {"name": name, "mimeType": "", "buffer": content}
    page.get_by_label("File to upload").set_input_files(file)


def click_button(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def test_workflow_from_upload_to_patient_page(page, server, origin):
    page.goto(f"/#key={ADMIN_KEY}")
    page.get_by_label("Dataset name").fill("ward 3")
    assert page.url == f"{origin}/"
    page.keyboard.press("Enter")
    dataset = "/v1/datasets/ward%203"

    select_file(page, "patients.csv", PATIENTS)
    page.get_by_label("Role of chart").select_option("id")
    page.get_by_label("Role of relapsed").select_option("label")
    expect(page.get_by_label("Kind of ward")).to_have_value("numeric")
    page.get_by_label("Kind of ward").select_option("categorical")
    page.get_by_label("Kind of stage").select_option("ordinal")
    page.get_by_label("Levels of stage").fill("early < middle < late")
    page.keyboard.press("Tab")
    click_button(page, "Save the kinds and check again")
    expect(get_statistic(page, "Patients afterwards")).to_have_text("14")
    assert assert_success(server.get(dataset))["objects"] == 0
    click_button(page, "Upload")
    expect(get_card(page, "Uploaded")).to_be_visible()
    fields = assert_success(server.get(f"{dataset}/elements/record"))["fields"]
    assert fields["ward"]["kind"] == "categorical"
    assert fields["stage"]["levels"] == ["early", "middle", "late"]

    select_file(page, "results.csv", RESULTS)
    expect(
        page.get_by_role("row").filter(has_text="'high'").get_by_role("cell").first
    ).to_have_text("8")
    click_button(page, "Upload without the 1 bad value")
    page.get_by_role("link", name="Next: compute a fusion").click()
    page.get_by_label("PSA").fill("2")
    click_button(page, "Compute fusion")

    page.get_by_role("application").focus()
    [fusion] = assert_success(server.get(f"{dataset}/fusions"))["items"]
    assert fusion["result"]["weights"] == {"PSA": 2, "record": 1}
    page.get_by_role("link", name="Patients", exact=True).click()
    page.get_by_label("Patient id").fill("<img")
    page.get_by_role("link", name=MARKUP).click()

    expect(page.get_by_role("heading", level=1)).to_have_text(f"Patient {MARKUP}")
    pair = get_card(page, f"{MARKUP} and {QUOTED}")
    params = {"a": MARKUP, "b": QUOTED}
    distance = assert_success(
        server.get(f"{dataset}/fusions/{fusion['id']}/distance", params=params)
    )
    expect(get_statistic(pair, "Distance")).to_have_text(f"{distance['fm']:.3f}")
    expect(get_card(page, "Series").locator("circle")).to_have_count(5)
    expect(page.get_by_role("row", name="age 57 58")).to_be_visible()
    expect(page.locator("main img")).to_have_count(0)

    # The displayed commands run unmodified, whatever characters the ids contain.
    for card, expected in [(pair, distance), (get_card(page, "Side by side"), None)]:
        click_button(card, "curl")
        command = card.locator("pre").text_content().split("\n\n")[-1]
        assert ADMIN_KEY not in command
        environment = os.environ | {"SIMFUSE_KEY": ADMIN_KEY, "no_proxy": "*"}
        process = subprocess.run(
            ["sh", "-c", command], env=environment, capture_output=True, check=True
        )
        output = msgspec.json.decode(process.stdout)
        assert output == expected if expected else output["id"] == QUOTED


def submit_key(page, key):
    page.get_by_label("API key").fill(key)
    page.keyboard.press("Enter")


def test_invalid_key_shows_error_and_allows_retry(page):
    page.goto("/")
    submit_key(page, "not-the-key")
    expect(page.get_by_role("alert")).to_contain_text("does not accept this key")
    submit_key(page, ADMIN_KEY)
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()
    ignore_status_errors(page, 401)


def test_sign_out_removes_stored_key(page):
    page.goto("/")
    submit_key(page, ADMIN_KEY)
    click_button(page, "Sign out")
    page.reload()
    expect(page.get_by_label("API key")).to_be_focused()
    assert page.evaluate("sessionStorage.length + localStorage.length") == 0


def test_columns_option_fixes_file_without_header(page, server):
    open_view(page, "upload", create_empty_dataset(server))
    select_file(page, "bare.csv", "a,57.5,80\nb,61.5,72\n")
    expect(page.get_by_role("alert")).to_contain_text("columns=")
    page.get_by_role("textbox", name="Columns").fill("id, age, weight")
    page.keyboard.press("Tab")
    expect(get_statistic(page, "New values")).to_have_text("4")
    ignore_status_errors(page, 422)


def test_visit_workbook_prompts_for_sheet_and_time_column(page, server):
    workbook, file = openpyxl.Workbook(), io.BytesIO()
    workbook.active.append(["Exported by the registry"])
    visits = workbook.create_sheet("Visits ")
    for row in (["Hospital No.", "day", "PSA", "Relapsed?"], ["a", 0, 4, "N"], ["a", 30, 5, "N"]):
        visits.append(row)
    workbook.save(file)
    open_view(page, "upload", create_empty_dataset(server))
    select_file(page, "clinic.xlsx", file.getvalue())
    click_button(page, "Visits")
    expect(page.get_by_label("Role of Hospital No.")).to_have_value("id")
    expect(page.get_by_label("Role of Relapsed?")).to_have_value("label")
    expect(get_card(page, "Check and upload")).to_contain_text("which column is their time")
    page.get_by_label("Role of day").select_option("time")
    page.get_by_label("Role of PSA").select_option("series")
    expect(get_card(page, "Check and upload")).to_contain_text("earliest visit")
    expect(get_statistic(page, "New values")).to_have_text("3")
    ignore_status_errors(page, 422)


def test_unnamed_column_is_ignored(page, server):
    open_view(page, "upload", create_empty_dataset(server))
    select_file(page, "stray.csv", "id,age,weight,\na,57,80,see note\nb,61,72,\n")
    expect(get_statistic(page, "New values")).to_have_text("4")


def test_gzipped_fhir_export_needs_no_mapping(page, server):
    open_view(page, "upload", create_empty_dataset(server))
    patients = [{"resourceType": "Patient", "id": id_, "gender": "male"} for id_ in "abc"]
    select_file(
        page, "Patient.ndjson.gz", gzip.compress(b"\n".join(map(msgspec.json.encode, patients)))
    )
    expect(get_statistic(page, "Patients afterwards")).to_have_text("3")
    expect(get_card(page, "Columns")).to_have_count(0)


def test_every_view_of_empty_dataset_links_to_next_step(page, server):
    open_view(page, "data", create_empty_dataset(server))
    for view in ("Fusions", "Patients", "Clusters", "Similarity space", "Classifiers", "Data"):
        link = page.get_by_role("link", name=view, exact=True)
        link.click()
        expect(link).to_have_attribute("aria-current", "page")
        expect(page.locator(".empty a")).to_be_visible()


def test_connection_error_can_be_retried(page, server):
    open_view(page, "data", create_empty_dataset(server))
    page.route("**/v1/**", lambda route: route.abort())
    page.get_by_role("link", name="Fusions").click()
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    page.unroute("**/v1/**")
    click_button(page, "Try again")
    expect(page.get_by_role("heading", level=1)).to_have_text("Fusions")
    page.errors[:] = [error for error in page.errors if "ERR_FAILED" not in error]


def test_api_reference_works_offline_with_stored_key(page):
    page.goto(f"/#key={ADMIN_KEY}")
    wait_until_rendered(page)
    page.get_by_role("link", name="API reference").click()
    page.locator("[data-path='/v1/me']").click()
    click_button(page, "Try it out")
    click_button(page, "Execute")
    expect(page.locator(".live-responses-table")).to_contain_text('"admin"')


STATIC_PATHS = ["/", "/docs", "/console/main.js"]


@pytest.mark.parametrize("path", STATIC_PATHS)
def test_content_security_policy_is_strict(server, path):
    policy = server.get(path).headers["content-security-policy"]
    assert "default-src 'none'" in policy
    assert "unsafe" not in policy


@pytest.mark.parametrize("path", STATIC_PATHS)
def test_matching_etag_returns_304(server, path):
    etag = server.get(path).headers["etag"]
    assert server.get(path, headers={"If-None-Match": etag}).status_code == 304


@pytest.mark.parametrize("name", ["nothing.js", "%2e%2e/settings.py", "__init__.py", "lib"])
def test_only_console_assets_are_served(server, name):
    assert_problem(server.get(f"/console/{name}"), 404, code="not_found", match="Not Found")
