import pytest

from tests.support.browser import CHROMIUM, launch_chromium, open_monitored_page
from tests.support.servers import run_server_thread


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with run_server_thread(data=tmp_path_factory.mktemp("data")) as client:
        yield client


@pytest.fixture(scope="module")
def origin(server):
    return str(server.base_url).rstrip("/")


# Not session-scoped: while Playwright runs, no other test could start an event loop.
@pytest.fixture(scope="module")
def browser():
    if CHROMIUM is None:
        pytest.skip("the console's tests need chromium on the PATH")
    with launch_chromium() as running_browser:
        yield running_browser


@pytest.fixture
def page(browser, origin):
    """A page that fails its test if it logs an error or sends a request to another host."""
    with open_monitored_page(browser, origin) as monitored_page:
        yield monitored_page
        assert monitored_page.errors == []
