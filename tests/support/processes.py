"""Examples and servers as real processes, on loopback."""

import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from benchmarks.throwaway_postgres import free_port

ROOT = Path(__file__).parents[2]
PATIENCE = 120  # Seconds. Only a broken run waits this long.


def environment(**extra):
    return {**os.environ, "PYTHONPATH": str(ROOT), "NO_PROXY": "127.0.0.1", **extra}


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def wait_until(condition, process=None, log=None):
    """Poll for something that another process does, and that has no event to wait on."""
    deadline = time.monotonic() + PATIENCE
    while not condition():
        alive = process is None or process.poll() is None
        assert alive and time.monotonic() < deadline, log.read_text() if log else "It never happened."
        time.sleep(0.05)


@contextmanager
def serving(arguments, folder, **extra):
    """Runs `python -m <arguments> --port N` in `folder`, and gives its URL and its log."""
    port, log = free_port(), folder / "server.log"
    command = [sys.executable, "-m", *arguments, "--port", str(port)]
    with log.open("w") as output:
        process = subprocess.Popen(command, cwd=folder, env=environment(**extra), stdout=output, stderr=output)
    try:
        wait_until(lambda: is_listening(port), process, log)
        yield f"http://127.0.0.1:{port}", log
    finally:
        kill(process)


def kill(process):
    """Kills a process that a test started, and the processes that it started, each by its id."""
    if process.poll() is None:  # Until it is reaped, its id cannot pass to another process.
        children = psutil.Process(process.pid).children(recursive=True)
        process.kill()
        for child in children:
            with suppress(psutil.NoSuchProcess):
                child.kill()  # psutil refuses an id that has been reused.
    process.wait()
