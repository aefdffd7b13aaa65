import os
import re
import subprocess
import sys

import pytest

from examples.refund_bot import build
from tests.support.openai_server import OpenAIServer
from tests.support.processes import ROOT

EVERYTHING = ["classify", "lookup", "decide", "compose"]


@pytest.fixture
def say(form):
    bot = form(build())

    def turn(message, **options):
        result = bot.execute(message, session_id="s", **options)
        result.raise_for_error()
        return [name for (name,) in result.report.path], result.reply

    return turn


def story(folder, env):
    line, env = [sys.executable, "-m", "examples.refund_bot"], os.environ | env | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run(line, cwd=folder, env=env, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.findall(r"Path: +(.*)", done.stdout) == [" -> ".join(EVERYTHING), "compose", "compose", "compose"]
    return done.stdout


@pytest.mark.parametrize("store", ["sqlite", "postgres"])
def test_the_story_survives_its_kill(store, tmp_path, request):
    printed = story(tmp_path, {"DATABASE_URL": request.getfixturevalue("dsn")} if store == "postgres" else {})
    assert "A-7711" in printed.partition("was killed")[2]
    assert "became one memo" in printed
    assert list(tmp_path.iterdir()) == []


def test_with_a_key_the_story_uses_models(tmp_path):
    with OpenAIServer(lambda request: {"category": "refund"} if request.schema else "From the model.") as server:
        assert story(tmp_path, server.env).count("From the model.") == 4
    assert sum(request.schema is not None for request in server.requests) == 1


def test_a_follow_up_only_composes_and_gets_a_new_reply(say):
    path, first = say("I would like a refund for order A-7711.")
    assert path == EVERYTHING
    path, second = say("Yes please. How long does the refund take?")
    assert (path, second != first, "business days" in second) == (["compose"], True, True)


@pytest.mark.parametrize("message", ["Where is order A-7712?", "Hello there"])
def test_anything_but_a_refund_composes_once(say, message):
    path, _ = say(message)
    assert (path.count("compose"), "decide" in path) == (1, False)


def test_a_patched_category_goes_straight_to_compose(say):
    say("Refund A-7711")
    path, reply = say("Ship A-7711 to my new address", state={"category": "other"})
    assert (path, "change your address" in reply) == (["compose"], True)


def test_with_no_order_named_it_asks_for_one_and_then_carries_on(say):
    assert say("I want a refund") == (
        ["classify", "compose"],
        "Which order is this about? Its number looks like A-1234.",
    )
    path, reply = say("a-7711")
    assert (path, "can be refunded" in reply) == (EVERYTHING, True)


def test_an_unknown_order_is_looked_up_once(say):
    say("Refund A-7711")
    path, reply = say("Refund Z-0000")
    assert (path, "cannot find" in reply) == (["classify", "lookup", "compose"], True)


def test_a_second_order_gets_its_own_verdict(say):
    assert "can be refunded" in say("Refund A-7711")[1]
    path, reply = say("And A-7712?")
    assert (path, "no longer" in reply) == (EVERYTHING, True)


def test_a_crashed_turn_joins_the_transcript_once_it_is_finished():
    def die(event):
        raise SystemExit

    bot = build()
    with pytest.raises(SystemExit):
        bot.execute("Refund A-7711", session_id="s", on={"supervisor.intent.completed": die})
    assert bot.messages("s") == []
    bot.drain()
    assert [entry.author for entry in bot.messages("s")] == [None, "compose"]
