"""What an agent reads from the state and writes to it, its store, its context and its limits."""

import operator
from dataclasses import dataclass
from typing import Annotated

import pytest
from langchain.agents import AgentState, create_agent
from langchain.agents.middleware import ModelRetryMiddleware, TodoListMiddleware, ToolRetryMiddleware
from langchain.tools import ToolRuntime
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.config import get_store
from langgraph.errors import GraphRecursionError
from langgraph.graph import MessagesState
from langgraph.store.memory import InMemoryStore
from langgraph.types import interrupt
from pydantic import BaseModel

from tests.agents.helpers import (
    Trip,
    as_graph,
    call,
    calls,
    desk,
    look_up,
    note,
    repeats_the_result,
    set_seat,
    side_by_side,
    updating,
)
from tests.core.helpers import failure, ok
from tests.dropin.helpers import THREAD, one_node, saved, say
from warlock_adapters.postgres import PostgresCheckpointer
from warlock_graph import Agent, Budget, Orchestrator
from warlock_graph.testing import ScriptedModel, tool_call


def doing(build, *each, tools=(set_seat, note)):
    return build(ScriptedModel([*map(calls, each), "Done."]), list(tools))


def writer(**update):
    @tool
    def write(runtime: ToolRuntime):
        """Write."""
        return updating(runtime, **update)

    return write


def test_parallel_agents_add_to_a_reducer_in_order_and_double_nothing(run, build):
    bot = side_by_side(a=doing(build, call("note", text="a")), b=doing(build, call("note", text="b")))
    assert ok(run(bot, "hi", state={"notes": ["old"]})).state.notes == ["old", "a", "b"]


@pytest.mark.parametrize(
    ("kind", "reducer", "start", "first", "second", "joined"),
    [
        (int, operator.add, 10, 1, 2, 13),
        (float, operator.add, 0.5, 0.25, 2.0, 2.75),
        (int, lambda a, b: max(a, b), 3, 9, 5, 9),
        (str, operator.add, "x", "a", "b", "xab"),
        (dict[str, int], operator.or_, {"a": 0, "b": 0}, {"a": 1}, {"b": 2}, {"a": 1, "b": 2}),
        (set[str], operator.or_, {"m"}, {"a"}, {"z"}, {"a", "m", "z"}),
    ],
)
def test_parallel_graphs_are_joined_by_any_usual_reducer(kind, reducer, start, first, second, joined):
    class Ours(BaseModel):
        value: Annotated[kind, reducer] = start

    class Theirs(MessagesState):
        value: Annotated[kind, reducer]

    a, b = (one_node(lambda state, update=update: {"value": update}, Theirs) for update in (first, second))
    assert ok(side_by_side(state_schema=Ours, a=a, b=b).execute("hi")).state.value == joined


def test_a_graph_that_replaces_what_a_sibling_adds_to_collides():
    class Theirs(MessagesState):
        notes: list[str]

    replacing = one_node(lambda state: {"notes": ["only"]}, Theirs)
    assert ok(side_by_side(b=replacing).execute("hi", state={"notes": ["old"]})).state.notes == ["only"]
    bot = side_by_side(a=doing(as_graph, call("note", text="a")), b=replacing)
    assert "'notes'" in failure(bot.execute("hi", state={"notes": ["old"]}), "SUPERVISOR_STATE_COLLISION")


def test_agents_collide_only_over_a_key_that_both_write(build):
    def bot(second):
        return side_by_side(a=doing(build, call("set_seat", seat="4A")), b=doing(build, second))

    assert ok(bot(call("note", text="b")).execute("hi", state={"seat": "1A"})).state.seat == "4A"
    assert "'seat'" in failure(bot(call("set_seat", seat="5B")).execute("hi"), "SUPERVISOR_STATE_COLLISION")


def test_two_calls_that_write_one_key_side_by_side_fail_as_they_do_alone(build):
    both = calls(call("set_seat", seat="4A"), call("set_seat", seat="5B"))
    assert "'seat'" in str(desk(build(ScriptedModel([both, "Done."]), [set_seat])).execute("hi").error)


def test_a_write_is_validated(run, build):
    result = run(desk(doing(build, call("write"), tools=[writer(seat=["4A"])])), "hi")
    assert "seat" in failure(result, "SCHEMA_VALIDATION_FAILED")


