"""Serves an orchestrator to chat front ends, over HTTP and the AG-UI protocol."""

from collections.abc import Awaitable, Callable, Sequence
from importlib.util import find_spec
from typing import Any

from warlock_graph import ConfigError, Orchestrator, Question
from warlock_graph.errors import ORCHESTRATOR_CONFIG, require

if not all(map(find_spec, ("ag_ui", "sse_starlette", "starlette"))):
    raise ImportError('Serving needs more packages: pip install "warlock-graph[serve]"')

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request

from warlock_adapters._asgi.callers import Access, UserId, session_id_for
from warlock_adapters._asgi.refusals import respond
from warlock_adapters._asgi.routes import Routes
from warlock_adapters._asgi.runs import Runs

__all__ = ["create_app", "session_id_for"]


def create_app(
    bot: Orchestrator[Any, Any, Any],
    *,
    identify: Callable[[Request], UserId | Awaitable[UserId | None] | None],
    context: Callable[[Request], Any] | None = None,
    may_answer: Callable[[Request, Question], bool | Awaitable[bool]] | None = None,
    expose: Sequence[str] = (),
) -> Starlette:
    """An app that runs `bot`'s turns. Each callback may be sync or async.

    `identify` gives the caller's id, or None for a 401. `context` gives a turn's `ctx.context`. `may_answer` says
    whether the caller may see and answer a question, and without it none may. `expose` names the state keys to send.
    """
    _check(bot, identify, context, may_answer, expose)
    # A context comes from a request, so a crashed turn that needs one has to wait for its caller's next.
    runs = Runs(bot, drains=context is None)
    routes = Routes(bot, Access(identify, context, may_answer, tuple(expose)), runs)
    return Starlette(routes=routes.all(), exception_handlers={HTTPException: respond}, lifespan=runs.lifespan)


def _check(bot: object, identify: object, context: object, may_answer: object, expose: object) -> None:
    def need(holds: object, otherwise: str) -> None:
        require(holds, otherwise, ORCHESTRATOR_CONFIG)

    if not isinstance(bot, Orchestrator):
        raise ConfigError(f"create_app serves an Orchestrator, not this {type(bot).__name__}.", ORCHESTRATOR_CONFIG)
    need(
        bot._settings.config.transcript is not None,
        f"Serving {bot.name!r} needs transcript=Transcript() on it, because a client's history cannot be trusted.",
    )
    need(callable(identify), "`identify` must be a function of the request that gives the caller's id, or None.")
    need(context is None or callable(context), "`context` must be a function of the request.")
    need(may_answer is None or callable(may_answer), "`may_answer` must be a function of the request and a question.")
    keys = list(bot._config.state_schema.keys)
    need(
        isinstance(expose, list | tuple | set | frozenset) and all(each in keys for each in expose),
        f"`expose` must be a list of state keys, and those are {keys}.",
    )
