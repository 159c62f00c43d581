"""The test suite's command-line options."""

import pytest

from tests.support.paths import SHARED_DATA_DIRECTORY


def pytest_addoption(parser):
    parser.addoption(
        "--database",
        choices=["sqlite", "postgresql"],
        default="sqlite",
        help="postgresql: run the tests that use the `api` fixture, and only those, on PostgreSQL",
    )
    parser.addoption(
        "--no-skips",
        action="store_true",
        help="fail a test that skips, unless the real data in ../shared are missing",
    )


def pytest_collection_modifyitems(config, items):
    if config.getoption("database") == "postgresql":
        items[:] = [item for item in items if "api" in item.fixturenames]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    may_skip = "shared" in item.fixturenames and not SHARED_DATA_DIRECTORY.is_dir()
    return report if may_skip else _fail_if_skipped(item.config, report)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _fail_if_skipped(collector.config, (yield))


def _fail_if_skipped(config, report):
    if report.skipped and config.getoption("no_skips") and not hasattr(report, "wasxfail"):
        report.outcome, report.longrepr = "failed", f"--no-skips: {report.longrepr[2]}"
    return report
