"""A `RemoteGraph` as an intent, on the real `langgraph dev`."""

import asyncio
import json
import shutil
from importlib.util import find_spec
from pathlib import Path

import pytest
from langgraph.pregel.remote import RemoteException, RemoteGraph
from langgraph.types import Command
from langgraph_sdk import get_client, get_sync_client
from pydantic import BaseModel

from tests.agents.helpers import desk
from tests.core.helpers import ok
from tests.dropin.helpers import THREAD, saved, say
from tests.support.processes import serving
from warlock_graph import Orchestrator

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not find_spec("langgraph_api"), reason="No LangGraph Server. Install the `studio` extra."),
]


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    folder = tmp_path_factory.mktemp("remote")
    shutil.copy(Path(__file__).with_name("remote_graphs.py"), folder)
    graphs = {name: f"./remote_graphs.py:{name}" for name in ("talker", "adder")}
    (folder / "langgraph.json").write_text(json.dumps({"dependencies": ["."], "graphs": graphs}))
    command = ["langgraph_cli", "dev", "--host", "127.0.0.1", "--no-browser", "--no-reload"]
    with serving(command, folder, PYTHONPATH="") as (url, _):
        yield url


@pytest.fixture
def remote(url):
    with get_sync_client(url=url, api_key=None) as client:
        yield lambda name: RemoteGraph(name, sync_client=client)


def test_it_works_under_aexecute_with_a_context_that_cannot_be_sent(url):
    async def main():
        async with get_client(url=url, api_key=None) as client:
            return await desk(RemoteGraph("talker", client=client)).aexecute("a", context={"user": object()})

    assert ok(asyncio.run(main())).reply == "a (free, None)"


def test_it_gives_the_answer_and_the_writes_that_it_gives_alone(remote):
    history, state, context = [("user", "a"), ("ai", "b")], {"plan": "pro", "notes": ["old"]}, {"user": "ada"}
    alone = remote("talker").invoke({**state, "messages": [*history, ("user", "c")]}, context=context)
    result = ok(desk(remote("talker")).execute("c", history=history, state=state, context=context))
    assert result.reply == alone["messages"][-1]["content"] == "a | b | c (pro, ada)"
    assert result.state.notes == alone["notes"] == ["old", "heard"]


def test_no_session_or_turn_sees_anothers_messages(remote):
    bot = desk(remote("talker").with_config(configurable={"thread_id": "0" * 32}), Orchestrator)
    replies = [bot.execute(text, session_id=session).reply for session, text in ["ax", "by", "az"]]
    assert replies == ["x (free, None)", "y (free, None)", "z (free, None)"]


def test_its_error_is_the_cause(remote):
    error = desk(remote("talker")).execute("fail").error
    assert (type(error.__cause__), "no such flight" in str(error)) == (RemoteException, True)


def test_its_questions_pause_a_session(remote):
    bot = desk(remote("talker"), Orchestrator)
    result = bot.execute("ask", session_id="s")
    for asked, answer in [("Which day?", "Monday"), ("Which hour?", "nine")]:
        (question,) = result.interrupts
        assert question.value == asked
        result = bot.resume("s", answers={question.id: answer})
    assert (result.reply, result.state.notes) == ("ask | Monday | nine (free, None)", ["heard"])


def test_its_questions_pause_a_compiled_graph(remote):
    graph = saved(desk(remote("talker")))
    outputs = [graph.invoke(each, THREAD) for each in (say("ask"), Command(resume="Monday"), Command(resume="nine"))]
    said = [each.get("reply") or each["__interrupt__"][0].value for each in outputs]
    assert said == ["Which day?", "Which hour?", "ask | Monday | nine (free, None)"]


def test_one_without_messages_is_given_a_mapping_as_it_is(remote):
    class Total(BaseModel):
        total: int

    bot = desk(remote("adder"), intent={"stream_to": None, "output": Total}, state_schema=None)
    assert ok(bot.execute({"numbers": [1, 2]})).state.total == 3
