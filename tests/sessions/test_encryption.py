"""With LangGraph's `EncryptedSerializer`, a dump of the database shows nothing that anyone said."""

import sqlite3
import subprocess
from contextlib import closing

import pytest
from langchain_core.messages import HumanMessage
from langchain_core.tools import tool
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt
from pydantic import BaseModel

from benchmarks.throwaway_postgres import find_binaries
from tests.faults.workers import open_store
from tests.sessions.desk import CLEAN, answers, in_order, outcome, said
from warlock_adapters.sqlite import SqliteCheckpointer
from warlock_graph import Agent, ConfigError, Intent, Orchestrator, Summarize, Transcript, WarlockError
from warlock_graph.testing import ScriptedModel, tool_call

PLACES = ("input", "reply", "state", "question", "answer", "result", "nested", "memo", "update", "image", "failed")
MARKERS = {place: f"marker-in-{place}" for place in PLACES} | {"number": 918273645546}


def key(letter):
    return EncryptedSerializer.from_pycryptodome_aes(key=letter * 32)


class Noted(BaseModel):
    note: str = ""


class Notes(Noted):
    number: int = 0
    reply: str | None = None


@tool
def ask() -> str:
    """Ask."""
    return MARKERS["result"] + interrupt(MARKERS["question"])


def marked_bot(checkpointer):
    nested = (
        StateGraph(Noted).add_node("write", lambda _: {"note": MARKERS["nested"]}).add_edge(START, "write").compile()
    )
    model = ScriptedModel(lambda request: MARKERS["reply"] if request.messages[-1].type == "tool" else tool_call("ask"))
    return Orchestrator(
        name="secrets",
        intents={
            "note": Intent(nested, input=lambda ctx: {"note": ""}, output=Noted),
            "agent": Intent(Agent(model, tools=[ask]), stream_to="reply"),
        },
        route=lambda ctx: "nowhere" if ctx.input == MARKERS["failed"] else in_order("note", "agent")(ctx),
        state_schema=Notes,
        summarize=Summarize(after_turns=0, keep=0, summarizer=lambda _: MARKERS["memo"]),
        transcript=Transcript(),
        keep_snapshots="all",
        checkpointer=checkpointer,
    )


def talk(bot):
    message = HumanMessage(
        [MARKERS["input"], {"type": "image", "base64": MARKERS["image"] * 100, "mime_type": "image/png"}]
    )
    paused = bot.execute(message, session_id="s", state={"note": MARKERS["state"], "number": MARKERS["number"]})
    paused.raise_for_error()
    assert outcome(bot.resume("s", answers=answers(paused, MARKERS["answer"]))) == CLEAN
    bot.update("s", messages=[MARKERS["update"]])
    assert bot.execute(MARKERS["failed"], session_id="s").error
    assert bot.execute(MARKERS["input"], session_id="s").interrupts
    assert bot.state("s").number == MARKERS["number"]


@pytest.fixture(params=["sqlite", "postgres"])
def place(request, tmp_path):
    return tmp_path / "sessions.db" if request.param == "sqlite" else request.getfixturevalue("dsn")


def readable(place):
    if isinstance(place, str):
        dump = subprocess.run([find_binaries() / "pg_dump", place], check=True, capture_output=True, text=True).stdout
    else:
        with closing(sqlite3.connect(place)) as database:
            dump = "\n".join(database.iterdump()).lower()
    forms = {name: (str(each), str(each).encode().hex()) for name, each in MARKERS.items()}
    forms["number"] += (f"{MARKERS['number']:016x}",)
    return {name for name in forms if any(form in dump for form in forms[name])}


@pytest.mark.parametrize("serde", [None, key(b"a")], ids=["plain", "encrypted"])
def test_a_dump_shows_every_marker_without_a_key_and_none_with_one(place, form, serde):
    with open_store(place, serde=serde) as checkpointer:
        talk(form(marked_bot(checkpointer)))
    assert readable(place) == (set() if serde else set(MARKERS))


@pytest.mark.parametrize("wrong", [None, key(b"b")], ids=["none", "another"])
def test_the_wrong_key_is_named_and_changes_nothing(place, wrong):
    with open_store(place, serde=key(b"a")) as right, open_store(place, serde=wrong) as other:
        bot, stranger = marked_bot(right), marked_bot(other)
        talk(bot)
        before = said(bot), bot.questions("s")
        assert "with the key that wrote it" in str(stranger.execute("hi", session_id="s").error)
        for method in (stranger.messages, stranger.state, stranger.abandon):
            with pytest.raises(WarlockError, match="encrypted"):
                method("s")
        assert (said(bot), bot.questions("s")) == before


def test_a_session_that_began_unencrypted_goes_on_encrypted(place):
    with open_store(place) as plain, open_store(place, serde=key(b"a")) as encrypted:
        talk(marked_bot(plain))
        bot = marked_bot(encrypted)
        bot.abandon("s")
        assert (bot.state("s").note, bot.state("s").number) == (MARKERS["nested"], MARKERS["number"])


def test_a_compiled_graphs_threads_are_encrypted_too(place):
    with open_store(place, serde=key(b"a")) as checkpointer:
        graph, thread = marked_bot(None).compile(checkpointer=checkpointer), {"configurable": {"thread_id": "t"}}
        graph.invoke({"input": MARKERS["input"]}, thread)
        assert graph.get_state(thread).values["note"] == MARKERS["nested"]
    assert readable(place) == set()


def test_serde_must_be_a_serializer():
    with pytest.raises(ConfigError, match="`serde` should be a LangGraph serializer"):
        SqliteCheckpointer(":memory:", serde="my key")
