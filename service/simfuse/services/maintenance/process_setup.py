"""Choose numba's cache directory, and load the kernels before the first job needs them."""

import os
from pathlib import Path
from tempfile import TemporaryFile

import structlog

from simfuse.settings import Settings
lazy from simfuse.core.library.warmup import warm_up
lazy from simfuse.services.context import Context


def configure_kernel_cache(settings: Settings) -> None:
    """Make numba cache in the data directory if its defaults are not writable.

    Call this before numba is imported.
    """
    package_cache = Path(__file__).parents[2] / "core" / "__pycache__"
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "numba")  # noqa: PTH111
    if not (_is_writable(package_cache) or _is_writable(user_cache)):
        os.environ.setdefault("NUMBA_CACHE_DIR", str(settings.data.absolute() / "kernels"))


def load_kernels(context: Context) -> None:
    """Compile or load the kernels if `settings.warm_up` is set, and then let jobs start."""
    if context.settings.warm_up and not context.kernels_loaded.is_set():
        warm_up()
        structlog.get_logger().info("kernels loaded")
    context.kernels_loaded.set()
    context.wake_workers()


def _is_writable(directory: Path) -> bool:
    try:
        directory.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=directory).close()
    except OSError:
        return False
    return True
