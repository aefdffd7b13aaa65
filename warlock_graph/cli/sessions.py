"""The `sessions` commands."""

from typing import Annotated, Any

import typer

from warlock_graph._models.prompts import show_path
from warlock_graph._runtime.drivers import drive
from warlock_graph._sessions.latest_checkpoint import PAUSED, STATUSES
from warlock_graph._sessions.local_stores import MemoryStore
from warlock_graph.cli.parameters import FAILED, AsJson, ContextJson, SessionId, TargetName, Timeout, from_json
from warlock_graph.cli.results import error_json, result_json, show_result, state_json
from warlock_graph.cli.target import load, with_sessions
from warlock_graph.cli.terminal import Mistake, Terminal, counted, one_line, terminal
from warlock_graph.errors import DRIFT, WarlockError
from warlock_graph.orchestrator import Orchestrator

app = typer.Typer(help="Look after an orchestrator's sessions.")


def is_in_memory(bot: Orchestrator) -> bool:
    return isinstance(bot._settings.store, MemoryStore)


@app.command("list")
def list_(
    target: TargetName,
    status: Annotated[str | None, typer.Option(help=f"One of {', '.join(STATUSES)}.")] = None,
    as_json: AsJson = False,
) -> None:
    """List the sessions, each with its status."""
    with terminal(as_json=as_json) as out:
        bot = _open(out, target)
        found = {name: each for each in ([status] if status else STATUSES) for name in bot.sessions(each)}
        rows = sorted(found.items())
        if as_json:
            out.json([{"session_id": name, "status": each} for name, each in rows])
        elif rows:
            out.table(("Session", "Status"), rows)
        else:
            out.line(f"No {status} sessions." if status else "No sessions.")


@app.command()
def show(target: TargetName, session_id: SessionId, as_json: AsJson = False) -> None:
    """Show a session's state, turns and open questions. It runs nothing."""
    with terminal(as_json=as_json) as out:
        bot = _open(out, target)
        status, turns = _status(bot, session_id), bot.turns(session_id)
        # Not `resume`, which would run the turn if it had crashed since its status was read.
        questions = drive(bot._session(session_id).latest()).questions if status == PAUSED else []
        state, drift = _state(bot, session_id)
        if as_json:
            head = {"session_id": session_id, "status": status, "state": state, "error": error_json(drift)}
            out.json({**head, "interrupts": questions, "turns": [*map(result_json, turns)]})
            return
        out.line((session_id, "bold"), f" is {status}")
        asked = [("question", f"{each.intent}: {one_line(each.value)}") for each in questions]
        out.fields([("drift", str(drift)) if drift else ("state", one_line(state)), *asked])
        for turn in turns:
            out.line((f"\nTurn {turn.turn_index}", "bold"))
            said = [("input", one_line(turn.input, 400)), ("reply", one_line(turn.reply or "-", 400))]
            out.fields([*said, ("path", show_path(turn.report.path)), ("tokens", f"{turn.usage.total_tokens:,}")])


@app.command()
def drain(target: TargetName, context: ContextJson = None, timeout: Timeout = None, as_json: AsJson = False) -> None:
    """Finish every crashed turn."""
    with terminal(as_json=as_json) as out:
        options = {"context": from_json(context, "--context"), "timeout": timeout}
        results = _open(out, target).drain(lambda _: options)
        failed = sum(result.error is not None for result in results)
        if as_json:
            out.json([*map(result_json, results)])
        else:
            for result in results:
                show_result(out, result)
            out.line(f"Drained {counted(len(results), 'crashed turn')}" + (f"; {failed} failed." if failed else "."))
    raise typer.Exit(FAILED if failed else 0)


@app.command()
def abandon(target: TargetName, session_id: SessionId, as_json: AsJson = False) -> None:
    """Roll a paused or crashed turn back."""
    with terminal(as_json=as_json) as out:
        bot = _open(out, target)
        _status(bot, session_id)
        abandoned = bot.abandon(session_id)
        if as_json:
            out.json({"session_id": session_id, "abandoned": abandoned})
        else:
            out.line(f"Rolled back the turn of {session_id}." if abandoned else f"{session_id} has no unfinished turn.")


@app.command()
def delete(target: TargetName, session_id: SessionId, as_json: AsJson = False) -> None:
    """Remove a session for good."""
    with terminal(as_json=as_json) as out:
        bot = _open(out, target)
        _status(bot, session_id)
        bot.delete(session_id)
        if as_json:
            out.json({"session_id": session_id, "deleted": True})
        else:
            out.line(f"Deleted {session_id}.")


def _open(out: Terminal, target: str) -> Orchestrator:
    bot = with_sessions(load(target))
    if is_in_memory(bot):
        out.note(f"{bot.name} has no checkpointer, so the sessions of other processes cannot be seen.")
    return bot


def _status(bot: Orchestrator, session_id: str) -> str:
    """Refuses an unknown id, which the library would treat as a new session."""
    for status in STATUSES:
        if session_id in bot.sessions(status):
            return status
    raise Mistake(f"{bot.name} has no session {session_id!r}. `warlock-graph sessions list` shows those it has.")


def _state(bot: Orchestrator, session_id: str) -> tuple[dict[str, Any] | None, WarlockError | None]:
    try:
        return state_json(bot.state(session_id)), None
    except WarlockError as error:
        if error.code != DRIFT:
            raise
        return None, error
