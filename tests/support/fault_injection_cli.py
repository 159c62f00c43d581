"""The `simfuse` command, with a fault injection point in each band of a fusion.

The point is after a band's file is written and before it is published. The band appends its job,
index and process id to TRAP/caught, blocks while its index is at least TRAP/hold, and kills its
process if its index is TRAP/die. A file named after a job unblocks that job permanently.
"""

import math
import os
import signal
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from celery.signals import worker_process_init
from structlog.contextvars import get_contextvars

from simfuse.cli import app
from simfuse.store.blobs.local import BlobDirectory

CONTROL_DIRECTORY = Path(os.environ["TRAP"])
original_write = BlobDirectory.stage_files


def read_band_index(name):
    try:
        return int((CONTROL_DIRECTORY / name).read_text())
    except FileNotFoundError:
        return math.inf


@contextmanager
def write_with_faults(blob_directory):
    with original_write(blob_directory) as directory:
        yield directory
        if blob_directory.path.name == "bands":
            step = get_contextvars()
            with (CONTROL_DIRECTORY / "caught").open("a") as log_file:
                log_file.write(f"{step['job']} {step['part']} {os.getpid()}\n")
            while (
                step["part"] >= read_band_index("hold")
                and not (CONTROL_DIRECTORY / step["job"]).exists()
            ):
                time.sleep(0.02)
            if step["part"] == read_band_index("die"):
                os.kill(os.getpid(), signal.SIGKILL)


def force_ten_bands(**_):
    from simfuse.core.fusion.storage import cost_model

    cost_model.choose_step_count = lambda seconds: 10


BlobDirectory.stage_files = write_with_faults
if "worker" in sys.argv:
    worker_process_init.connect(force_ten_bands)  # the parent must not import it
else:
    force_ten_bands()
app()
