"""One call on a session: takes its lease, admits the call, and does what was admitted."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any
from uuid import uuid4

from warlock_graph._langgraph import Graph
from warlock_graph._models.compaction import Compactor
from warlock_graph._runtime.drivers import Steps
from warlock_graph._runtime.invocation import emit_result, result_of
from warlock_graph._runtime.limits import check_id, check_size
from warlock_graph._runtime.meter import Meter
from warlock_graph._runtime.node_context import NodeContext
from warlock_graph._runtime.run_context import RunContext
from warlock_graph._sessions.admission import Action, CallKind, admit
from warlock_graph._sessions.latest_checkpoint import IDLE, ROLLED_BACK, LatestCheckpoint
from warlock_graph._sessions.session import STORE_GRACE_SECONDS, Session
from warlock_graph._sessions.turn_runner import TurnRunner
from warlock_graph._state.encoding import decode
from warlock_graph._state.records import TURN, digest, input_key
from warlock_graph.errors import DRIFT, LEASE_LOST, SESSION_BUSY, SESSION_PAUSED, STORE_FAILED, WarlockError, invalid
from warlock_graph.results import Question, TurnResult
from warlock_graph.usage import usage_of


@dataclass
class SessionCall:
    session: Session
    graph: Graph
    compactor: Compactor | None
    kind: CallKind
    """For `execute`, NEW_TURN: the turn_id is looked up once the session is held."""
    turn_id: str | None = None
    answers: Mapping[str, Any] | None = None

    _latest: LatestCheckpoint | None = field(default=None, init=False)
    _recovered: TurnResult | None = field(default=None, init=False)
    _questions: list[Question] = field(default_factory=list, init=False)

    def __call__(self, run: RunContext, accept: Callable[[], None]) -> Steps[TurnResult | None]:
        try:
            self._accept(run)
            accept()
            patience = 0 if self.kind is CallKind.DRAIN else None
            result = yield from self.session.holding(lambda: self._held(run), run.deadline, patience)
        except Exception as error:
            if self.kind is CallKind.DRAIN and getattr(error, "code", None) == SESSION_BUSY:
                return None
            index = self._latest.next_index if self._latest else None
            result = self.session.turn_result(result_of(run, error), run.turn_id, index, interrupts=self._questions)
        if result is None:
            return None
        return replace((yield from self._compacted(run, result)), recovered=self._recovered)

    def _accept(self, run: RunContext) -> None:
        run.session_id = check_id(self.session.lease.session_id, "session_id")
        if self.kind is CallKind.NEW_TURN:
            run.turn_id = uuid4().hex if self.turn_id is None else check_id(self.turn_id, "turn_id")
        if not isinstance(self.answers, Mapping | None):
            raise invalid("`answers` must map the id of each interrupt to its answer.")
        check_size(self.answers, "answers")

    def _held(self, run: RunContext) -> Steps[TurnResult | None]:
        latest = yield from run.deadline.limit(self.session.latest(), STORE_GRACE_SECONDS)
        loaded = {"session_id": run.session_id, "status": latest.status, "turn_index": latest.next_index}
        run.emit("orchestrator.session.loaded", **loaded)
        self._latest = latest
        kind, earlier = yield from self._identify(run, latest)
        turn = TurnRunner(self.session, self.graph, latest, run)
        match admit(kind, latest.status):
            case Action.RUN:
                return (yield from turn.start())
            case Action.REPLAY:
                return earlier and replace(earlier, replayed=True)
            case Action.FINISH:
                return (yield from turn.carry_on())
            case Action.FINISH_THEN_RUN:
                yield from self._recover(turn)
                return (yield from self._held(run))
            case Action.CONTINUE:
                return (yield from turn.carry_on(self._fresh_answers(latest)))
            case Action.SHOW_PAUSE:
                return (yield from turn.show_pause())
            case Action.REFUSE_PAUSED:
                self._questions = latest.questions
                raise WarlockError("The session is waiting for an answer. Call resume() or abandon().", SESSION_PAUSED)
            case Action.REFUSE_LATE:
                raise invalid("The session is not waiting for an answer, so nothing ran.")
            case Action.NOTHING:
                return None

    def _identify(self, run: RunContext, latest: LatestCheckpoint) -> Steps[tuple[CallKind, TurnResult | None]]:
        """Which turn the caller's turn_id names, and its result if that is a clean one."""
        if self.turn_id is None or latest.saved is None:
            return self.kind, None
        kind, earlier = CallKind.NEW_TURN, None
        if latest.status != IDLE and latest.values[TURN]["id"] == self.turn_id:
            kind, first_input = CallKind.UNFINISHED_TURN, input_key(decode(latest.values[TURN]["input"]))
        elif latest.may_retain(self.turn_id) and (found := (yield from self.session.turns(self.turn_id))):
            kind, earlier, first_input = CallKind.CLEAN_TURN, found[0], input_key(found[0].input)
        else:
            first_input = dict(latest.labels.get(ROLLED_BACK, [])).get(digest(self.turn_id), "")
        if first_input and first_input != input_key(run.input):
            raise invalid("This turn_id was already used with other input. Give each message its own turn_id.")
        return kind, earlier

    def _recover(self, turn: TurnRunner) -> Steps[None]:
        """Finish the crashed turn on the side, so that its tokens and events are not taken for this call's."""
        own = turn.run
        run = replace(own, events=own.events.for_handlers(own.supervisor.on), meter=Meter(), patch={}, askers={})
        self._recovered = yield from replace(turn, run=run, keeps_lease=True).carry_on()
        yield from emit_result(run, self._recovered)
        error = self._recovered.error
        if error is not None and error.code in (STORE_FAILED, LEASE_LOST, DRIFT):
            self._recovered = None
            raise error

    def _fresh_answers(self, latest: LatestCheckpoint) -> dict[str, Any]:
        self._questions, answers = latest.questions, dict(self.answers or {})
        waiting = [question.id for question in self._questions]
        if stale := [key for key in answers if key not in waiting]:
            raise invalid(f"{stale[0]!r:.80} is not an open question, so nothing ran. The open ones are {waiting}.")
        self._questions = []
        return answers

    def _compacted(self, run: RunContext, result: TurnResult) -> Steps[TurnResult]:
        if self.compactor is None or run.run_state is None or result.report.status != "awaiting-input":
            return result
        ctx = NodeContext(run, run.run_state, {}, run.config or {}).context()
        compaction, handed_over = yield from self.compactor.after_turn(run, ctx, run.config or {})
        return replace(result, compaction=None if handed_over else compaction, usage=usage_of(run.meter.counts))
