"""Compacts a session. The memo is made under the lease, so that no two workers pay for the same one."""

from collections.abc import Sequence
from typing import Any

from langchain_core.messages import BaseMessage

from warlock_graph._models.compaction import Compactor
from warlock_graph._runtime.drivers import Steps
from warlock_graph._runtime.meter import Meter
from warlock_graph._runtime.node_context import blame
from warlock_graph._runtime.run_context import RunContext
from warlock_graph._sessions import latest_checkpoint as labels
from warlock_graph._sessions.histories import recent
from warlock_graph._sessions.session import Session, SessionSettings
from warlock_graph._sessions.session_writer import SessionWriter
from warlock_graph._sessions.transcript import MEMO, Place, StoredTranscript
from warlock_graph._sessions.updates import require_idle
from warlock_graph._state.encoding import encode
from warlock_graph._state.messages import MAX_HISTORY, to_messages
from warlock_graph.errors import ORCHESTRATOR_CONFIG, WarlockError, invalid
from warlock_graph.events import logger
from warlock_graph.results import Compaction
from warlock_graph.usage import added

OWN_HISTORY = "This orchestrator keeps a transcript, so it takes no `history`. Import one with update(messages=...)."


def is_summary_due(settings: SessionSettings, writer: SessionWriter, run: RunContext) -> bool:
    if (compactor := settings.compactor) is None:
        return False
    index, memo_turn = writer.latest.next_index, writer.labels.get(labels.MEMO_TURN)
    if settings.config.transcript:
        return compactor.is_due(index, memo_turn, lambda: writer.transcript.tokens)
    return compactor.is_due_for(run.history, index, memo_turn)


def summarize(session: Session, run: RunContext) -> Steps[Compaction | None]:
    """After a clean turn, which nothing here can fail. The turn's usage gains the summarizer's."""
    compactor, turn_meter, compaction = _compactor(session), run.meter, None
    try:
        summary = yield from _Summary.of(session, run)
        compaction = yield from compactor.attempt(run, summary.history, run.config or {})
        yield from summary.store(compaction)
    except WarlockError as error:
        logger.warning("A summary was not stored: %s.", error.code)
        run.emit("orchestrator.compaction.failed", stage="store", error=error.code)
        compaction = None if session.settings.config.transcript else compaction
    finally:
        if run.meter is not turn_meter:
            run.meter = Meter(added(turn_meter.counts, run.meter.counts))
    return compaction


def compact(session: Session, history: Sequence[Any] | None) -> Steps[Compaction | None]:
    """On demand. Raises if the summarizer fails."""
    compactor, config = _compactor(session), {"metadata": {"session_id": session.lease.session_id}}
    run = RunContext(session.supervisor, history=to_messages(history), session_id=session.lease.session_id)

    def make(messages: Sequence[BaseMessage]) -> Steps[Compaction | None]:
        with run.charging("summarizer"):
            made: Compaction | None = yield from blame("The summarizer", compactor.compact(messages, config))  # type: ignore[arg-type]
        return made

    def make_and_store() -> Steps[Compaction | None]:
        summary, compaction = (yield from _Summary.of(session, run)), None
        try:
            compaction = yield from make(summary.history)
        finally:
            yield from summary.store(compaction)
        return compaction

    if session.settings.config.transcript is None:  # It only reads the caller's history, and touches no session.
        return (yield from make(run.history))
    if run.history:
        raise invalid(OWN_HISTORY)
    return (yield from session.holding(make_and_store))


class _Summary:
    """One attempt at a memo: the messages to make it from, and the write that records it."""

    def __init__(self, writer: SessionWriter, run: RunContext) -> None:
        self._writer, self._run = writer, run
        self.history: Sequence[BaseMessage] = run.history
        self._places: list[Place] = []

    @classmethod
    def of(cls, session: Session, run: RunContext) -> "Steps[_Summary]":
        latest = yield from session.latest()
        require_idle(latest)
        summary = cls((yield from session.writer(latest, session.transcript(latest))), run)
        if kept := session.settings.config.transcript:
            yield from summary._read(summary._writer.transcript, kept.share_tool_calls)
        run.meter = Meter()
        run.meter.earlier = summary._writer.spent
        return summary

    def store(self, compaction: Compaction | None) -> Steps[None]:
        writer, counts = self._writer, self._run.meter.counts
        if compaction is not None:
            writer.labels[labels.MEMO_TURN] = max(0, writer.latest.next_index - 1)
            if self._places:
                through = self._places[compaction.replaces_to_index - len(self.history)]
                writer.transcript.rows.put(MEMO, {"summary": encode(compaction.summary), "through": list(through)})
                writer.transcript.tokens = 0
        if compaction is not None or counts:
            writer.spend(counts)
            yield from writer.update({})

    def _read(self, transcript: StoredTranscript, share_tool_calls: bool) -> Steps[None]:
        found = yield from recent(transcript, MAX_HISTORY)
        messages = found.as_text(tool_use=share_tool_calls)  # Every agent reads the memo.
        self.history, self._places = [*found.memo, *messages.values()], list(messages)


def _compactor(session: Session) -> Compactor:
    if session.settings.compactor is None:
        raise WarlockError("compact() needs summarize=Summarize(...) on the orchestrator.", ORCHESTRATOR_CONFIG)
    return session.settings.compactor
