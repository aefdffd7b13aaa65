"""Turns the start of a history into one memo."""

from collections.abc import Sequence
from typing import Any

from langchain_core.messages import BaseMessage, ToolMessage
from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.errors import GraphBubbleUp

from warlock_graph._config.config import SupervisorConfig
from warlock_graph._models.agents import AgentCaller
from warlock_graph._models.history import safe_cut
from warlock_graph._models.prompts import summarizer_prompt
from warlock_graph._runtime.drivers import Steps, call
from warlock_graph._runtime.run_context import RunContext
from warlock_graph._state.encoding import scrub
from warlock_graph._state.messages import call_ids, fingerprint, text_of
from warlock_graph.context import Context
from warlock_graph.declarations import Agent, Summarize
from warlock_graph.events import logger
from warlock_graph.results import Compaction


class Compactor:
    def __init__(self, name: str, summarize: Summarize) -> None:
        self._run_name, self._summarize = f"{name}.summarizer", summarize
        summarizer = summarize.summarizer
        agent = Agent(summarizer) if isinstance(summarizer, Runnable | str) else summarizer
        self._summarizer = AgentCaller(agent) if isinstance(agent, Agent) else agent

    def compact(self, history: Sequence[BaseMessage], config: RunnableConfig) -> Steps[Compaction | None]:
        """None if there are fewer than two messages to replace. Raises if the summarizer fails or says nothing."""
        replaced = list(history[: safe_cut(history, min(len(history) - self._summarize.keep, _open_call(history)))])
        if len(replaced) < 2:
            return None
        replaced_print = fingerprint(replaced)
        summary = yield from self._summary(replaced, config)
        summary = text_of(summary) if isinstance(summary, BaseMessage) else summary
        if not isinstance(summary, str) or not summary.strip():
            raise NoSummary("the summarizer gave no text")
        return Compaction(
            summary=scrub(summary), replaces_from_index=0, replaces_to_index=len(replaced) - 1, _replaced=replaced_print
        )

    def after_turn(
        self, run: RunContext, ctx: Context, config: RunnableConfig
    ) -> Steps[tuple[Compaction | None, bool]]:
        """The compaction that a clean turn is due, and whether `on_compact` took it. Nothing here fails the turn."""
        if (ctx.turn_index or 0) < (self._summarize.after_turns or 0):
            return None, False
        compaction, handler, stage = None, self._summarize.on_compact, "summarizer"
        try:
            with run.charging("summarizer"):
                compaction = yield from run.deadline.limit(self.compact(run.history, config))
            if compaction is not None and handler is not None:
                stage = "on_compact"
                yield from run.deadline.limit(call(handler, compaction, ctx))
        except GraphBubbleUp:
            raise
        except Exception as error:
            logger.warning("Compaction failed: %s raised %s.", stage, type(error).__name__)
            run.emit("orchestrator.compaction.failed", stage=stage, error=type(error).__name__)
            return compaction, False
        if compaction is not None:
            run.emit("orchestrator.compaction.applied", replaced=compaction.replaces_to_index + 1)
        return compaction, handler is not None

    def _summary(self, replaced: list[BaseMessage], config: RunnableConfig) -> Steps[Any]:
        if self._summarizer is None:
            return f"{len(replaced)} earlier messages were left out."
        if not isinstance(self._summarizer, AgentCaller):
            return (yield from call(self._summarizer, replaced))
        prompt = summarizer_prompt(self._summarizer.agent.system_prompt, replaced)
        return (yield from self._summarizer.run(prompt, {**config, "run_name": self._run_name})).value


def compactor_for(supervisor: SupervisorConfig) -> Compactor | None:
    return (
        Compactor(supervisor.name, supervisor.session.summarize)
        if supervisor.session and supervisor.session.summarize
        else None
    )


class NoSummary(ValueError):
    """The summarizer answered with nothing."""


def _open_call(history: Sequence[BaseMessage]) -> int:
    """The index of a closing tool call whose results have not all arrived, or else the history's length."""
    answered: set[str | None] = set()
    for index in reversed(range(len(history))):
        message = history[index]
        if not isinstance(message, ToolMessage):
            return len(history) if answered.issuperset(call_ids(message)) else index
        answered.add(message.tool_call_id)
    return len(history)
