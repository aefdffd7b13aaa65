"""The `warlock-graph` command."""

import io
import os
import signal
import sys

INTERRUPTED = 130


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(errors="replace")
    try:
        from warlock_graph.cli.app import run_command

        status = run_command(sys.argv[1:])
    except KeyboardInterrupt:
        status = INTERRUPTED
    # At exit Python waits for threads, and a cancelled intent's function may still be running in one.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if status == INTERRUPTED:
        sys.stdout.flush()
        os._exit(status)
    sys.exit(status)
