"""Runs the graph for one turn, and ends it in the store: clean, paused or rolled back."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from langgraph.checkpoint.base import CheckpointTuple
from langgraph.types import Command, Interrupt

from warlock_graph._langgraph import Graph, with_saver
from warlock_graph._runtime.drivers import Steps
from warlock_graph._runtime.invocation import as_warlock_error, graph_input, invoke, result_of
from warlock_graph._runtime.meter import Meter
from warlock_graph._runtime.run_context import RunContext
from warlock_graph._runtime.run_state import RunState
from warlock_graph._sessions.checkpoint_writer import CheckpointWriter
from warlock_graph._sessions.latest_checkpoint import LatestCheckpoint
from warlock_graph._sessions.recovery import reopened
from warlock_graph._sessions.session import Session
from warlock_graph._sessions.turn_saver import TurnSaver
from warlock_graph._state.encoding import decode, encode, plain
from warlock_graph._state.records import TURN
from warlock_graph.errors import DRIFT, INVALID_INPUT, RECOVERY_EXHAUSTED, WarlockError
from warlock_graph.results import Question, TurnResult

MAX_RECOVERIES = 3


@dataclass
class TurnRunner:
    """The caller holds the session's lease."""

    session: Session
    graph: Graph
    latest: LatestCheckpoint
    run: RunContext
    keeps_lease: bool = False

    def start(self) -> Steps[TurnResult]:
        writer = yield from self._writer()
        return (yield from self._run(writer, self.latest.saved, graph_input(self.run)))

    def carry_on(self, answers: dict[str, Any] | None = None) -> Steps[TurnResult]:
        """Continue a paused turn with answers, or recover a crashed one."""
        self._adopt()
        writer = yield from self._writer()
        try:
            start, changed = yield from reopened(self.run.supervisor, self.latest, self.session.store.saver)
        except WarlockError as error:
            return self._result(error)
        migration = self.run.supervisor.migration_from(self.latest.values[TURN]["signature"])
        self.run.emit("orchestrator.drift.checked", changes=migration.changes())
        writer.mark_changed(changed)
        if answers is not None:  # Saved first: LangGraph keeps an answer only once the node that took it is done.
            yield from writer.note("answered", answers=encode(plain(answers)))
        elif writer.recoveries < MAX_RECOVERIES:
            writer.recoveries += 1
            yield from writer.note("recovering")
        else:
            message = (
                f"This turn crashed {MAX_RECOVERIES} recoveries, and was rolled back. Look at what it was running."
            )
            return (yield from self._roll_back(writer, WarlockError(message, RECOVERY_EXHAUSTED)))
        answers = answers or self.latest.answers
        self.run.emit("supervisor.starting", name=self.run.supervisor.name, **self._where())
        return (yield from self._run(writer, start, Command(resume=answers) if answers else None))

    def show_pause(self) -> Steps[TurnResult]:
        self._adopt()
        yield from reopened(
            self.run.supervisor, self.latest, self.session.store.saver
        )  # Lest an answer be sought in vain.
        return self._result(status="interrupted", interrupts=self.latest.questions)

    def _writer(self) -> Steps[CheckpointWriter]:
        return self.session.writer(self.latest, self.run.deadline, release=not self.keeps_lease)

    def _adopt(self) -> None:
        """Make the run that of the stored, unfinished turn."""
        run, turn = self.run, self.latest.values[TURN]
        run.turn_id, run.input, run.meter = turn["id"], decode(turn["input"]), Meter(self.latest.usage)
        run.run_state = RunState.of(run.supervisor, self.latest.values)

    def _run(self, writer: CheckpointWriter, start: CheckpointTuple | None, given: Any) -> Steps[TurnResult]:
        run, saver = self.run, TurnSaver(writer, start, self.session.store.saver)
        graph = with_saver(self.graph, saver)
        steps = invoke(graph, run, given, thread_id=self.session.lease.thread_id, durability="sync")
        try:
            output = yield from run.deadline.limit(steps)
            if output.interrupts and not writer.has_begun:
                raise WarlockError("interrupt() was called before the turn's first decision. Ask from an intent.")
            if not output.interrupts and not (run.run_state and run.run_state.record["ended"]):
                raise WarlockError("The graph stopped before the turn was finished.")
        except Exception as error:
            return (yield from self._roll_back(writer, as_warlock_error(error)))
        finally:
            writer.close()
        if output.interrupts:
            return (yield from self._pause(writer, output.interrupts))
        yield from writer.finish(output.value[TURN])
        return self._persisted(self._result())

    def _pause(self, writer: CheckpointWriter, interrupts: Sequence[Interrupt]) -> Steps[TurnResult]:
        asked = {each.id: plain(each.value, lenient=True) for each in interrupts}
        questions = [Question(id=key, intent=self.run.askers.get(key, ""), value=asked[key]) for key in asked]
        questions.sort(key=lambda question: question.intent)  # Not by which branch was faster.
        yield from writer.pause(questions=encode([*map(asdict, questions)]), usage=self.run.meter.counts)
        return self._persisted(self._result(status="interrupted", interrupts=questions))

    def _roll_back(self, writer: CheckpointWriter, error: WarlockError) -> Steps[TurnResult]:
        result = self._result(writer.failure or error)
        never_ran = error.code in (DRIFT, INVALID_INPUT) and not writer.has_begun
        if writer.failure is None and not never_ran:
            yield from writer.roll_back(self.run.turn_id, self.run.input)
        return result

    def _result(self, error: WarlockError | None = None, status: str | None = None, **more: Any) -> TurnResult:
        result = result_of(self.run, error, status)
        return self.session.turn_result(result, self.run.turn_id, self.latest.next_index, **more)

    def _persisted(self, result: TurnResult) -> TurnResult:
        self.run.emit("orchestrator.checkpoint.persisted", status=result.report.status, **self._where())
        return result

    def _where(self) -> dict[str, Any]:
        return {"session_id": self.session.lease.session_id, "turn_index": self.latest.next_index}
