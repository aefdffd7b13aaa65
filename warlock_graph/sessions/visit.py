"""One call on a session: takes its lease, admits the call, and does what was admitted."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any
from uuid import uuid4

from warlock_graph.context import Context
from warlock_graph.effects import Steps
from warlock_graph.errors import DRIFT, LEASE_LOST, SESSION_BUSY, SESSION_PAUSED, STORE_FAILED, WarlockError
from warlock_graph.graph.build import Graph
from warlock_graph.results import Question, TurnResult
from warlock_graph.run import Call
from warlock_graph.sessions.admission import Action, Ask, admit
from warlock_graph.sessions.head import ROLLED_BACK, Head, input_key
from warlock_graph.sessions.session import STORE_GRACE_SECONDS, Session
from warlock_graph.sessions.store import IDLE
from warlock_graph.sessions.turn import TurnRun
from warlock_graph.state.encoding import decode
from warlock_graph.state.ledger import TURN, digest
from warlock_graph.state.limits import check_id, check_size, invalid
from warlock_graph.steps.compaction import Compactor
from warlock_graph.steps.invocation import announce, result_of
from warlock_graph.usage import Meter, usage_of


@dataclass(kw_only=True)
class Visit:
    session: Session
    graph: Graph
    compactor: Compactor | None
    ask: Ask
    """For `execute`, NEW_TURN: the turn_id is looked up once the session is held."""
    turn_id: str | None = None
    answers: Mapping[str, Any] | None = None

    _head: Head | None = field(default=None, init=False)
    _recovered: TurnResult | None = field(default=None, init=False)
    _questions: list[Question] = field(default_factory=list, init=False)

    def __call__(self, call: Call) -> Steps[TurnResult | None]:
        request = call.request
        try:
            self._accept(call)
            patience = 0 if self.ask is Ask.DRAIN else None
            result = yield from self.session.holding(lambda: self._held(call), request.deadline, patience)
        except Exception as error:
            if self.ask is Ask.DRAIN and getattr(error, "code", None) == SESSION_BUSY:
                return None
            index = self._head.next_index if self._head else None
            result = self.session.turn_result(
                result_of(request, error), request.turn_id, index, interrupts=self._questions
            )
        if result is None:
            return None
        return replace((yield from self._compacted(call, result)), recovered=self._recovered)

    def _accept(self, call: Call) -> None:
        call.request.session_id = check_id(self.session.lease.session_id, "session_id")
        if self.ask is Ask.NEW_TURN:
            call.request.turn_id = uuid4().hex if self.turn_id is None else check_id(self.turn_id, "turn_id")
        if not isinstance(self.answers, Mapping | None):
            raise invalid("`answers` must map the id of each interrupt to its answer.")
        check_size(self.answers, "answers")
        call.accept()

    def _held(self, call: Call) -> Steps[TurnResult | None]:
        head = yield from call.request.deadline.limit(self.session.head(), STORE_GRACE_SECONDS)
        call.request.events.emit(
            "orchestrator.session.loaded",
            session_id=call.request.session_id,
            status=head.status,
            turn_index=head.next_index,
        )
        self._head = head
        ask, earlier = yield from self._identify(call, head)
        turn = TurnRun(self.session, self.graph, head, call.request, call.config)
        match admit(ask, head.status):
            case Action.RUN:
                return (yield from turn.start())
            case Action.REPLAY:
                return earlier and replace(earlier, replayed=True)
            case Action.FINISH:
                return (yield from turn.carry_on())
            case Action.FINISH_THEN_RUN:
                yield from self._recover(turn)
                return (yield from self._held(call))
            case Action.CONTINUE:
                return (yield from turn.carry_on(self._fresh_answers(head)))
            case Action.SHOW_PAUSE:
                return (yield from turn.show_pause())
            case Action.REFUSE_PAUSED:
                self._questions = head.questions
                raise WarlockError("The session is waiting for an answer. Call resume() or abandon().", SESSION_PAUSED)
            case Action.REFUSE_STALE:
                raise invalid("The session is not waiting for an answer, so nothing ran.")
            case Action.NOTHING:
                return None

    def _identify(self, call: Call, head: Head) -> Steps[tuple[Ask, TurnResult | None]]:
        """Which turn the caller's turn_id names, and its result if that is a clean one."""
        if self.turn_id is None or head.saved is None:
            return self.ask, None
        ask, earlier = Ask.NEW_TURN, None
        if head.status != IDLE and head.values[TURN]["id"] == self.turn_id:
            ask, first_input = Ask.UNFINISHED_TURN, input_key(decode(head.values[TURN]["input"]))
        elif head.may_retain(self.turn_id) and (found := (yield from self.session.turns(self.turn_id))):
            ask, earlier, first_input = Ask.CLEAN_TURN, found[0], input_key(found[0].input)
        else:
            first_input = dict(head.labels.get(ROLLED_BACK, [])).get(digest(self.turn_id), "")
        if first_input and first_input != input_key(call.request.input):
            raise invalid("This turn_id was already used with other input. Give each message its own turn_id.")
        return ask, earlier

    def _recover(self, turn: TurnRun) -> Steps[None]:
        """Finish the crashed turn on the side, so that its tokens and events are not taken for this call's."""
        own = turn.request
        request = replace(own, events=own.events.for_handlers(own.plan.on), meter=Meter(), patch={}, askers={})
        self._recovered = yield from replace(turn, request=request, keeps_lease=True).carry_on()
        yield from announce(request, self._recovered)
        error = self._recovered.error
        if error is not None and error.code in (STORE_FAILED, LEASE_LOST, DRIFT):
            self._recovered = None
            raise error

    def _fresh_answers(self, head: Head) -> dict[str, Any]:
        self._questions, answers = head.questions, dict(self.answers or {})
        waiting = [question.id for question in self._questions]
        if stale := [key for key in answers if key not in waiting]:
            raise invalid(f"{stale[0]!r:.80} is not an open question, so nothing ran. The open ones are {waiting}.")
        self._questions = []
        return answers

    def _compacted(self, call: Call, result: TurnResult) -> Steps[TurnResult]:
        request = call.request
        if self.compactor is None or request.progress is None or result.report.status != "awaiting-input":
            return result
        ctx = Context(request.progress, request.history, request.context, result.report.iterations)
        compaction, handed_over = yield from self.compactor.after_turn(request, ctx, call.config)
        return replace(result, compaction=None if handed_over else compaction, usage=usage_of(request.meter.counts))
