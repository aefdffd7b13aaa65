import os
import signal
from pathlib import Path

import psycopg
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler
from psycopg import sql
from pydantic import BaseModel

from tests.faults.workers import PATIENCE, processes


class Replied(BaseModel):
    reply: str = ""


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def in_a_process(function, *args):
    """Gives its exit code."""
    process = processes.Process(target=function, args=args, daemon=True)
    process.start()
    process.join(PATIENCE)
    return process.exitcode


def dump(location):
    """All that a database holds. For SQLite that is its files, and so deleted rows too."""
    if isinstance(location, Path):
        return repr([file.read_bytes() for file in location.parent.glob(f"{location.name}*")])
    with psycopg.connect(location) as database:
        tables = database.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'public'").fetchall()
        select = sql.SQL("SELECT * FROM {}")
        return repr([database.execute(select.format(sql.Identifier(name))).fetchall() for (name,) in tables])


class Trace(RunCollectorCallbackHandler):
    """What LangSmith would be sent."""

    @property
    def config(self):
        return {"callbacks": [self]}

    def holding(self, text):
        """The names of the runs that show the text."""

        def walk(runs):
            for run in runs:
                if text in repr([run.inputs, run.outputs, run.error, run.extra, run.events]):
                    yield run.name
                yield from walk(run.child_runs)

        return list(walk(self.traced_runs))
