"""Debian's Chromium, and helpers for pages of the console."""

import shutil
from contextlib import contextmanager
from urllib.parse import unquote, urlencode

from playwright.sync_api import expect, sync_playwright

from tests.support.servers import ADMIN_KEY

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
# These stop the browser's own requests to external hosts.
OFFLINE_ARGUMENTS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
    "--disable-quic",
]
TIMEOUT_MS = 120_000  # a first fusion compiles its kernels


@contextmanager
def launch_chromium():
    """Yield a headless browser."""
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=OFFLINE_ARGUMENTS)
        yield browser
        browser.close()


@contextmanager
def open_monitored_page(browser, origin, **options):
    """Yield a page whose `errors` lists console errors, exceptions and external requests."""
    options = {"viewport": {"width": 1360, "height": 900}} | options
    with browser.new_context(base_url=origin, **options) as context:
        context.set_default_timeout(TIMEOUT_MS)
        page = context.new_page()
        errors = page.errors = []

        def record_console_error(message):
            if message.type == "error":
                errors.append(message.text)

        def record_external_request(request):
            if not request.url.removeprefix("blob:").startswith((f"{origin}/", "data:")):
                errors.append(f"request to {request.url}")

        page.on("console", record_console_error)
        page.on("pageerror", lambda error: errors.append(str(error)))
        context.on("request", record_external_request)
        yield page


def wait_until_rendered(page):
    """Wait until the view is rendered and no part of it is loading."""
    page.wait_for_selector("main:not([aria-busy]):not(:has([aria-busy]))")


def ignore_status_errors(page, status):
    """Remove the errors that Chromium logs for responses with the expected `status`."""
    page.errors[:] = [error for error in page.errors if f"status of {status}" not in error]


def open_view(page, view, dataset, key=ADMIN_KEY, **params):
    """Sign in with `key`, and open `view` for the dataset at the path `dataset`."""
    page.goto(f"/#key={key}")
    wait_until_rendered(page)
    name = unquote(dataset.rpartition("/")[2])
    page.goto(f"/#/{view}?{urlencode({'dataset': name, **params})}")
    expect(page.get_by_role("navigation", name="Views")).to_be_visible()
    wait_until_rendered(page)


def get_card(page, title):
    """Return the locator of the card with `title`."""
    return page.get_by_role("region", name=title, exact=True)


def get_statistic(scope, name):
    """Return the locator of the summary value labeled `name` within `scope`."""
    return scope.locator(f"dt:text-is('{name}') + dd")
