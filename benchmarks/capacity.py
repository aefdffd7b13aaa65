"""What a turn asks of Postgres, and so how many turns one server could take from any number of workers."""

import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import psycopg
from psycopg.conninfo import make_conninfo

from benchmarks.contenders import orchestrator
from benchmarks.delay_proxy import delay_proxy
from benchmarks.measuring import figure, interleaved, turn
from benchmarks.throwaway_postgres import ThrowawayPostgres, new_database
from warlock_adapters.postgres import PostgresCheckpointer

_DELAY = 0.05
_WORKERS = 4


def database_cost(postgres: ThrowawayPostgres, scale: float) -> bool:
    """A durable turn's round trips and database time; with the cores for it, four processes against one"""
    dsn, turns = new_database(postgres.dsn), max(20, int(300 * scale))
    with PostgresCheckpointer(dsn) as checkpointer, psycopg.connect(dsn, autocommit=True) as watcher:
        bot = orchestrator(checkpointer)
        for _ in range(105):
            turn(bot, "one")
        before = _server_seconds(watcher)
        for _ in range(turns):
            turn(bot, "one")
        seconds = (_server_seconds(watcher) - before) / turns
        with delay_proxy(postgres.port, _DELAY) as port, PostgresCheckpointer(make_conninfo(dsn, port=port)) as distant:
            far = orchestrator(distant)
            times = interleaved({"near": lambda: turn(bot, "one"), "50 ms away": lambda: turn(far, "one")}, 5)
    figure("round trips a turn", f"{(times['50 ms away'] - times['near']) / (1000 * _DELAY):.0f}")
    figure("Postgres' CPU time a turn", f"{1000 * seconds:.2f} ms, so {1 / seconds:.0f} turns/s for each of its cores")
    if (os.cpu_count() or 1) > _WORKERS:
        figure("four processes against one", f"{_rate(dsn, _WORKERS, turns) / _rate(dsn, 1, turns):.2f} x")
    return True


def _server_seconds(connection: psycopg.Connection[tuple[int]]) -> float:
    """The CPU time of the server's processes so far. It reads /proc, and so needs Linux."""
    pids = [pid for (pid,) in connection.execute("SELECT pid FROM pg_stat_activity")]
    return sum(int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) for pid in pids) / 1e9


def _rate(dsn: str, workers: int, turns: int) -> float:
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        return sum(pool.map(_turns_a_second, [dsn] * workers, [turns] * workers))


def _turns_a_second(dsn: str, turns: int) -> float:
    with PostgresCheckpointer(dsn) as checkpointer:
        bot, started = orchestrator(checkpointer), time.perf_counter()
        for _ in range(turns):
            turn(bot, f"worker {os.getpid()}")
        return turns / (time.perf_counter() - started)
