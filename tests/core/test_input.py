"""The limits on input, odd text, and logs that hold none of it."""

import functools
import json
import logging

import pytest
from langchain_core.messages import HumanMessage
from langgraph.types import RetryPolicy
from pydantic import BaseModel, Field

from tests.core.helpers import Recorder, Refund, desk, failure, go, ok, raises, routed, single
from warlock_graph import Agent, Intent, Router, Verdict
from warlock_graph.testing import ScriptedModel

ODD_TEXTS = ["", "a\x00b", "{x} {{y}} %s ${z}", "👩‍👩‍👧 مرحبا", "\ud800 and \udfff", "__end__", "\x1b[2J\r\n"]


class Account(BaseModel):
    credit: int = Field(default=0, ge=0)
    note: str = ""


def nested(levels):
    return functools.reduce(lambda inner, _: [inner], range(levels), "core")


def circular():
    loop = []
    loop.append(loop)
    return loop


ACCEPTED = {
    "1 MB": {"input": "x" * 1_000_000},
    "1 MB of wide characters": {"input": "é" * 500_000},
    "100 levels": {"input": nested(100)},
    "10,000 messages": {"input": "hi", "history": [HumanMessage("x")] * 10_000},
    "null": {"input": None},
    "false": {"input": False},
    "an empty object": {"input": {}},
    "JSON": {"input": {"a": [1, 2.5, None, True, 10**30], "input": "x", "$warlock": "int", "value": "0x1"}},
}
REFUSED = {
    "over 1 MB": ({"input": "x" * 1_000_001}, "1 MB"),
    "over 1 MB of wide characters": ({"input": "é" * 500_001}, "1 MB"),
    "over 1 MB in parts": ({"input": ["x" * 1000] * 1001}, "1 MB"),
    "101 levels": ({"input": nested(101)}, "100 levels"),
    "circular": ({"input": circular()}, "circular"),
    "not JSON": ({"input": {"at": object()}}, "object"),
    "10,001 messages": ({"history": [("user", "x")] * 10_001}, "10,000"),
    "history as text": ({"history": "hello"}, "history"),
    "an unknown role": ({"history": [("user", "a"), ("wizard", "b")]}, "history[1]"),
    "a message without a role": ({"history": [{"content": "a"}]}, "history[0]"),
    "an unknown key": ({"state": {"debt": 1}}, "debt"),
    "a private key": ({"state": {"_warlock_run": 1}}, "_warlock_run"),
    "a wrong type": ({"state": {"credit": "lots"}}, "credit"),
    "a broken constraint": ({"state": {"credit": -1}}, "credit"),
    "None for a key that takes none": ({"state": {"credit": None}}, "credit"),
    "a patch as a list": ({"state": [1]}, "mapping"),
    "a patch over 1 MB": ({"state": {"note": "x" * 1_000_001}}, "1 MB"),
    "timeout as text": ({"timeout": "5"}, "timeout"),
    "a negative timeout": ({"timeout": -1}, "timeout"),
    "cancel as a flag": ({"cancel": True}, "threading.Event"),
    "an unknown event": ({"on": {"done": print}}, "done"),
    "config as a list": ({"config": ["tag"]}, "config"),
}


@pytest.mark.parametrize("case", ACCEPTED)
def test_input_up_to_the_limits_runs_and_arrives_whole(run, case):
    seen, options = [], ACCEPTED[case]
    result = ok(run(single(seen.append), **options))
    assert seen[0].input == result.input == options["input"]
    assert len(seen[0].history) == len(options.get("history", ()))


@pytest.mark.parametrize("case", REFUSED)
def test_bad_input_is_rejected_and_nothing_runs(run, case):
    ran, (options, word) = [], REFUSED[case]
    result = run(desk(intents={"a": ran.append}, route=ran.append, state_schema=Account), **{"input": "hi", **options})
    assert word in failure(result, "INVALID_INPUT", "rejected")
    assert (ran, result.report.iterations) == ([], 0)


@pytest.mark.parametrize("text", ODD_TEXTS, ids=ascii)
def test_odd_text_passes_through_every_part_of_a_run(run, text):
    def echo(ctx) -> Account:
        ctx.artifacts[text] = text
        return Account(note=ctx.input)

    router = ScriptedModel([go("echo", "bad", why=text), go("writer"), go("END")])
    writer = Agent(ScriptedModel([text]), system_prompt="{{note}}")
    intents = {
        "echo": Intent(echo, description="Echoes."),
        "bad": Intent(raises(ValueError(text)), description="Fails.", on_error="continue"),
        "writer": Intent(writer, description="Writes.", stream_to="reply", placeholders=lambda ctx: {"note": text}),
    }
    supervisor = desk(intents=intents, router=Router(router), evaluate=lambda ctx: Verdict(feedback=text))
    result = ok(run(supervisor, text, history=[("user", text)], on=Recorder().on))
    assert result.input == result.state.note == result.reply == text
    assert json.loads(result.report.model_dump_json())["iterations"] == 2


def test_logs_hold_no_user_text(run, caplog):
    secret = "card 4111"

    async def bad_handler(event):
        raise ValueError(secret)

    retry = RetryPolicy(initial_interval=0, jitter=False)
    intents = {
        "retried": Intent(raises(ConnectionError(secret)), retry=retry, on_error="continue"),
        "invalid": Intent(Agent(ScriptedModel([{"amount": secret}]), output=Refund), on_error="continue"),
        "writer": Intent(Agent(ScriptedModel([secret])), stream_to="reply"),
        "fatal": raises(ValueError(secret)),
    }
    with caplog.at_level(logging.DEBUG):
        supervisor = routed(intents, on={"*": raises(ValueError(secret))})
        result = run(supervisor, secret, history=[("user", secret)], on={"*": bad_handler})
    assert result.report.iterations == 4
    assert caplog.records
    assert secret not in caplog.text
