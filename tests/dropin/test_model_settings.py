"""What users put on their models and configs keeps working."""

import pytest
from langchain.agents import create_agent
from langchain.chat_models import init_chat_model
from langchain_core.caches import InMemoryCache
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.rate_limiters import BaseRateLimiter
from langchain_core.tools import tool
from pydantic import BaseModel

from tests.dropin.helpers import THREAD, parent_of, picks, replying, say
from tests.support.openai_server import API_KEY, Failure, OpenAIServer
from warlock_graph import END, Agent, Classifier, Intent, Orchestrator, Router, Summarize, Supervisor
from warlock_graph.testing import ScriptedModel

ROLES = ["classifier", "facts", "function", "graph", "router", "tooled", "write"]


class Facts(BaseModel):
    fact: str


@tool
def look_up() -> str:
    """Find the order."""
    return "found"


def answer(request):
    fields = request.schema["properties"] if request.schema else ()
    if "confidence" in fields:
        return {"reasoning": "", "intent": "facts", "confidence": 1}
    if "next" in fields:
        return picks("write")
    return {"fact": "known"} if fields else "text"


def every_role(model, kind=Supervisor, **options):
    """Makes one model call in each of ROLES."""
    intents = {
        "facts": Intent(Agent(model, output=Facts), description="Facts.", next=["function", "graph", "tooled"]),
        "function": Intent(lambda ctx: model.invoke("x"), description="A function."),
        "graph": Intent(create_agent(model, [look_up], system_prompt="Graph."), description="A graph."),
        "tooled": Intent(Agent(model, tools=[look_up]), description="Has tools."),
        "write": Intent(Agent(model), description="Replies.", stream_to="reply", next=END),
    }
    return kind(name="desk", intents=intents, classifier=Classifier(model), router=Router(model), **options)


class Trace(BaseCallbackHandler):
    """For each model call: its tags, its metadata, and the names of its run and the runs above it."""

    run_inline = True

    def __init__(self):
        self.calls, self._names = [], {None: []}

    def on_chain_start(self, serialized, inputs, *, run_id, parent_run_id=None, name=None, **kwargs):
        self._names[run_id] = [*self._names[parent_run_id], name]

    def on_tool_start(self, serialized, input_str, *, run_id, parent_run_id=None, **kwargs):
        self._names[run_id] = [*self._names[parent_run_id], serialized["name"]]

    def on_chat_model_start(self, serialized, messages, *, parent_run_id=None, tags, metadata, name=None, **kwargs):
        self.calls.append({"tags": tags, "metadata": metadata, "names": [*self._names[parent_run_id], name]})


class Turnstile(BaseRateLimiter):
    def __init__(self):
        self.passed = []

    def acquire(self, *, blocking=True):
        self.passed.append(1)
        return True

    async def aacquire(self, *, blocking=True):
        return self.acquire()


HOSTS = {
    "supervisor": lambda form, model, config: form(every_role(model)).execute("a", config=config),
    "orchestrator": lambda form, model, config: form(every_role(model, Orchestrator)).execute(
        "a", session_id="s", config=config
    ),
    "nested supervisor": lambda form, model, config: form(replying(every_role(model), name="outer")).execute(
        "a", config=config
    ),
    "parent graph": lambda form, model, config: form(parent_of(every_role(model).compile())).invoke(
        say("a"), {**config, **THREAD}
    ),
}


@pytest.mark.parametrize("host", HOSTS)
def test_callbacks_tags_and_metadata_reach_every_model_call_in_one_trace(form, host):
    trace = Trace()
    config = {"callbacks": [trace], "tags": ["mine"], "metadata": {"tenant": "t1"}, "run_name": "request"}
    HOSTS[host](form, ScriptedModel(answer), config)
    assert len(trace.calls) == len(ROLES)
    for call in trace.calls:
        assert ("mine" in call["tags"], call["metadata"]["tenant"], call["names"][0]) == (True, "t1", "request")


def test_run_names_tell_router_classifier_and_intents_apart(run):
    trace = Trace()
    run(every_role(ScriptedModel(answer)), "a", config={"callbacks": [trace]}).raise_for_error()
    assert sorted(call["names"][1] for call in trace.calls) == ROLES
    for call in trace.calls:
        node = call["names"][1]
        assert call["names"][0] == "desk"
        assert node == "function" or f"desk.{node}" in call["names"]


