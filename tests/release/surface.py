"""Lists the public surface of whichever warlock_graph is imported, as JSON data."""

import inspect
import io
import json
import sys
from contextlib import redirect_stderr, redirect_stdout, suppress
from importlib import import_module
from types import SimpleNamespace
from typing import Unpack, get_args, get_origin
from unittest.mock import patch

import typer
from langgraph.types import interrupt

import warlock_graph
from warlock_graph import END, Agent, Intent, Orchestrator, Router, Summarize, Supervisor, Verdict, errors, testing
from warlock_graph.cli.app import app, run_command
from warlock_graph.testing import ScriptedModel

DOCUMENTED = {
    "warlock_graph": warlock_graph.__all__,
    "warlock_graph.testing": testing.__all__,
    "warlock_graph.cli.drawing": ["mermaid"],
    "warlock_adapters.embeddings": ["LocalEmbeddings"],
    "warlock_adapters.postgres": ["PostgresCheckpointer"],
    "warlock_adapters.sqlite": ["SqliteCheckpointer"],
}
# Users read these, and never make one.
RETURNED = {
    "warlock_graph.results": ["Decision", "IntentResult", "Question", "Snapshot"],
    "warlock_graph.routing.checks": ["Finding"],
    "warlock_graph.routing.scores": ["Confusion", "RungScore", "Score", "ScoredCase"],
    "warlock_graph.usage": ["TokenCount"],
}
STORE_METHODS = {"close", "aclose", "setup", "asetup"}  # A checkpointer's others are LangGraph's, or internal.
BASES = ("AssertionError", "BaseChatModel", "BaseCheckpointSaver", "BaseModel", "Embeddings", "ValueError", "dict")
OPTIONAL = "optional"


def names():
    """Each public name, with its bases, attributes and signatures."""
    return {
        f"{module}.{name}": _described(getattr(import_module(module), name), is_made=listing is DOCUMENTED)
        for listing in (DOCUMENTED, RETURNED)
        for module, listed in listing.items()
        for name in listed
    }


def _described(thing, *, is_made):
    if not inspect.isclass(thing):
        return signature(thing) if callable(thing) else {"value": thing}
    ours = [each for each in thing.mro() if each.__module__.startswith("warlock_")]
    members = {name for each in ours for name in [*vars(each), *inspect.get_annotations(each)]}
    members = {name for name in members if not name.startswith(("_", "model_config", "model_post_init"))}
    if thing.__name__.endswith("Checkpointer"):
        members &= STORE_METHODS
    methods = {name: each for name in sorted(members) if inspect.isfunction(each := getattr(thing, name, None))}
    bases = [each.__name__ for each in thing.mro()[1:] if each.__name__ in (*BASES, *warlock_graph.__all__)]
    described = {
        "bases": dict.fromkeys(bases, True),
        "attributes": dict.fromkeys(sorted(members - methods.keys()), True),
        "methods": {name: signature(method) for name, method in methods.items()},
    }
    if is_made and thing is not warlock_graph.Context and any("__init__" in vars(each) for each in ours):
        described |= signature(thing.__init__, thing)
    return described


def signature(function, owner=None):
    return {"async": inspect.iscoroutinefunction(function), "parameters": _parameters(function, owner)}


def _parameters(function, owner):
    """By name: whether it may be given by that name, at which position, and its default."""
    found = {}
    for position, each in enumerate(inspect.signature(function).parameters.values()):
        if each.kind is each.VAR_KEYWORD:
            found = _passed_on(function, each, owner) | found
        elif each.name != "self" and not each.name.startswith("_"):
            by_position = {"position": position} if each.kind <= each.VAR_POSITIONAL else {}
            by_name = {"keyword": True} if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY) else {}
            found[each.name] = by_position | by_name | _default(each)
    return found


def _passed_on(function, parameter, owner):
    """The keywords behind `**options: Unpack[...]`, or behind a constructor's `**` for its base class."""
    if "Unpack" in str(parameter.annotation):
        unpacked = eval(parameter.annotation, inspect.unwrap(function).__globals__)
        assert get_origin(unpacked) is Unpack
        return {name: {"keyword": True, OPTIONAL: True} for name in get_args(unpacked)[0].__annotations__}
    if owner is Orchestrator:
        return _parameters(Orchestrator.mro()[1].__init__, None)
    return {"**": {OPTIONAL: True}}


def _default(parameter):
    if parameter.default is parameter.empty:
        return {OPTIONAL: True} if parameter.kind is parameter.VAR_POSITIONAL else {}
    is_literal = isinstance(parameter.default, str | int | float | None) or parameter.default == ()
    return {OPTIONAL: True, "default": repr(parameter.default)} if is_literal else {OPTIONAL: True}


