"""`ctx.run`: one intent called from a callback or from another intent, with nothing merged."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from langchain_core.runnables import RunnableConfig, RunnableLambda, ensure_config

from warlock_graph._graph.node import unstreamed
from warlock_graph._graph.nodes.intent import IntentNode
from warlock_graph._runtime.drivers import Steps, adrive, drive, either
from warlock_graph._runtime.limits import check_size
from warlock_graph._runtime.node_context import NodeContext
from warlock_graph._state.encoding import encode, plain
from warlock_graph.context import Context, Dispatch
from warlock_graph.errors import DISPATCH_CYCLE, INVALID_ROUTE, WarlockError


def run_inline(
    intents: Mapping[str, IntentNode], node: NodeContext, caller: Context, name: str, input: Any
) -> Steps[Any]:
    if not isinstance(name, str) or name not in intents:
        raise WarlockError(f"ctx.run() was given {name!r:.80}. The intents are {', '.join(intents)}.", INVALID_ROUTE)
    outer = caller._dispatch
    callers = (*outer.callers, outer.intent) if outer else ()
    if name in callers:
        raise WarlockError(f"ctx.run() goes in a circle: {' -> '.join([*callers, name])}.", DISPATCH_CYCLE)
    check_size(input, "input of ctx.run()", only_json=False)
    place = caller.idempotency_key if outer else [node.config["metadata"].get("langgraph_node"), node.iterations]
    node.inline_calls.append((place, name))
    ctx = node.context(
        dispatch=Dispatch(name, encode(plain(input)), (place, node.inline_calls.count((place, name))), callers)
    )
    work = partial(intents[name].run_inline, node, ctx)

    async def awaiting(_: Any, config: RunnableConfig) -> Any:
        return await adrive(work(config))

    traced = RunnableLambda(lambda _, config: drive(work(config)), awaiting)
    config = node.named(name, unstreamed(ensure_config()))
    return (yield from either(traced.invoke, traced.ainvoke, ctx.task, config))
