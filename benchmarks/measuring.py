"""Times whole processes."""

import os
import subprocess
import sys
import time

PYTHON = [sys.executable]
COMMAND = [*PYTHON, "-m", "dsmr_formal"]


def process(command, **options):
    """The seconds, the peak memory in MB, and the standard output."""
    began = time.perf_counter()
    child = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, **options)
    output = child.stdout.read()
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), command)
    return time.perf_counter() - began, usage.ru_maxrss / 1024, output.decode()


def timed(function):
    """The seconds and the value."""
    began = time.perf_counter()
    value = function()
    return time.perf_counter() - began, value


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*names):
    print()
    row(*names)
    row(*["---"] * len(names))
