"""Writes the golden fixtures of the present stored format: python -m tests.sessions.golden.make

It needs Postgres and faketime (Debian: apt-get install postgresql faketime). Checkpoint ids are clock readings, and a
session from the future is refused, so everything runs at a date that every machine has passed.
Once a format is released, its fixtures must stay as they are.
"""

import multiprocessing
import os
import re
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from langchain_core.messages import HumanMessage

from benchmarks.throwaway_postgres import ThrowawayPostgres, find_binaries
from tests.sessions.golden.bot import IMAGE, PATCH, golden_bot
from warlock_adapters.postgres import PostgresCheckpointer
from warlock_adapters.sqlite import SqliteCheckpointer
from warlock_graph import Summarize, Transcript
from warlock_graph._state.records import FORMAT

FOLDER = Path(__file__).parent / f"format_{FORMAT}"


def misbehave(intent, ctx):
    if (intent, ctx.input) == ("answer", "bad"):
        raise RuntimeError("out of order")
    if (intent, ctx.input) == ("answer", "fatal"):
        os.kill(os.getpid(), signal.SIGKILL)


def live_and_die(checkpointer_class, place):
    summarize = Summarize(after_turns=99, keep=1, summarizer=lambda _: "a memo")
    bot = golden_bot(checkpointer_class(place), misbehave, transcript=Transcript(), summarize=summarize)
    for session_id in ("idle", "paused", "crashed"):
        bot.execute("hello", session_id=session_id, turn_id="first", state=PATCH).raise_for_error()
    bot.update("idle", messages=[("assistant", "from a person")])
    bot.compact(session_id="idle")
    bot.execute("bad", session_id="idle", turn_id="second")
    (question,) = bot.execute("refund", session_id="paused", turn_id="second").interrupts
    bot.resume("paused", answers={question.id: "approved"}).raise_for_error()
    bot.execute(HumanMessage([{"type": "text", "text": "fatal"}, IMAGE]), session_id="crashed", turn_id="second")


def fill(checkpointer_class, place):
    worker = multiprocessing.get_context("spawn").Process(target=live_and_die, args=(checkpointer_class, place))
    worker.start()
    worker.join()
    if worker.exitcode != -signal.SIGKILL:
        sys.exit(f"The worker should have been killed, but ended with {worker.exitcode}.")


def sqlite_dump():
    with tempfile.TemporaryDirectory() as folder:
        fill(SqliteCheckpointer, path := Path(folder) / "golden.db")
        with closing(sqlite3.connect(path)) as database:
            return list(database.iterdump())


def postgres_dump():
    with ThrowawayPostgres() as server:
        fill(PostgresCheckpointer, server.dsn)
        command = [find_binaries() / "pg_dump", "--column-inserts", "--no-owner", "--no-privileges", server.dsn]
        dump = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    # Settings and psql commands differ between Postgres versions.
    return [line for line in dump.splitlines() if not re.match(r"$|--|SET |SELECT pg_catalog|\\", line)]


def main():
    if "FAKETIME" not in os.environ:
        if shutil.which("faketime") is None:
            sys.exit("Install faketime first (Debian: apt-get install faketime).")
        command = ["faketime", "--exclude-monotonic", "2025-01-01 12:00:00 UTC", sys.executable, "-m", __spec__.name]
        os.execvp("faketime", command)
    os.environ.pop("FAKETIME_SHARED", None)  # Postgres may run as another user, who cannot open that shared memory.
    FOLDER.mkdir(exist_ok=True)
    for name, dump in (("sqlite", sqlite_dump), ("postgres", postgres_dump)):
        (FOLDER / f"{name}.sql").write_text("\n".join(dump()) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
