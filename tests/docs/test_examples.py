"""Every `python` and `bash` block of the README and the manual runs against the demo."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from simfuse.services.demo import prepare_demo
from simfuse.settings import Settings
from tests.support.paths import ROOT
from tests.support.servers import ADMIN_KEY, run_server_thread

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
CODE_BLOCK = re.compile(r"^```(python|bash)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
# Variables and functions are exported, so the page's next block can use them.
BASH_TEMPLATE = """set -aeuo pipefail
curl() {{ command curl --fail-with-body "$@"; }}
{code}
env -0 > {environment}
"""


def list_code_blocks(page):
    """Return each block's language, its code, and the number of lines before it."""
    text = page.read_text()
    return [
        (match[1], match[2], text.count("\n", 0, match.start(2)))
        for match in CODE_BLOCK.finditer(text)
    ]


def run_page(page, url, directory, monkeypatch):
    monkeypatch.chdir(directory)
    monkeypatch.setenv("SIMFUSE_URL", url)
    monkeypatch.setenv("SIMFUSE_KEY", ADMIN_KEY)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    namespace, environment = {"__name__": "example"}, dict(os.environ)
    for language, code, line_offset in list_code_blocks(page):
        location = f"{page.name}:{line_offset + 1}"
        assert not re.search(r"localhost|127\.0\.0\.1|:8000|SIMFUSE_URL=", code), (
            f"{location}: an executed block may call only $SIMFUSE_URL. Mark other blocks as `sh`."
        )
        if language == "python":
            exec(compile("\n" * line_offset + code, page, "exec"), namespace)
            continue
        script = BASH_TEMPLATE.format(code=code, environment=directory / ".environment")
        process = subprocess.run(
            ["bash", "-c", script],
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
        output = process.stdout[-2000:] + process.stderr[-2000:]
        assert process.returncode == 0, f"{location}\n{output}"
        assert '"status":"failed"' not in process.stdout, f"{location}\n{output}"
        entries = (directory / ".environment").read_text().split("\0")[:-1]
        environment = dict(entry.split("=", 1) for entry in entries)


@pytest.fixture(scope="module")
def demo_url(tmp_path_factory):
    with run_server_thread(data=tmp_path_factory.mktemp("demo")) as api:
        prepare_demo(api.context)
        yield str(api.base_url)


@pytest.mark.parametrize("page", list(filter(list_code_blocks, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, demo_url, tmp_path, monkeypatch):
    run_page(page, demo_url, tmp_path, monkeypatch)


@pytest.mark.parametrize(
    "code", ['curl -s "$SIMFUSE_URL/v1/datasets"', "false | cat\ntrue", "echo $UNSET"]
)
def test_broken_example_fails(code, demo_url, tmp_path, monkeypatch):
    page = tmp_path / "page.md"
    page.write_text(f"```bash\nfine=1\n```\n```bash\necho $fine\n```\n```bash\n{code}\n```\n")
    with pytest.raises(AssertionError, match=r"page\.md:8"):
        run_page(page, demo_url, tmp_path, monkeypatch)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for name, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (name or page.name)
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in {
                re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings
            }, name


def test_every_setting_is_documented():
    documented_names = set(re.findall(r"`(\w+)[`=]", "".join(page.read_text() for page in PAGES)))
    assert set(map(str.upper, Settings.model_fields)) <= documented_names
