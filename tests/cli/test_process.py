"""What only a real process shows: signals, crashes and its streams' encodings."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SHOP = """
from tests.cli.apps import make_bot
from warlock_adapters.sqlite import SqliteCheckpointer

bot = make_bot(SqliteCheckpointer("sessions.db", lease_seconds=1))
"""

pytestmark = pytest.mark.skipif(os.name == "nt", reason="sends POSIX signals")


@pytest.fixture
def start(tmp_path):
    (tmp_path / "shop.py").write_text(SHOP)

    @contextmanager
    def start(*arguments):
        with subprocess.Popen(
            [sys.executable, "-m", "warlock_graph.cli", *arguments],
            cwd=tmp_path,
            env={**os.environ, "PYTHONPATH": str(ROOT), "PYTHONIOENCODING": "ascii"},
            text=True,
            # A shell starts background jobs with SIGINT ignored, and children inherit that.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE),
        ) as process:
            try:
                yield process
            finally:
                process.kill()

    return start


def send(process, line):
    print(line, file=process.stdin, flush=True)


def wait_for(stream, text):
    assert any(text in line for line in iter(stream.readline, ""))


def test_ctrl_c_cancels_a_turn_and_at_the_prompt_leaves(start, bot):
    with start("chat", "shop:bot", "--session", "s") as chat:
        send(chat, "hang")
        wait_for(chat.stdout, "hanging")
        chat.send_signal(signal.SIGINT)
        wait_for(chat.stderr, "SUPERVISOR_CANCELLED")
        send(chat, "café")
        wait_for(chat.stdout, "after []")
        wait_for(chat.stdout, "turn 0")
        chat.send_signal(signal.SIGINT)

        assert (chat.wait(60), chat.stderr.read()) == (130, "")
    assert bot.sessions("idle") == ["s"]


def test_drain_takes_up_the_turn_of_a_killed_process(start, cli, bot):
    with start("run", "shop.py:bot", "hang", "--session", "s") as worker:
        wait_for(worker.stdout, "hanging")

    [result] = cli("sessions", "drain", "shop:bot", "--context", '"freed"', "--json").json

    assert (result["session_id"], result["input"], result["reply"]) == ("s", "hang", "freed")
    assert bot.sessions("idle") == ["s"]


def test_a_timeout_ends_the_process_even_if_an_intent_is_stuck(start):
    with start("run", "shop:bot", "hang", "--timeout", "1", "--json") as run:
        out, _ = run.communicate(timeout=120)

    assert (run.returncode, json.loads(out)["status"]) == (1, "cancelled")
