"""A cached kernel is compiled again when, and only when, code that it depends on changes."""

import sys
from importlib import import_module

import pytest

SOURCES = {
    "__init__": "",
    "main": """
from kernel_sample import limits
from kernel_sample.helpers import scale
from kernel_sample.intrinsics import get_increment
from kernel_sample.offsets import OFFSET, TABLE
from kernel_sample.unrelated import get_label
from simfuse.core.utils.jit import kernel

@kernel
def compute(x):
    return _apply_scale(x) + get_increment() + OFFSET + TABLE[0] + limits.LIMIT

@kernel
def _apply_scale(x):
    return scale(x)
""",
    "helpers": """
from kernel_sample.factors import FACTOR
from simfuse.core.utils.jit import inlined

@inlined
def scale(x):
    return x * FACTOR + 0
""",
    "intrinsics": """
from numba import types
from numba.extending import intrinsic

@intrinsic
def get_increment(_):
    return types.int64(), lambda context, *_: context.get_constant(types.int64, 0)
""",
    "factors": "FACTOR = 1",
    "offsets": "import numpy\nOFFSET = 0\nTABLE = numpy.array([0])",
    "limits": "LIMIT = 0",
    "unrelated": "def get_label(): return 'before'",
}


def unload_package():
    for name in [name for name in sys.modules if name.startswith("kernel_sample")]:
        del sys.modules[name]


def import_kernel():
    """Import the sample kernel from its source files, as a new process would."""
    unload_package()
    return import_module("kernel_sample.main").compute


def edit_module(directory, module, old, new):
    path = directory / f"{module}.py"
    path.write_text(path.read_text().replace(old, new))


@pytest.fixture
def package_directory(tmp_path, monkeypatch):
    directory = tmp_path / "kernel_sample"
    directory.mkdir()
    for name, source in SOURCES.items():
        (directory / f"{name}.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield directory
    unload_package()


@pytest.mark.parametrize(
    ("module", "old", "new"),
    [
        pytest.param("helpers", "+ 0", "+ 1", id="inlined helper"),
        pytest.param("intrinsics", "int64, 0", "int64, 1", id="intrinsic"),
        pytest.param("factors", "1", "2", id="constant of a helper"),
        pytest.param("offsets", "OFFSET = 0", "OFFSET = 1", id="imported constant"),
        pytest.param("offsets", "[0]", "[1]", id="imported array"),
        pytest.param("limits", "0", "1", id="module attribute"),
    ],
)
def test_edit_of_a_dependency_recompiles(package_directory, module, old, new):
    assert import_kernel()(1) == 1
    edit_module(package_directory, module, old, new)
    assert import_kernel()(1) == 2


def test_unrelated_edit_recompiles_nothing(package_directory):
    import_kernel()(1)
    edit_module(package_directory, "unrelated", "before", "after")
    compute = import_kernel()
    compute(1)
    assert (len(compute.stats.cache_hits), len(compute.stats.cache_misses)) == (1, 0)


def test_upgrade_under_a_running_process_does_not_cache_old_code(package_directory):
    old_kernel = import_kernel()
    edit_module(package_directory, "helpers", "+ 0", "+ 1")
    assert old_kernel(1) == 1
    assert import_kernel()(1) == 2
