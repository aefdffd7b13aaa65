import io
import json
import sys
from types import SimpleNamespace
from typing import NamedTuple

import pytest

from tests.cli.apps import make_bot
from warlock_adapters.sqlite import SqliteCheckpointer
from warlock_graph.cli.app import run_command


class Ran(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def json_lines(self):
        return [json.loads(line) for line in self.out.splitlines()]

    @property
    def mistake(self):
        """The one line that a refused command writes."""
        assert (self.status, self.out, self.err.count("\n")) == (2, "", 1)
        return self.err


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """Runs a command line in this process, from an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE", "WARLOCK_TRACEBACK"):
        monkeypatch.delenv(name, raising=False)

    def run(*arguments, typed=""):
        monkeypatch.setattr(sys, "stdin", io.StringIO(typed))
        return Ran(run_command(arguments), *capsys.readouterr())

    return run


@pytest.fixture
def bot(monkeypatch, tmp_path):
    """An orchestrator on SQLite, which the command finds as `shop:bot`."""
    with SqliteCheckpointer(tmp_path / "sessions.db") as store:
        made = make_bot(store)
        monkeypatch.setitem(sys.modules, "shop", SimpleNamespace(bot=made))
        yield made
