"""Runs the graph for one turn, and ends it in the store: clean, paused or rolled back."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.types import Command, Interrupt

from warlock_graph.effects import Steps
from warlock_graph.errors import DRIFT, INVALID_INPUT, RECOVERY_EXHAUSTED, WarlockError
from warlock_graph.graph.build import Graph
from warlock_graph.results import Question, TurnResult
from warlock_graph.sessions.head import Head
from warlock_graph.sessions.journal import Journal
from warlock_graph.sessions.reopening import reopened
from warlock_graph.sessions.session import Session
from warlock_graph.sessions.turn_saver import TurnSaver
from warlock_graph.state import drift
from warlock_graph.state.encoding import decode, encode, plain
from warlock_graph.state.ledger import TURN
from warlock_graph.state.progress import Progress
from warlock_graph.steps.invocation import as_warlock_error, graph_input, invoke, result_of
from warlock_graph.steps.scene import Request
from warlock_graph.usage import Meter

MAX_RECOVERIES = 3


@dataclass
class TurnRun:
    """The caller holds the session's lease."""

    session: Session
    graph: Graph
    head: Head
    request: Request
    config: RunnableConfig
    keeps_lease: bool = False

    def start(self) -> Steps[TurnResult]:
        journal = yield from self._journal()
        return (yield from self._run(journal, self.head.saved, graph_input(self.request)))

    def carry_on(self, answers: dict[str, Any] | None = None) -> Steps[TurnResult]:
        """Continue a paused turn with answers, or recover a crashed one."""
        self._adopt()
        journal = yield from self._journal()
        try:
            start, changed = yield from reopened(self.request.plan, self.head, self.session.store.saver)
        except WarlockError as error:
            return self._result(error)
        saved = self.head.values[TURN]["signature"]
        self.request.events.emit("orchestrator.drift.checked", changes=drift.changes(self.request.plan, saved))
        journal.mark_changed(changed)
        if answers is not None:  # Saved first: LangGraph keeps an answer only once the node that took it is done.
            yield from journal.note("answered", answers=encode(plain(answers)))
        elif journal.recoveries < MAX_RECOVERIES:
            journal.recoveries += 1
            yield from journal.note("recovering")
        else:
            message = (
                f"This turn crashed {MAX_RECOVERIES} recoveries, and was rolled back. Look at what it was running."
            )
            return (yield from self._roll_back(journal, WarlockError(message, RECOVERY_EXHAUSTED)))
        answers = answers or self.head.answers
        self.request.events.emit("supervisor.starting", name=self.request.plan.name, **self._where())
        return (yield from self._run(journal, start, Command(resume=answers) if answers else None))

    def show_pause(self) -> Steps[TurnResult]:
        self._adopt()
        yield from reopened(self.request.plan, self.head, self.session.store.saver)  # Lest an answer be sought in vain.
        return self._result(status="interrupted", interrupts=self.head.questions)

    def _journal(self) -> Steps[Journal]:
        return self.session.journal(self.head, self.request.deadline, release=not self.keeps_lease)

    def _adopt(self) -> None:
        """Make the request that of the stored, unfinished turn."""
        request, turn = self.request, self.head.values[TURN]
        request.turn_id, request.input, request.meter = turn["id"], decode(turn["input"]), Meter(self.head.usage)
        request.progress = Progress.of(request.plan, self.head.values)

    def _run(self, journal: Journal, start: CheckpointTuple | None, given: Any) -> Steps[TurnResult]:
        request, saver = self.request, TurnSaver(journal, start, self.session.store.saver)
        graph = self.graph.copy({"checkpointer": saver, "auto_validate": False})
        place = {**self.config.get("configurable", {}), "thread_id": self.session.lease.thread_id}
        steps = invoke(graph, request, given, {**self.config, "configurable": place}, durability="sync")
        try:
            output = yield from request.deadline.limit(steps)
            if output.interrupts and not journal.has_begun:
                raise WarlockError("interrupt() was called before the turn's first decision. Ask from an intent.")
            if not output.interrupts and not (request.progress and request.progress.run["ended"]):
                raise WarlockError("The graph stopped before the turn was finished.")
        except Exception as error:
            return (yield from self._roll_back(journal, as_warlock_error(error)))
        finally:
            journal.close()
        if output.interrupts:
            return (yield from self._pause(journal, output.interrupts))
        yield from journal.finish(output.value[TURN])
        return self._persisted(self._result())

    def _pause(self, journal: Journal, interrupts: Sequence[Interrupt]) -> Steps[TurnResult]:
        asked = {each.id: plain(each.value, lenient=True) for each in interrupts}
        questions = [Question(id=key, intent=self.request.askers.get(key, ""), value=asked[key]) for key in asked]
        questions.sort(key=lambda question: question.intent)  # Not by which branch was faster.
        yield from journal.pause(questions=encode([*map(asdict, questions)]), usage=self.request.meter.counts)
        return self._persisted(self._result(status="interrupted", interrupts=questions))

    def _roll_back(self, journal: Journal, error: WarlockError) -> Steps[TurnResult]:
        result = self._result(journal.failure or error)
        never_ran = error.code in (DRIFT, INVALID_INPUT) and not journal.has_begun
        if journal.failure is None and not never_ran:
            yield from journal.roll_back(self.request.turn_id, self.request.input)
        return result

    def _result(self, error: WarlockError | None = None, status: str | None = None, **more: Any) -> TurnResult:
        result = result_of(self.request, error, status)
        return self.session.turn_result(result, self.request.turn_id, self.head.next_index, **more)

    def _persisted(self, result: TurnResult) -> TurnResult:
        self.request.events.emit("orchestrator.checkpoint.persisted", status=result.report.status, **self._where())
        return result

    def _where(self) -> dict[str, Any]:
        return {"session_id": self.session.lease.session_id, "turn_index": self.head.next_index}
