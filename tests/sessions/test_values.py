"""What goes into a session comes back equal, with its type."""

import math
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt
from pydantic import BaseModel, create_model
from typing_extensions import TypedDict

from tests.sessions.desk import CLEAN, answers, in_order, outcome
from warlock_graph import Agent, Intent
from warlock_graph.testing import ScriptedModel

AWKWARD = "nul\x00 half\ud800 {braces} %s :name '; -- \U0001f9d9"


class Stage(Enum):
    SHIPPED = "shipped"


class Line(BaseModel):
    price: Decimal
    stage: Stage
    note: str


class Order(BaseModel):
    lines: list[Line]
    placed: datetime
    weight: float


LINE = Line(price=Decimal("19.90"), stage=Stage.SHIPPED, note=AWKWARD)
VALUES = {
    "decimal": (Decimal, Decimal("0.10")),
    "aware": (datetime, datetime(2024, 2, 29, 1, 2, 3, 4, timezone(timedelta(hours=5, minutes=30)))),
    "naive": (datetime, datetime(2024, 2, 29)),
    "day": (date, date(2024, 2, 29)),
    "clock": (time, time(23, 59)),
    "span": (timedelta, timedelta(days=-1, microseconds=1)),
    "uuid": (UUID, UUID(int=7)),
    "stage": (Stage, Stage.SHIPPED),
    "order": (Order, Order(lines=[LINE], placed=datetime(2024, 1, 1, tzinfo=UTC), weight=math.nan)),
    "nul": (str, "a\x00b"),
    "surrogate": (str, "\udfff"),
    "empty": (str, ""),
    "nan": (float, math.nan),
    "infinity": (float, -math.inf),
    "minus_zero": (float, -0.0),
    "large": (float, 1e300),
    "tiny": (float, 5e-324),
    "whole": (float, 3.0),
    "huge": (int, -(10**40)),
    "edges": (list[int], [2**63 - 1, 2**63, 2**64, -(2**63) - 1]),
    "no": (bool, False),
    "raw": (bytes, b"\x00\xff"),
    "pair": (tuple[int, str], (1, "a")),
    "tags": (set[str], {"a"}),
    "by_number": (dict[int, str], {1: AWKWARD}),
    "untyped": (Any, {AWKWARD: [None, Decimal(1), math.nan], "$warlock": "int", "value": "0x1"}),
}
Everything = create_model("Everything", **{name: (kind | None, None) for name, (kind, _) in VALUES.items()})
GIVEN = {name: value for name, (_, value) in VALUES.items()}


def exactly(state):
    """Reprs, since NaN is unequal to itself and 0.10 is equal to 0.1."""
    return {name: repr(dict(state)[name]) for name in VALUES}


@pytest.mark.parametrize("schema", [Everything, None], ids=["state_schema", "inferred"])
def test_values_are_the_same_after_a_pause_a_reload_and_a_replay(store, schema):
    seen = []

    def read(ctx):
        seen.append(ctx.state)
        return interrupt("go on?") if ctx.turn_index == 0 else None

    intents = {"write": Intent(lambda ctx: {} if ctx.turn_index else GIVEN, output=Everything), "read": read}
    bot = store.bot(intents=intents, route=in_order("write", "read"), state_schema=schema)
    first = bot.resume("s", answers=answers(bot.execute("go", session_id="s", turn_id="t"), "yes"))
    second, replay = bot.execute("again", session_id="s"), bot.execute("go", session_id="s", turn_id="t")
    patched = bot.execute("go", session_id="patched", state=GIVEN)
    for state in (*seen, first.state, second.state, replay.state, patched.state, bot.state("s")):
        assert exactly(state) == exactly(GIVEN)


def test_a_datetime_in_a_named_zone_is_equal_after_a_reload(store):
    moment = datetime(2024, 7, 1, 12, tzinfo=ZoneInfo("Europe/Paris"))
    bot = store.bot(intents={"idle": lambda ctx: None}, route=in_order("idle"), state_schema=Everything)
    bot.execute("go", session_id="s", state={"aware": moment})
    assert bot.state("s").aware == moment


@pytest.mark.parametrize("given", [AWKWARD, {"n": 10**40, AWKWARD: [1.5, None]}, 0], ids=["text", "json", "zero"])
def test_any_input_is_saved_and_recognised_on_redelivery(store, given):
    bot = store.bot(intents={"echo": Intent(lambda ctx: str(ctx.input), stream_to="reply")}, route=in_order("echo"))
    first, again = (bot.execute(given, session_id="s", turn_id="t") for _ in range(2))
    assert (outcome(first), again.replayed, again.input, again.reply) == (CLEAN, True, given, str(given))


def test_awkward_text_passes_through_an_agent_with_tools(store):
    def lookup() -> str:
        """Find the order."""

    agent = Intent(Agent(ScriptedModel([AWKWARD]), tools=[lookup]), stream_to="reply")
    bot = store.bot(intents={"agent": agent}, route=in_order("agent"))
    assert outcome(bot.execute(AWKWARD, session_id="s", history=[("user", AWKWARD)])) == CLEAN
    assert bot.state("s").reply.startswith("nul\x00 half")


def test_awkward_text_passes_through_a_users_own_graph(store):
    class Text(TypedDict):
        text: str

    steps = [("wait", lambda state: {}), ("ask", lambda state: interrupt("go on?"))]
    graph = StateGraph(Text).add_sequence(steps).add_edge(START, "wait").compile()
    echo = Intent(graph, input=lambda ctx: {"text": ctx.input}, output=Text)
    bot = store.bot(intents={"echo": echo}, route=in_order("echo"))
    assert outcome(bot.resume("s", answers=answers(bot.execute(AWKWARD, session_id="s"), {}))) == CLEAN
    assert bot.state("s").text == AWKWARD


def test_a_stored_session_names_no_user_class(store):
    bot = store.bot(intents={"write": Intent(lambda ctx: GIVEN, output=Everything)}, route=in_order("write"))
    bot.execute("go", session_id="s")
    assert store.holds(bot, "s", "shipped")
    assert not any(store.holds(bot, "s", name) for name in ("test_values", "Everything", "Stage", "Order"))
