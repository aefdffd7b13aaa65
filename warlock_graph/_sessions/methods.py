"""The methods of an `Orchestrator` that read and look after its sessions. None of them runs an intent."""

from collections.abc import Sequence
from datetime import timedelta
from types import EllipsisType
from typing import Any, Generic, cast

from warlock_graph._runtime.drivers import adrive, drive
from warlock_graph._runtime.limits import check_id
from warlock_graph._sessions import listing, summaries, updates
from warlock_graph._sessions.session import Session, SessionSettings
from warlock_graph._sessions.turn_runner import abandon
from warlock_graph.results import Compaction, OutputT, Question, StateT, TranscriptEntry, TurnResult
from warlock_graph.usage import Usage


class SessionMethods(Generic[StateT, OutputT]):
    _settings: SessionSettings

    def sessions(self, status: str | None = None, *, idle_for: timedelta | None = None) -> list[str]:
        """The ids of all sessions, or of those with this status, or of those that nothing has changed for so long."""
        return drive(listing.sessions(self._settings, status, idle_for))

    async def asessions(self, status: str | None = None, *, idle_for: timedelta | None = None) -> list[str]:
        return await adrive(listing.sessions(self._settings, status, idle_for))

    def status(self, session_id: str) -> str:
        """One of idle, running, paused and crashed. A session that does not exist yet is idle."""
        return drive(self._session(session_id).status())

    async def astatus(self, session_id: str) -> str:
        return await adrive(self._session(session_id).status())

    def questions(self, session_id: str) -> list[Question]:
        """What a paused session is waiting on."""
        return drive(self._session(session_id).questions())

    async def aquestions(self, session_id: str) -> list[Question]:
        return await adrive(self._session(session_id).questions())

    def state(self, session_id: str) -> StateT:
        """The state after the last clean turn or update, or the initial state if there was none."""
        return cast(StateT, drive(self._session(session_id).state()))

    async def astate(self, session_id: str) -> StateT:
        return cast(StateT, await adrive(self._session(session_id).state()))

    def turns(self, session_id: str) -> list[TurnResult[StateT, OutputT]]:
        """The results of the retained clean turns, oldest first."""
        return drive(self._session(session_id).turns())

    async def aturns(self, session_id: str) -> list[TurnResult[StateT, OutputT]]:
        return await adrive(self._session(session_id).turns())

    def messages(self, session_id: str, *, before: str | None = None, limit: int = 100) -> list[TranscriptEntry]:
        """The transcript's latest page, oldest first. With an entry's id as `before`, the page that ends there."""
        return drive(self._session(session_id).messages(before, limit))

    async def amessages(self, session_id: str, *, before: str | None = None, limit: int = 100) -> list[TranscriptEntry]:
        return await adrive(self._session(session_id).messages(before, limit))

    def usage(self, session_id: str) -> Usage:
        """All that the session has spent, whatever became of the turns."""
        return drive(self._session(session_id).usage())

    async def ausage(self, session_id: str) -> Usage:
        return await adrive(self._session(session_id).usage())

    def update(
        self, session_id: str, *, state: Any = None, messages: Sequence[Any] | None = None,
        active: str | EllipsisType | None = ...,
    ) -> None:  # fmt: skip
        """Patch the state, add messages and set the active intent, all or nothing, once a running turn is over."""
        drive(updates.update(self._session(session_id), state, messages, active))

    async def aupdate(
        self, session_id: str, *, state: Any = None, messages: Sequence[Any] | None = None,
        active: str | EllipsisType | None = ...,
    ) -> None:  # fmt: skip
        await adrive(updates.update(self._session(session_id), state, messages, active))

    def compact(self, *, session_id: str, history: Sequence[Any] | None = None) -> Compaction | None:
        """Make a compaction now, of `history` or of the transcript. None if there is too little to replace."""
        return drive(summaries.compact(self._session(session_id), history))

    async def acompact(self, *, session_id: str, history: Sequence[Any] | None = None) -> Compaction | None:
        return await adrive(summaries.compact(self._session(session_id), history))

    def abandon(self, session_id: str) -> bool:
        """Roll a paused or crashed turn back. False if there was none."""
        return drive(abandon(self._session(session_id)))

    async def aabandon(self, session_id: str) -> bool:
        return await adrive(abandon(self._session(session_id)))

    def delete(self, session_id: str) -> None:
        """Remove a session from every table, once a running turn is over."""
        drive(self._session(session_id).delete())

    async def adelete(self, session_id: str) -> None:
        await adrive(self._session(session_id).delete())

    def expire(self, idle_for: timedelta) -> int:
        """Delete the idle and paused sessions that nothing has changed for so long. Gives how many."""
        return drive(listing.expire(self._settings, idle_for))

    async def aexpire(self, idle_for: timedelta) -> int:
        return await adrive(listing.expire(self._settings, idle_for))

    def thread_id(self, session_id: str) -> str:
        """The LangGraph thread that holds a session."""
        return self._session(session_id).lease.thread_id

    def _session(self, session_id: str) -> Session:
        return Session(self._settings, check_id(session_id, "session_id"))
