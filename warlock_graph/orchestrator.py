"""The orchestrator: a supervisor with a durable session."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable, Generator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Unpack, cast
from uuid import uuid4

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver

from warlock_graph.definition import Definition
from warlock_graph.effects import Steps, adrive, call, drive, either
from warlock_graph.errors import ORCHESTRATOR_CONFIG, WarlockError, caused_by
from warlock_graph.events import Event
from warlock_graph.results import Compaction, Result, TurnResult
from warlock_graph.run import Options, ResumeOptions, Runner, RunOptions
from warlock_graph.sessions.admission import Ask
from warlock_graph.sessions.drain import drain
from warlock_graph.sessions.local import MemoryStore, PlainStore
from warlock_graph.sessions.session import Session, Settings
from warlock_graph.sessions.store import STATUSES, SessionStore, guarded, thread_of
from warlock_graph.sessions.visit import Visit
from warlock_graph.spec.declarations import Summarize, require
from warlock_graph.spec.plan import Plan, SessionPlan
from warlock_graph.spec.planning import with_session
from warlock_graph.state.limits import check_id, invalid, is_count, is_id, is_number
from warlock_graph.state.messages import to_messages
from warlock_graph.state.progress import Progress
from warlock_graph.steps.compaction import compactor_for
from warlock_graph.steps.scene import attributed
from warlock_graph.tool import make_tool, tool_options

if TYPE_CHECKING:
    from langchain_core.tools import BaseTool

Prepare = Callable[[str], Any]


class Orchestrator(Definition):
    """Runs one turn of a session per call. It also takes all of `Supervisor`'s arguments."""

    def __init__(
        self,
        *,
        version: str | None = None,
        iterate: bool = True,
        turn_keys: Sequence[str] = (),
        summarize: Summarize | None = None,
        keep_snapshots: int | Literal["all"] = 100,
        migrate: Callable[[dict[str, Any], str | None], Any] | None = None,
        checkpointer: BaseCheckpointSaver[Any] | None = None,
        lock_timeout: float = 30,
        **supervisor: Any,
    ) -> None:
        check = partial(require, code=ORCHESTRATOR_CONFIG)
        check(keep_snapshots == "all" or is_count(keep_snapshots, 1), "`keep_snapshots` must be 1 or more, or 'all'.")
        check(is_number(lock_timeout) and lock_timeout >= 0, "`lock_timeout` must be a number of seconds.")
        check(
            isinstance(checkpointer, BaseCheckpointSaver | None),
            "`checkpointer` must be a LangGraph saver, such as SqliteCheckpointer(path) or PostgresCheckpointer(dsn).",
        )
        self._session_plan = SessionPlan(
            version=version, iterate=iterate, turn_keys=turn_keys, summarize=summarize, migrate=migrate
        )
        super().__init__(**supervisor)
        store = _store_for(checkpointer)
        keep = None if keep_snapshots == "all" or not store.prunes else keep_snapshots
        self._settings = Settings(self._plan, store, keep, lock_timeout)
        self._compactor = compactor_for(self._plan)

    def _complete(self, plan: Plan) -> Plan:
        return with_session(plan, self._session_plan)

    def execute(
        self, input: Any, *, session_id: str, turn_id: str | None = None, **options: Unpack[RunOptions]
    ) -> TurnResult:
        """Run one turn. Sending a `turn_id` again is safe: a turn that was already answered is replayed."""
        return self._turn(input, session_id, turn_id, options).execute()

    async def aexecute(
        self, input: Any, *, session_id: str, turn_id: str | None = None, **options: Unpack[RunOptions]
    ) -> TurnResult:
        return await self._turn(input, session_id, turn_id, options).aexecute()

    def stream(
        self, input: Any, *, session_id: str, turn_id: str | None = None, **options: Unpack[RunOptions]
    ) -> Generator[Event, None, None]:
        """Run one turn, yielding events. The last has the result, and closing the stream rolls the turn back."""
        return self._turn(input, session_id, turn_id, options).stream()

    def astream(
        self, input: Any, *, session_id: str, turn_id: str | None = None, **options: Unpack[RunOptions]
    ) -> AsyncGenerator[Event, None]:
        return self._turn(input, session_id, turn_id, options).astream()

    def resume(
        self, session_id: str, *, answers: Mapping[str, Any] | None = None, **options: Unpack[ResumeOptions]
    ) -> TurnResult | None:
        """Continue a paused turn with `answers`, or finish a crashed one. None if the session is idle."""
        return self._resumption(session_id, Ask.RESUME, answers, **options).execute()

    async def aresume(
        self, session_id: str, *, answers: Mapping[str, Any] | None = None, **options: Unpack[ResumeOptions]
    ) -> TurnResult | None:
        return await self._resumption(session_id, Ask.RESUME, answers, **options).aexecute()

    def drain(self, prepare: Prepare | None = None) -> list[TurnResult]:
        """Finish every crashed turn. `prepare(session_id)` gives `resume`'s arguments for each."""
        return drive(drain(self._settings.store, self.name, partial(self._drain_one, prepare)))

    async def adrain(self, prepare: Prepare | None = None) -> list[TurnResult]:
        return await adrive(drain(self._settings.store, self.name, partial(self._drain_one, prepare)))

    def abandon(self, session_id: str) -> bool:
        """Roll a paused or crashed turn back. False if there was none."""
        return drive(self._session(session_id).abandon())

    async def aabandon(self, session_id: str) -> bool:
        return await adrive(self._session(session_id).abandon())

    def sessions(self, status: str | None = None) -> list[str]:
        """The ids of all sessions, or of those that are idle, running, paused or crashed."""
        return drive(self._sessions(status))

    async def asessions(self, status: str | None = None) -> list[str]:
        return await adrive(self._sessions(status))

    def state(self, session_id: str) -> Any:
        """The state after the last clean turn, or the initial state if there was none."""
        return drive(self._session(session_id).state())

    async def astate(self, session_id: str) -> Any:
        return await adrive(self._session(session_id).state())

    def turns(self, session_id: str) -> list[TurnResult]:
        """The results of the retained clean turns, oldest first."""
        return drive(self._session(session_id).turns())

    async def aturns(self, session_id: str) -> list[TurnResult]:
        return await adrive(self._session(session_id).turns())

    def delete(self, session_id: str) -> None:
        """Remove a session from every table, once a running turn is over."""
        drive(self._session(session_id).delete())

    async def adelete(self, session_id: str) -> None:
        await adrive(self._session(session_id).delete())

    def compact(self, *, session_id: str, history: Sequence[Any]) -> Compaction | None:
        """Make a compaction now, whatever the turn. None if there is too little to replace."""
        return drive(self._compact(session_id, history))

    async def acompact(self, *, session_id: str, history: Sequence[Any]) -> Compaction | None:
        return await adrive(self._compact(session_id, history))

    def thread_id(self, session_id: str) -> str:
        """The LangGraph thread that holds a session."""
        return thread_of(self.name, check_id(session_id, "session_id"))

    def as_tool(
        self,
        *,
        name: str | None = None,
        description: str | None = None,
        session: str | Callable[[RunnableConfig], Any] | None = None,
    ) -> BaseTool:
        """A tool with one argument, `message`. Without `session`, each call has a session of its own."""
        usable = session is None or is_id(session) or callable(session)
        require(usable, "`session` must be a session id, or a function of the RunnableConfig.", ORCHESTRATOR_CONFIG)
        return make_tool(self._plan, partial(self._tool_turn, session), name, description)

    def _session(self, session_id: str) -> Session:
        return Session(self._settings, check_id(session_id, "session_id"))

    def _visit(self, session_id: str, options: Options, **asked: Any) -> Runner[TurnResult | None]:
        session = Session(self._settings, session_id)
        return Runner(
            self._plan, options, Visit(session=session, graph=self._graph, compactor=self._compactor, **asked)
        )

    def _turn(self, input: Any, session_id: str, turn_id: str | None, options: RunOptions) -> Runner[TurnResult]:
        runner = self._visit(session_id, Options(input=input, **options), ask=Ask.NEW_TURN, turn_id=turn_id)
        return cast(Runner[TurnResult], runner)

    def _resumption(
        self, session_id: str, ask: Ask, answers: Mapping[str, Any] | None = None, **options: Any
    ) -> Runner[TurnResult | None]:
        if unknown := options.keys() - ResumeOptions.__annotations__.keys():
            raise TypeError(f"resume() takes no argument {unknown.pop()!r}")
        ask = Ask.ANSWER if answers and ask is Ask.RESUME else ask
        return self._visit(session_id, Options(**options), ask=ask, answers=answers)

    def _drain_one(self, prepare: Prepare | None, session_id: str) -> Steps[TurnResult | None]:
        try:
            arguments = (yield from call(prepare, session_id)) if prepare else None
            runner = self._resumption(session_id, Ask.DRAIN, **(arguments or {}))
        except Exception as error:
            failed = Progress.unstarted(self._plan).result(caused_by(error, "`prepare` failed"))
            return self._session(session_id).turn_result(failed, None, None)
        return (yield from either(runner.execute, runner.aexecute))

    def _sessions(self, status: str | None) -> Steps[list[str]]:
        if status is not None and status not in STATUSES:
            raise invalid(f"{status!r} is not a session status. Use one of {', '.join(STATUSES)}.")
        listed = yield from guarded(self._settings.store.index(self.name, unfinished=status == "crashed"))
        return sorted(each.session_id for each in listed if status in (None, each.status))

    def _compact(self, session_id: str, history: Sequence[Any]) -> Steps[Compaction | None]:
        check_id(session_id, "session_id")
        if self._compactor is None:
            raise WarlockError("compact() needs summarize=Summarize(...) on the orchestrator.", ORCHESTRATOR_CONFIG)
        steps = self._compactor.compact(to_messages(history), {"metadata": {"session_id": session_id}})
        compaction: Compaction | None = yield from attributed("The summarizer", steps)
        return compaction

    def _tool_turn(self, session: Any, message: str, config: RunnableConfig) -> Steps[Result]:
        turn = partial(either, self.execute, self.aexecute, message, **tool_options())
        if session is not None:
            return (yield from turn(session_id=(yield from call(session, config)) if callable(session) else session))
        throwaway = f"tool-{uuid4().hex}"
        try:
            result = yield from turn(session_id=throwaway)
        finally:
            yield from self._session(throwaway).delete()
        if result.interrupts:
            raise WarlockError(
                "A throwaway session cannot wait for an answer. Pass as_tool(session=...).", ORCHESTRATOR_CONFIG
            )
        return result


def _store_for(checkpointer: BaseCheckpointSaver[Any] | None) -> SessionStore:
    if checkpointer is None:
        return MemoryStore()
    return checkpointer if isinstance(checkpointer, SessionStore) else PlainStore(checkpointer)
