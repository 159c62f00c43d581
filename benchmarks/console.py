"""The console's views of PhysioNet set a in headless Chromium, each on its first visit: from the
click until it is drawn with nothing left loading.
"""

from collections.abc import Iterator

from benchmarks.harness import SET_A, Row, start_server
from tests.support.api_requests import assert_success, compute_resource, post_csv
from tests.support.browser import launch_chromium, open_monitored_page, wait_until_rendered
from tests.support.servers import ADMIN_KEY

DATASET = "/v1/datasets/icu"
TARGET = "under 1 s"
VIEWS = {
    "Fusion, with its heatmap": "fusions?",
    "List of patients": "patients?",
    "A patient: neighbours, series and records": "patients?id=132547&",
    "Clusters on the map, with profiles": "clusterings?",
    "Similarity space": "spaces?",
    "Classifier": "classifiers?",
}
ANYTHING_LOADING = "main[aria-busy], main [aria-busy]"
OPEN_AND_TIME = """async ([address, loading]) => {
  const start = performance.now();
  await new Promise((arrived) => {
    addEventListener("hashchange", arrived, { once: true });
    location.hash = address;
  });
  while (document.querySelector(loading)) await new Promise(requestAnimationFrame);
  await new Promise((painted) => requestAnimationFrame(() => setTimeout(painted)));
  return (performance.now() - start) / 1000;
}"""


def run() -> Iterator[Row]:
    """Yield the rows of this benchmark."""
    with start_server(warm_up=True) as api:
        assert_success(api.put(DATASET))
        assert_success(post_csv(api, f"{DATASET}/tuples", SET_A))
        compute_resource(api, DATASET, "fusions", name="current")
        compute_resource(api, DATASET, "clusterings", fusion="current", k=4, compare_with="death")
        compute_resource(api, DATASET, "spaces")
        compute_resource(api, DATASET, "classifiers", label="death", method="tree")
        with (
            launch_chromium() as browser,
            open_monitored_page(browser, str(api.base_url).rstrip("/")) as page,
        ):

            def time_view(view: str, loading: str = ANYTHING_LOADING) -> float:
                elapsed_seconds = page.evaluate(OPEN_AND_TIME, [f"#/{view}dataset=icu", loading])
                wait_until_rendered(page)
                assert not page.errors, page.errors
                return elapsed_seconds

            page.goto(f"/#key={ADMIN_KEY}")
            wait_until_rendered(page)
            yield Row("Data: coverage", time_view("data?", "main[aria-busy]"), target=TARGET)
            for name, view in VIEWS.items():
                yield Row(name, time_view(view), target=TARGET)
            yield Row("Data, with the quality report kept", time_view("data?"), target=TARGET)
            time_view("patients?")
            assert_success(
                api.put(f"{DATASET}/elements/note", json={"type": "text"})
            )  # a new revision
            yield Row(
                "Data: the quality report after a change, filled in later", time_view("data?")
            )
