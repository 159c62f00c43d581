"""The entry point of the `simfuse` command."""

import atexit
import gc
import sys

lazy from simfuse.cli import app

LONG_RUNNING_COMMANDS = ("serve", "worker", "backup", "restore")


def main() -> None:
    """Run the command line."""
    if not any(command in LONG_RUNNING_COMMANDS for command in sys.argv[1:2]):
        # Garbage collection would otherwise take a quarter of a short command's time.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
    app(prog_name="simfuse")


if __name__ == "__main__":
    main()