def test_an_update_to_an_undeclared_key_fails(run):
    agent = Agent(ScriptedModel([tool_call("write")]), tools=[writer(meal="fish")])
    assert "'meal' is not a state key" in failure(run(desk(agent), "hi"), "SCHEMA_VALIDATION_FAILED")


def test_reads_limits_what_tools_see_and_a_hidden_reducer_key_is_still_added_to(build):
    @tool
    def peek(runtime: ToolRuntime) -> str:
        """Look."""
        return f"{runtime.state.get('plan')} {runtime.state.get('seat')}"

    model = ScriptedModel([calls(call("note", text="a"), call("peek")), repeats_the_result])
    bot = desk(build(model, [peek, note]), intent={"reads": ["plan"]})
    result = ok(bot.execute("hi", state={"seat": "1A", "notes": ["old"]}))
    assert (result.reply, result.state.notes) == ("free None", ["old", "a"])


def test_a_key_that_middleware_declares_is_shared_too():
    class Planned(Trip):
        todos: list[dict] | None = None

    todos = [{"content": "Look.", "status": "pending"}]
    agent = Agent(ScriptedModel([tool_call("write_todos", todos=todos), "Done."]), middleware=[TodoListMiddleware()])
    assert ok(desk(agent, state_schema=Planned).execute("hi")).state.todos == todos


def test_a_graph_gets_a_value_in_the_type_that_it_declares():
    class Address(BaseModel):
        city: str = "Oslo"

    class Ours(BaseModel):
        home: Address = Address()
        work: dict = {"city": "Bergen"}
        reply: str | None = None

    class Theirs(MessagesState):
        home: dict
        work: Address

    graph = one_node(lambda state: {"messages": [AIMessage(state["home"]["city"] + state["work"].city)]}, Theirs)
    assert ok(desk(graph, state_schema=Ours).execute("hi")).reply == "OsloBergen"


@tool
def ask() -> str:
    """Ask a person."""
    return interrupt("?")


def test_writes_from_before_a_pause_are_kept_once(form, build):
    unit = doing(build, call("note", text="a"), call("ask"), call("note", text="b"), tools=[note, ask])
    bot = form(desk(unit, Orchestrator))
    (question,) = bot.execute("hi", session_id="s", state={"notes": ["old"]}).interrupts
    assert bot.resume("s", answers={question.id: "yes"}).state.notes == ["old", "a", "b"]


def test_writes_reach_a_compiled_graphs_thread(build):
    graph = saved(desk(doing(build, call("set_seat", seat="4A"), call("note", text="a")), Orchestrator))
    graph.invoke(say("hi"), THREAD)
    assert graph.get_state(THREAD).values.items() >= {"seat": "4A", "notes": ["a"]}.items()


def test_an_agents_tools_can_read_and_write_what_postgres_would_refuse(dsn):
    agent = Agent(ScriptedModel([tool_call("write"), "Done."]), tools=[writer(seat="4\x00A")])
    with PostgresCheckpointer(dsn) as saver:
        result = desk(agent, Orchestrator, checkpointer=saver).execute("hi", session_id="s", state={"plan": "a\x00"})
    assert (result.error, result.state.seat) == (None, "4\x00A")


def test_a_graphs_own_keys_can_fill_its_output_and_double_nothing():
    class Noted(BaseModel):
        notes: list[str]

    bot = desk(doing(as_graph, call("note", text="a")), intent={"stream_to": None, "output": Noted})
    assert ok(bot.execute("hi", state={"notes": ["old"]})).state.notes == ["old", "a"]


def test_a_graph_with_no_response_format_under_an_output_is_told_so(run):
    class Fare(BaseModel):
        amount: float

    bot = desk(create_agent(ScriptedModel(["Nine."])), intent={"stream_to": None, "output": Fare}, state_schema=None)
    assert "response_format=Fare" in failure(run(bot, "hi"), "SCHEMA_VALIDATION_FAILED")


def test_artifacts_of_one_name_and_of_any_type_are_all_kept(build):
    @tool(response_format="content_and_artifact")
    def rows(table: str):
        """Read a table."""
        return "ok", {"rows": table}

    @tool(response_format="content_and_artifact")
    def retrieve():
        """Find documents."""
        return "ok", ["a document"]

    unit = doing(build, call("rows", table="a"), call("rows", table="b"), call("retrieve"), tools=[rows, retrieve])
    artifacts = ok(desk(unit).execute("hi")).report.snapshots[0].results["work"].artifacts
    assert artifacts == {"rows#1": "a", "rows": "b", "retrieve#1": ["a document"]}