def test_the_summarizers_call_gets_the_callbacks_and_a_name(form):
    trace, summarize = Trace(), Summarize(after_turns=1, keep=0, summarizer=ScriptedModel(["memo"]))
    desk = form(replying(lambda ctx: "ok", Orchestrator, summarize=summarize))
    desk.execute("a", session_id="s")
    desk.execute("b", session_id="s", history=["a", "ok"], config={"callbacks": [trace], "tags": ["mine"]})
    ((tags, names),) = [(call["tags"], call["names"]) for call in trace.calls]
    assert ("mine" in tags, names[-1]) == (True, "desk.summarizer")


def test_a_tool_call_is_part_of_the_callers_trace(form):
    trace = Trace()
    form(every_role(ScriptedModel(answer), Orchestrator).as_tool(name="ask")).invoke("a", {"callbacks": [trace]})
    assert [call["names"][:2] for call in trace.calls] == [["ask", "desk"]] * len(ROLES)


def test_a_models_own_callbacks_and_tags_are_kept(run):
    class Tags(BaseCallbackHandler):
        def on_chat_model_start(self, serialized, messages, *, tags, **kwargs):
            seen.append("own" in tags)

    seen = []
    run(every_role(ScriptedModel(answer, callbacks=[Tags()], tags=["own"])), "a").raise_for_error()
    assert seen == [True] * len(ROLES)


def test_a_rate_limiter_sees_every_call(run):
    limiter = Turnstile()
    run(every_role(ScriptedModel(answer, rate_limiter=limiter)), "a").raise_for_error()
    assert len(limiter.passed) == len(ROLES)


def test_a_cache_answers_a_repeated_run_at_no_cost(run):
    model = ScriptedModel(answer, cache=InMemoryCache())
    desk = every_role(model)
    first, second = run(desk, "a"), run(desk, "a")
    assert (first.reply, second.reply) == ("text", "text")
    assert (first.usage.calls, second.usage.calls, second.usage.total_tokens) == (len(ROLES), 0, 0)
    assert len(model.requests) == len(ROLES)


def test_fallbacks_answer_for_a_model_that_is_down(run):
    down, spare = ScriptedModel(lambda request: ConnectionError("down")), ScriptedModel(answer)
    result = run(every_role(down.with_fallbacks([spare])), "a")
    assert (result.error, result.reply, result.usage.calls) == (None, "text", len(ROLES))
    assert len(down.requests) == len(spare.requests) == len(ROLES)


def test_fallbacks_between_real_clients_work_in_every_role(form):
    with OpenAIServer(lambda request: Failure(500, "down")) as down, OpenAIServer(answer) as spare:
        result = form(every_role(down.model().with_fallbacks([spare.model()]))).execute("a")
    assert (result.error, result.reply) == (None, "text")
    assert len(down.requests) == len(spare.requests) == result.usage.calls == len(ROLES)


def test_a_configurable_model_follows_the_callers_config(form):
    with OpenAIServer(answer) as server:
        model = init_chat_model("openai:small", configurable_fields=["model"], base_url=server.url, api_key=API_KEY)
        form(every_role(model)).execute("a", config={"configurable": {"model": "openai:large"}})
    assert [request.model for request in server.requests] == ["large"] * len(ROLES)


def test_a_model_wrapped_by_with_retry_is_retried_as_classifier_agent_and_router(form):
    model = ScriptedModel([ConnectionError("down"), answer] * 4)
    retrying = model.with_retry(wait_exponential_jitter=False)
    intents = {
        "facts": Intent(Agent(retrying, output=Facts), description="Facts."),
        "write": Intent(Agent(retrying), description="Replies.", next=END),
    }
    desk = Supervisor(name="desk", intents=intents, classifier=Classifier(retrying), router=Router(retrying))
    result = form(desk).execute("a")
    assert (result.error, result.reply) == (None, "text")
    model.assert_finished()


def test_settings_bound_to_a_model_reach_the_calls_that_have_no_tools(form):
    with OpenAIServer(answer) as server:
        form(every_role(server.model().bind(temperature=0.25))).execute("a").raise_for_error()
    assert {request.body.get("temperature") for request in server.requests if not request.tools} == {0.25}
