"""Databases filled from a dump."""

import sqlite3
from contextlib import closing

import psycopg

from warlock_adapters.postgres import PostgresCheckpointer
from warlock_adapters.sqlite import SqliteCheckpointer

CHECKPOINTERS = {"sqlite": SqliteCheckpointer, "postgres": PostgresCheckpointer}


def restore(kind, place, dump):
    """`place` is the path of a new file, or the DSN of an empty database."""
    if kind == "sqlite":
        with closing(sqlite3.connect(place)) as database:
            database.executescript(dump)
    else:
        with psycopg.connect(place) as database:
            database.execute(dump)
