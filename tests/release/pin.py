"""Has the released code write what is in `pinned/`: python -m tests.release.pin

It needs git, Postgres and faketime (Debian: apt-get install postgresql faketime). Checkpoint ids are clock readings,
and a session from the future is refused, so everything runs at a date that every machine has passed.
"""

import gzip
import json
import multiprocessing
import os
import re
import select
import signal
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from functools import partial
from pathlib import Path

import warlock_graph
from benchmarks.throwaway_postgres import ThrowawayPostgres, find_binaries, new_database
from tests.release.bot import MESSAGES, go_on, shop
from tests.release.stores import CHECKPOINTERS, restore
from tests.release.surface import surface

RELEASE = "402a5fd"
ROOT = Path(__file__).parents[2]
PINNED = Path(__file__).parent / "pinned"


def die():
    # Gives other branches a second to finish and be saved, as `sessions.json` shows. faketime breaks `time.sleep`.
    select.select([], [], [], 1)
    os.kill(os.getpid(), signal.SIGKILL)


def live(kind, place, session_id, log):
    def record(step, key):
        with log.open("a") as file:
            print(json.dumps([step, key]), file=file)

    with CHECKPOINTERS[kind](place, lease_seconds=2) as checkpointer:
        bot = shop(checkpointer, record, die)
        bot.execute("note", session_id=session_id, turn_id="first").raise_for_error()
        log.unlink()
        result = bot.execute(MESSAGES[session_id], session_id=session_id, turn_id="second")
        result.raise_for_error()
        if session_id.startswith("crashed"):
            bot.resume(session_id, answers={each.id: "approved" for each in result.interrupts})


def fill(kind, place, session_id, log):
    """Runs one session in a process of its own, and gives the steps of its second turn."""
    worker = multiprocessing.get_context("fork").Process(target=live, args=(kind, place, session_id, log))
    worker.start()
    worker.join()
    assert worker.exitcode == (-signal.SIGKILL if session_id.startswith("crashed") else 0), session_id
    return [json.loads(line) for line in log.read_text().splitlines()]


def dump(kind, place):
    if kind == "sqlite":
        with closing(sqlite3.connect(place)) as database:
            return "\n".join(database.iterdump())
    command = [find_binaries() / "pg_dump", "--column-inserts", "--no-owner", "--no-privileges", place]
    lines = subprocess.check_output(command, text=True).splitlines()
    # Settings and psql commands differ between Postgres versions.
    return "\n".join(line for line in lines if not re.match(r"$|--|SET |SELECT pg_catalog|\\", line))


def stories(kind, place, steps):
    """What the release itself does with its stored sessions, which is what later code is held to."""
    with CHECKPOINTERS[kind](place) as checkpointer:
        bot, found = shop(checkpointer, print), {}
        for session_id in MESSAGES:
            asked = [each.id for each in bot.resume(session_id).interrupts] if session_id.startswith("paused") else []
            story = go_on(partial(shop, checkpointer), session_id, asked)
            found[session_id] = {"steps so far": steps[session_id], "question ids": asked, "story": story}
        return found


def pin(folder):
    sessions = {}
    with ThrowawayPostgres() as server:
        places = {"sqlite": (folder / "a.db", folder / "b.db"), "postgres": (server.dsn, new_database(server.dsn))}
        steps = {
            kind: {each: fill(kind, place, each, folder / "steps") for each in MESSAGES}
            for kind, (place, _) in places.items()
        }
        for kind, (place, copy) in places.items():
            text = dump(kind, place)
            (PINNED / f"{kind}.sql.gz").write_bytes(gzip.compress(text.encode(), mtime=0))
            restore(kind, copy, text)
            sessions[kind] = stories(kind, copy, steps[kind])
    for name, data in (("sessions", sessions), ("surface", surface(folder))):
        (PINNED / f"{name}.json").write_text(_lines(data) + "\n")


def _lines(data, indent=""):
    """JSON in which whatever fits on a line has one."""
    if len(flat := json.dumps(data)) <= 110 or not isinstance(data, dict):
        return flat
    parts = (f"{indent} {json.dumps(key)}: {_lines(part, indent + ' ')}" for key, part in data.items())
    return "{\n" + ",\n".join(parts) + f"\n{indent}}}"


def main():
    if len(sys.argv) > 1:
        assert Path(warlock_graph.__file__).is_relative_to(sys.argv[1])
        os.environ.pop("FAKETIME_SHARED", None)  # Postgres may run as another user, who cannot open that memory.
        return pin(Path(sys.argv[1]))
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", RELEASE, "warlock_graph", "adapters"], cwd=ROOT)
        subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
        paths = os.pathsep.join([folder, f"{folder}/adapters", str(ROOT)])
        in_the_past = ["faketime", "--exclude-monotonic", "2025-01-01 12:00:00 UTC"]
        command = [*in_the_past, sys.executable, "-m", __spec__.name, folder]
        return subprocess.run(command, cwd=folder, env=os.environ | {"PYTHONPATH": paths}, check=False).returncode


if __name__ == "__main__":
    sys.exit(main())
