from contextlib import AsyncExitStack

import pytest
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from psycopg_pool import AsyncConnectionPool, ConnectionPool

from tests.sessions.desk import Desk
from tests.sessions.stores import CONTRACT, Loop, PickySaver, Store
from tests.support.databases import empty_database
from warlock_adapters.postgres import PostgresCheckpointer
from warlock_adapters.sqlite import SqliteCheckpointer


@pytest.fixture(params=CONTRACT)
def store(request, loop):
    kind, mode = request.param.split("-")
    checkpointer, location = request.getfixturevalue(f"_{kind}")
    return Store(kind, checkpointer, location, loop if mode == "async" else None)


@pytest.fixture
def desk(store):
    return Desk(store)


@pytest.fixture(scope="session")
def loop():
    loop = Loop()
    yield loop
    loop.close()


@pytest.fixture(scope="session")
def _memory():
    return None, None


@pytest.fixture
def _plain():
    return PickySaver(), None


@pytest.fixture(scope="session")
def _sqlite(tmp_path_factory):
    path = tmp_path_factory.mktemp("sessions") / "sessions.db"
    with SqliteCheckpointer(path, lease_seconds=4) as checkpointer:
        yield checkpointer, path


@pytest.fixture(scope="session")
def _database(postgres_server):
    with empty_database(postgres_server) as own:
        yield own


@pytest.fixture(scope="session")
def _postgres(_database):
    with PostgresCheckpointer(_database, lease_seconds=4) as checkpointer:
        yield checkpointer, _database


@pytest.fixture(scope="session")
def _PostgresSaver(_database):
    with PostgresSaver.from_conn_string(_database) as saver:
        saver.setup()
        yield saver, _database


@pytest.fixture(scope="session")
def _AsyncPostgresSaver(_database, loop):
    stack = AsyncExitStack()
    saver = loop.run(stack.enter_async_context(AsyncPostgresSaver.from_conn_string(_database)))
    loop.run(saver.setup())
    yield saver, _database
    loop.run(stack.aclose())


@pytest.fixture(scope="session")
def _ConnectionPool(_database):
    with ConnectionPool(_database, min_size=1, max_size=2, open=False) as pool, PostgresCheckpointer(pool) as store:
        yield store, _database


@pytest.fixture(scope="session")
def _AsyncConnectionPool(_database, loop):
    async def opened():
        pool = await stack.enter_async_context(AsyncConnectionPool(_database, min_size=1, max_size=2, open=False))
        return await stack.enter_async_context(PostgresCheckpointer(pool))

    stack = AsyncExitStack()
    yield loop.run(opened()), _database
    loop.run(stack.aclose())
