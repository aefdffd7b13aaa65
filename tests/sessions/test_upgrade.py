"""A deploy: workers of the first release and of this one, on the same tables."""

import io
import json
import os
import subprocess
import sys
import tarfile
from uuid import uuid4

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from tests.faults.database import FIRST_TABLES, query
from tests.faults.workers import open_store
from tests.release.pin import RELEASE
from tests.release.stores import restore
from tests.sessions.desk import CLEAN, outcome, said
from tests.sessions.golden.bot import golden_bot
from tests.sessions.test_stored_format import GOLDEN
from tests.support.processes import ROOT
from warlock_adapters.postgres import PostgresCheckpointer
from warlock_graph import Transcript

OLD_WORKER = """
import json, pathlib, runpy, sys
from warlock_adapters.postgres import PostgresCheckpointer
from warlock_adapters.sqlite import SqliteCheckpointer

definition, kind, place = sys.argv[1:]
with (SqliteCheckpointer if kind == "sqlite" else PostgresCheckpointer)(place) as store:
    bot = runpy.run_path(definition)["golden_bot"](store, lambda *_: None)
    results = [*bot.drain(), *(bot.execute("old", session_id=each) for each in ("crashed", "new", "idle"))]
print(json.dumps([str(each.error or each.reply) for each in results]))
"""


def quiet(checkpointer):
    return golden_bot(checkpointer, lambda *_: None, transcript=Transcript())


def format_1(kind, place):
    restore(kind, place, (GOLDEN / "format_1" / f"{kind}.sql").read_text(encoding="utf-8"))
    return place


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    command = ["git", "archive", RELEASE, "warlock_graph", "adapters"]
    if (archive := subprocess.run(command, cwd=ROOT, capture_output=True)).returncode:
        pytest.skip("The first release's commit is not in this clone.")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder := tmp_path_factory.mktemp("released"), filter="data")
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_a_released_worker_serves_format_1_on_the_new_tables_and_refuses_format_2(kind, released, request, tmp_path):
    place = format_1(kind, tmp_path / "s.db" if kind == "sqlite" else request.getfixturevalue("dsn"))
    with open_store(place) as checkpointer:
        bot = quiet(checkpointer)
        bot.execute("upgraded", session_id="idle").raise_for_error()
        command = [sys.executable, "-c", OLD_WORKER, GOLDEN / "bot.py", kind, place]
        env = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [released, released / "adapters"]))}

        *served, refused = json.loads(subprocess.check_output(command, cwd=released, env=env))

        assert served == ["re: fatal", "re: old", "re: old"]
        assert "stored in format 2" in refused and "Upgrade warlock-graph" in refused
        assert said(bot, "idle") == ["upgraded", "re: upgraded"]
        assert bot.execute("newer", session_id="new").state.notes == ["old", "newer"]


def test_a_role_that_may_not_add_the_tables_is_told_the_one_step(dsn, form):
    role = f"worker_{uuid4().hex[:12]}"
    with psycopg.connect(format_1("postgres", dsn), autocommit=True) as owner:
        owner.execute(f"CREATE ROLE {role} LOGIN PASSWORD 'test'")
        try:
            owner.execute("REVOKE CREATE ON SCHEMA public FROM PUBLIC")
            owner.execute(f"GRANT SELECT, INSERT, UPDATE, DELETE ON {', '.join(FIRST_TABLES)} TO {role}")
            owner.execute(f"GRANT SELECT ON checkpoint_migrations TO {role}")
            with PostgresCheckpointer(make_conninfo(dsn, user=role, password="test")) as limited:
                bot = form(quiet(limited))
                assert "PostgresCheckpointer(dsn).setup()" in str(bot.execute("hi", session_id="idle").error)
                with PostgresCheckpointer(dsn) as privileged:
                    form(privileged).setup()
                assert (outcome(bot.execute("hi", session_id="idle")), said(bot, "idle")) == (CLEAN, ["hi", "re: hi"])
        finally:
            owner.execute(f"DROP OWNED BY {role}")
            owner.execute(f"DROP ROLE {role}")


@pytest.mark.parametrize(
    "age", ["SELECT 1", "DELETE FROM checkpoint_migrations WHERE v > 8", "DROP TABLE warlock_sessions"]
)
def test_tables_that_are_further_down_the_search_path_are_used(dsn, age):
    with psycopg.connect(format_1("postgres", dsn)) as owner:
        owner.execute(f"CREATE SCHEMA app; {age}")
    with PostgresCheckpointer(make_conninfo(dsn, options="-c search_path=app,public")) as checkpointer:
        assert quiet(checkpointer).execute("more", session_id="idle").state.notes == ["hello", "more"]
    assert query(dsn, "SELECT tablename FROM pg_tables WHERE schemaname = 'app' AND tablename ~ 'checkpoint'") == []
