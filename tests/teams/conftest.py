import os
from pathlib import Path

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from benchmarks.throwaway_postgres import ThrowawayPostgres
from tests.support.databases import empty_database
from warlock_adapters.postgres import PostgresCheckpointer
from warlock_adapters.sqlite import SqliteCheckpointer


@pytest.fixture(params=["plain", "sqlite", "postgres"])
def checkpointer(request, tmp_path):
    """One that several orchestrators can share, as several workers would."""
    if request.param == "plain":
        yield InMemorySaver()
        return
    is_file = request.param == "sqlite"
    with (
        SqliteCheckpointer(tmp_path / "s.db")
        if is_file
        else PostgresCheckpointer(request.getfixturevalue("dsn")) as own
    ):
        yield own


@pytest.fixture(scope="session")
def vector_server():
    """A Postgres with pgvector, which a store with an index needs."""
    if not (binaries := os.environ.get("WARLOCK_TEST_PGVECTOR_BIN")):
        pytest.skip("Set WARLOCK_TEST_PGVECTOR_BIN to the folder of a Postgres' programs that has pgvector.")
    with ThrowawayPostgres(Path(binaries), fsync="off") as server:
        yield server.dsn


@pytest.fixture
def vector_dsn(vector_server):
    with empty_database(vector_server) as own:
        yield own