def named_store(name):
    store = InMemoryStore()
    store.put(("store",), "name", {"is": name})
    return store


def which_store(*_) -> str:
    """Say which store this is."""
    return get_store().get(("store",), "name").value["is"]


@tool
def store_name() -> str:
    """Say which store this is."""
    return which_store()


@pytest.mark.parametrize("ours", [None, named_store("ours")])
def test_an_agent_with_its_own_store_keeps_it(run, ours):
    model = ScriptedModel([tool_call("store_name"), repeats_the_result])
    assert run(desk(create_agent(model, [store_name], store=named_store("own")), store=ours), "hi").reply == "own"


def test_the_store_reaches_a_function_and_a_nested_supervisor_keeps_its_own(run):
    assert run(desk(which_store, store=named_store("ours")), "hi").reply == "ours"
    assert run(desk(desk(which_store), store=named_store("ours")), "hi").reply == "ours"
    assert run(desk(desk(which_store, store=named_store("own")), store=named_store("ours")), "hi").reply == "own"


def test_a_dict_context_is_read_by_the_agents_own_schema(run):
    @dataclass
    class Caller:
        user: str

    @tool
    def who(runtime: ToolRuntime[Caller]) -> str:
        """Say who calls."""
        return runtime.context.user

    agent = create_agent(ScriptedModel([tool_call("who"), repeats_the_result]), [who], context_schema=Caller)
    assert run(desk(agent, state_schema=None), "hi", context={"user": "ada"}).reply == "ada"


def for_ever():
    return ScriptedModel(lambda request: tool_call("look_up") if len(request.messages) < 80 else "Done.")


def calls_alone(limit):
    model = for_ever()
    with pytest.raises(GraphRecursionError):
        create_agent(model, [look_up]).invoke(say("hi"), {"recursion_limit": limit})
    return len(model.requests)


@pytest.mark.parametrize("limit", [6, 25])  # 25 is also what LangChain fills in where there is none.
def test_a_callers_recursion_limit_bounds_an_agent(form, build, limit):
    model = for_ever()
    result = form(desk(build(model, [look_up]))).execute("hi", config={"recursion_limit": limit})
    assert (type(result.error.__cause__), len(model.requests)) == (GraphRecursionError, calls_alone(limit))


@pytest.mark.parametrize("host", ["execute", "compiled", "nested"])
def test_an_agents_own_recursion_limit_bounds_it(host):
    model = for_ever()
    bot = desk(create_agent(model, [look_up]).with_config(recursion_limit=6))
    with pytest.raises(Exception, match="Recursion limit of 6"):
        if host == "compiled":
            bot.compile().invoke(say("hi"))
        (desk(bot) if host == "nested" else bot).execute("hi").raise_for_error()
    assert len(model.requests) == calls_alone(6)


def test_with_no_limit_an_agent_may_take_many_steps(build):
    assert ok(desk(build(for_ever(), [look_up])).execute("hi")).usage.calls == 41


def test_an_agents_middleware_neither_retries_nor_swallows_a_spent_budget(form):
    ran = []

    @tool
    def consult() -> str:
        """Ask another model."""
        ran.append(1)
        return ScriptedModel(["Yes."]).invoke("?").text

    retries = [ToolRetryMiddleware(initial_delay=0), ModelRetryMiddleware(initial_delay=0)]
    agent = Agent(ScriptedModel([tool_call("consult"), "Done."]), tools=[consult], middleware=retries)
    failure(form(desk(agent, budget=Budget(calls=1))).execute("hi"), "SUPERVISOR_BUDGET_EXCEEDED")
    assert ran == [1]


def test_a_breakpoint_in_an_agent_is_not_taken_for_an_answer():
    agent = create_agent(for_ever(), [look_up], interrupt_before=["tools"])
    for result in (desk(agent).execute("hi"), desk(agent, Orchestrator).execute("hi", session_id="s")):
        assert "interrupt_before" in str(result.error)


def test_private_keys_of_an_agent_stay_private():
    class Private(AgentState):
        scratch: str

    agent = create_agent(ScriptedModel([tool_call("write"), "Done."]), [writer(scratch="x")], state_schema=Private)
    assert ok(desk(agent).execute("hi")).state == Trip(reply="Done.")