def error_codes():
    return {name: value for name, value in vars(errors).items() if name.isupper() and str(value).isupper()}


class _Crash(BaseException):
    """Nothing catches it, so the turn is left as a dead worker would leave it."""


def _desk():
    """It can answer, ask, fail and crash, and its second compaction fails."""

    def work(ctx):
        if ctx.context == "crash":
            raise _Crash
        if ctx.input == "fail":
            raise RuntimeError("out of order")
        return interrupt("Sure?") if ctx.input == "ask" else None

    return Orchestrator(
        name="desk",
        intents={
            "work": Intent(work, description="Anything.", next="answer"),
            "answer": Intent(Agent(ScriptedModel(lambda request: "Done.")), description="Anything.", stream_to="reply"),
        },
        classifier=lambda ctx: "work",
        route=lambda ctx: END,
        evaluate=lambda ctx: Verdict(satisfied=bool(ctx.state.reply), feedback="Go on."),
        summarize=Summarize(after_turns=1, keep=1, summarizer=ScriptedModel(["A memo."])),
    )


def events():
    """The data keys of each type of event."""
    seen, history = [], [("user", "a"), ("assistant", "b")] * 3
    bot = _desk()
    for session_id, message in [("a", "hi"), ("a", "fail"), ("a", "hi"), ("b", "hi"), ("b", "hi")]:
        bot.execute(message, session_id=session_id, history=history, on={"*": seen.append})
    return {event.type: dict.fromkeys(event.data, True) for event in sorted(seen, key=lambda event: event.type)}


def commands(command=None, path="warlock-graph"):
    """Each command's arguments, by position, and its flags."""
    command = command or typer.main.get_command(app)
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    parameters = {
        f"argument {index}": {} if each.required else {OPTIONAL: True} for index, each in enumerate(arguments)
    }
    for option in (each for each in command.params if each not in arguments):
        described = {"takes a value": not option.is_flag} | ({} if option.required else {OPTIONAL: True})
        parameters |= dict.fromkeys(option.opts, described)
    found = {path: {"parameters": parameters}}
    for name, below in getattr(command, "commands", {}).items():
        found |= commands(below, f"{path} {name}")
    return found


def json_keys(folder):
    """The keys in each command's --json output, as dotted paths."""
    (cases := folder / "cases.csv").write_text("text,intent\nhi,work\nbye,answer\n")
    bot = _desk()
    unbounded = Supervisor(
        name="n", intents={"a": Intent(print, description="Prints.")}, router=Router(ScriptedModel())
    )
    with suppress(_Crash):
        bot.execute("hi", session_id="crashed", context="crash")
    lines = {
        "run": ["run", "desk:bot", "hi", "--session", "s"],
        "run, failing": ["run", "desk:bot", "fail", "--session", "s"],
        "run, pausing": ["run", "desk:bot", "ask", "--session", "s"],
        "chat": ["chat", "desk:bot", "--session", "other"],
        "check": ["check", "desk:unbounded"],
        "draw": ["draw", "desk:bot"],
        "score": ["score", "desk:bot", str(cases)],
        "sessions list": ["sessions", "list", "desk:bot"],
        "sessions show": ["sessions", "show", "desk:bot", "s"],
        "sessions drain": ["sessions", "drain", "desk:bot"],
        "sessions abandon": ["sessions", "abandon", "desk:bot", "s"],
        "sessions delete": ["sessions", "delete", "desk:bot", "s"],
    }
    with (
        patch.dict(sys.modules, desk=SimpleNamespace(bot=bot, unbounded=unbounded)),
        patch.object(sys, "path", sys.path[:]),
    ):
        return {name: _output(line) for name, line in lines.items()}


def _output(line):
    with (
        patch.object(sys, "stdin", io.StringIO("hi\n")),
        redirect_stdout(io.StringIO()) as out,
        redirect_stderr(io.StringIO()) as err,
    ):
        status = run_command([*line, "--json"])
    assert out.getvalue(), err.getvalue()
    return {"exit status": status, "keys": dict.fromkeys(sorted(set(_paths(json.loads(out.getvalue())))), True)}


def _paths(data, above=""):
    if isinstance(data, list):
        for part in data:
            yield from _paths(part, f"{above}[]")
    elif isinstance(data, dict):
        for key, part in data.items():
            yield f"{above}.{key}"
            yield from _paths(part, f"{above}.{key}")


def surface(folder):
    return {
        "names": names(),
        "error codes": error_codes(),
        "events": events(),
        "commands": commands(),
        "json": json_keys(folder),
    }
