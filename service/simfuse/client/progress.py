"""A progress bar on standard error."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

lazy from rich import progress
lazy from rich.console import Console

# Takes the completed fraction. At 0 and 1 the bar is indeterminate, as the server is then working.
ProgressCallback = Callable[[float], None]


def is_interactive() -> bool:
    """Return whether the process runs in a notebook or writes standard error to a terminal."""
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


@contextmanager
def show_progress(label: str, *, enabled: bool) -> Iterator[ProgressCallback]:
    """Yield a callback that updates a progress bar, or does nothing unless `enabled`."""
    if not enabled:
        yield lambda _: None
        return
    columns = (
        progress.TextColumn(label, markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
    )
    console = Console(stderr=True)
    with progress.Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        bar.add_task(label, total=None)

        def report_progress(fraction: float) -> None:
            task = bar.tasks[0]
            task.total, task.completed = (1 if 0 < fraction < 1 else None), fraction

        yield report_progress
