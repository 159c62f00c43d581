"""`COMMAND` runs `simfuse` with limits on memory and CPU time."""

import resource
import runpy
import sys

MEMORY_BYTES = 2 * 2**30
CPU_SECONDS = 240  # most of it for compiling the kernels on a first run
COMMAND = (sys.executable, __file__)

if __name__ == "__main__":
    del sys.path[0]  # this file's directory
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
    runpy.run_module("simfuse", run_name="__main__")
