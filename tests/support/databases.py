"""A Postgres database that lasts as long as a fixture."""

from contextlib import contextmanager

import psycopg
from psycopg import sql
from psycopg.conninfo import conninfo_to_dict

from benchmarks.throwaway_postgres import new_database


@contextmanager
def empty_database(server_dsn):
    own = new_database(server_dsn)
    yield own
    with psycopg.connect(server_dsn, autocommit=True) as connection:
        name = sql.Identifier(conninfo_to_dict(own)["dbname"])
        connection.execute(sql.SQL("DROP DATABASE {} WITH (FORCE)").format(name))
