"""Install the project as users do, outside the checkout. `make test-install` runs these."""

import os
import shutil
import subprocess
import sys
import tomllib

import numpy as np
import pytest

from tests.support.api_requests import compute_resource
from tests.support.datasets.basic import create_basic_dataset, get_matrix_bytes
from tests.support.paths import ROOT
from tests.support.servers import ADMIN_KEY, run_server_process

pytestmark = [pytest.mark.install, pytest.mark.timeout(900)]


CLIENT_PROGRAM = """
from importlib.metadata import distributions
from simfuse import Client

dataset = Client().dataset("light", create=True)
dataset.load_tuples({id_: {"PSA": [[0, value]]} for id_, value in zip("abc", [4, 5, 19])})
print(dataset.fuse().neighbors("a", k=1)[0]["id"], len(list(distributions())))
"""


def run_uv(*arguments):
    program = shutil.which("uv", path=f"{ROOT / '.tools/bin'}{os.pathsep}{os.environ['PATH']}")
    environment = {name: value for name, value in os.environ.items() if name != "UV_NO_BUILD"}
    subprocess.run([program, "--quiet", *map(str, arguments)], check=True, env=environment)


@pytest.fixture
def install(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)

    def install(source):
        run_uv("venv", "--python", sys.executable, "environment")
        run_uv("pip", "install", "--python", "environment", source)
        return tmp_path / "environment"

    return install


def assert_fusion_matches(api, expected):
    """Compare with a tolerance, because the installation has the newest library versions."""
    for name, actual in get_matrix_bytes(
        api, compute_resource(api, create_basic_dataset(api), "fusions")
    ).items():
        pair = (np.frombuffer(values, np.float32) for values in (actual, expected[name]))
        np.testing.assert_allclose(*pair, atol=1e-5)


def test_install_from_git_url(install, tmp_path, expected_matrices):
    command = [install(f"git+file://{ROOT}") / "bin/simfuse"]
    with run_server_process(tmp_path / "data", command=command) as api:
        assert_fusion_matches(api, expected_matrices)


def test_wheel_needs_only_writable_data_directory(install, tmp_path, expected_matrices):
    run_uv("build", "--out-dir", "dist", ROOT)
    environment = install(next(tmp_path.glob("dist/*.whl")))
    # A file at the directory's path also blocks root, which permissions would not.
    for package in environment.glob("lib/*/site-packages/simfuse/**/__init__.py"):
        (package.parent / "__pycache__").touch()
    (home := tmp_path / "home").touch()
    command = ["env", "-u", "XDG_CACHE_HOME", f"HOME={home}", environment / "bin/simfuse"]
    with run_server_process(tmp_path / "data", command=command, warm_up=True) as api:
        assert list(tmp_path.glob("data/kernels/*/*.nbc")), "ready before it had compiled"
        assert_fusion_matches(api, expected_matrices)
        assert api.get("/docs").status_code == 200


def test_locked_dependencies_have_wheels_for_glibc_2_28(tmp_path):
    requirements = tmp_path / "requirements.txt"
    run_uv(
        "export", "--project", ROOT, "--frozen", "--no-emit-project", "--output-file", requirements
    )
    run_uv(
        *("pip", "install", "--dry-run", "--python", sys.executable, "--target", tmp_path / "new"),
        *("--only-binary", ":all:", "--python-platform", "x86_64-manylinux_2_28"),
        *("--requirements", requirements),
    )
    assert "numba==" in requirements.read_text()


def test_client_distribution_works_without_heavy_dependencies(install, tmp_path, api):
    run_uv("build", "--out-dir", "dist", ROOT / "clients/python")
    environment = install(next(tmp_path.glob("dist/*.whl")))
    variables = {"SIMFUSE_URL": str(api.base_url), "SIMFUSE_KEY": ADMIN_KEY}
    command = [environment / "bin/python", "-c", CLIENT_PROGRAM]
    nearest_id, package_count = subprocess.check_output(command, env=variables, text=True).split()
    assert nearest_id == "b"
    assert int(package_count) <= 10


def test_client_distribution_has_service_version():
    service, client = (
        tomllib.loads((directory / "pyproject.toml").read_text())["project"]["version"]
        for directory in (ROOT, ROOT / "clients/python")
    )
    assert client == service
