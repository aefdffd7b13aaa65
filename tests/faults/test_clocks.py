"""One worker's clock is wrong, by faketime, and is then put right while the worker runs."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
from datetime import timedelta

import pytest

from tests.faults import bots
from tests.support.processes import ROOT
from warlock_adapters.postgres import PostgresCheckpointer
from warlock_graph import Transcript, WarlockError

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("faketime"), reason="No faketime (Debian: apt-get install faketime)."),
]

HOUR = 3600


def order(checkpointer):
    return bots.order(lambda _: None, lambda *_: None, checkpointer=checkpointer, transcript=Transcript())


async def obey(bot, text):
    """Gives the turn's index, or how many sessions expired, or the error."""
    try:
        if text == "expire":
            return await bot.aexpire(timedelta(minutes=30))
        result = await bot.aexecute(text, session_id="s", turn_id=text)
        result.raise_for_error()
    except WarlockError as error:
        return f"{error.code}: {error}"
    return result.turn_index


def serve(dsn):
    """Async, because faketime breaks `time.sleep`."""
    with PostgresCheckpointer(dsn) as checkpointer, asyncio.Runner() as runner:
        bot = order(checkpointer)
        for line in sys.stdin:
            print(json.dumps(runner.run(obey(bot, line.strip()))), flush=True)


@pytest.fixture
def skewed(dsn, tmp_path):
    """skewed(seconds, text) sets the worker's clock so far ahead, and sends it the text."""
    clock = tmp_path / "clock"
    clock.write_text("+0")
    settings = {"FAKETIME_TIMESTAMP_FILE": str(clock), "FAKETIME_NO_CACHE": "1", "FAKETIME_DONT_FAKE_MONOTONIC": "1"}
    # faketime loads its library, and sets a variable that would outrank the file.
    command = ["faketime", "-m", "-f", "+0", "env", "-u", "FAKETIME", sys.executable, "-c"]
    command += [f"import sys, {__name__} as own; own.serve(sys.argv[1])", dsn]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=ROOT, env=os.environ | settings, **pipes) as worker:

        def send(seconds, text):
            (tmp_path / "next").write_text(f"{seconds:+}")
            (tmp_path / "next").replace(clock)
            print(text, file=worker.stdin, flush=True)
            return json.loads(worker.stdout.readline())

        yield send


@pytest.fixture
def bot(dsn):
    with PostgresCheckpointer(dsn) as checkpointer:
        yield order(checkpointer)


def turn(bot, text):
    result = bot.execute(text, session_id="s", turn_id=text)
    result.raise_for_error()
    return result.turn_index


def test_workers_a_few_seconds_apart_take_turns_and_lose_none(skewed, bot):
    assert skewed(-2, "expire") == 0  # It has started.

    assert [turn(bot, "a"), skewed(-2, "b"), skewed(2, "c"), turn(bot, "d")] == [0, 1, 2, 3]

    assert bot.state("s").applied == [*"abcd"]


@pytest.mark.parametrize("seconds", [-HOUR, HOUR])
def test_a_worker_an_hour_out_is_refused_harms_no_session_and_goes_on_once_its_clock_is_right(skewed, bot, seconds):
    assert turn(bot, "a") == 0

    refusals = [skewed(seconds, "b"), skewed(seconds, "expire")]

    assert all(str(each).startswith("STORE_FAILED") and "clock" in each for each in refusals), refusals
    assert [turn(bot, "c"), skewed(0, "b"), turn(bot, "d"), skewed(0, "expire")] == [1, 2, 3, 0]
    assert bot.state("s").applied == [*"acbd"]
