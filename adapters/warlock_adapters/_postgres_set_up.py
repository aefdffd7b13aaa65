"""Makes the tables that a Postgres database lacks, beside those that it has."""

from typing import Any

from langgraph.checkpoint.postgres import PostgresSaver

from warlock_adapters._sql import Database, select
from warlock_adapters._statements import TABLES
from warlock_graph._langgraph import allow_set_up_in_transaction
from warlock_graph._runtime.drivers import Steps, native

_LOCK = 0x7761726C6F636B  # "warlock"
_SAVERS, _SESSIONS = "checkpoint_migrations", "warlock_sessions"

# Not `to_regclass`, whose cache may still miss a table that was made while this worker waited for the lock.
_SCHEMAS = """
    SELECT relname, quote_ident(nspname) FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
    WHERE relname = ANY(:names) AND nspname = ANY(current_schemas(false))
    ORDER BY array_position(current_schemas(false), nspname) DESC"""
_WORK_IN = "SELECT set_config('search_path', :schema, true)"
_GRANTS = f"""
    SELECT privilege_type, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END
    FROM pg_class, aclexplode(coalesce(relacl, acldefault('r', relowner))) WHERE oid = '{_SESSIONS}'::regclass"""


def is_set_up(database: Database) -> Steps[bool]:
    """Asked first, so that a role which may not create tables can use them once they exist."""
    schemas = yield from _schemas(database)
    return len(schemas) == len(TABLES) + 1 and (yield from _is_migrated(database))


def set_up(database: Database) -> Steps[None]:
    """For one transaction. Its lock makes workers that start together take turns, through PgBouncer too."""
    yield from database.send("SELECT pg_advisory_xact_lock(:key)", key=_LOCK)
    schemas = yield from _schemas(database)
    if not (_SAVERS in schemas and (yield from _is_migrated(database))):
        yield from _work_in(database, schemas.get(_SAVERS))
        saver: Any = database.saver
        allow_set_up_in_transaction(saver)
        yield from native(saver.setup)
    yield from _work_in(database, schemas.get(_SESSIONS))
    # Whoever may use the sessions may use the tables that an upgrade adds.
    grants = (yield from select(database, _GRANTS)) if _SESSIONS in schemas else []
    for table in (table for table in TABLES if table not in schemas):
        for statement in (*TABLES[table], *(f"GRANT {what} ON {table} TO {role}" for what, role in grants)):
            yield from database.send(statement)


def _schemas(database: Database) -> Steps[dict[str, str]]:
    """Where the search path finds each of the tables."""
    return dict((yield from select(database, _SCHEMAS, names=[_SAVERS, *TABLES])))


def _is_migrated(database: Database) -> Steps[bool]:
    latest = len(PostgresSaver.MIGRATIONS) - 1
    return bool((yield from select(database, f"SELECT FROM {_SAVERS} WHERE v = :latest", latest=latest)))


def _work_in(database: Database, schema: str | None) -> Steps[None]:
    """CREATE TABLE IF NOT EXISTS looks only in the path's first schema, where a new table would hide the one in use."""
    if schema is not None:
        yield from database.send(_WORK_IN, schema=schema)
