"""A bot whose payment tool kills its process the first time that it runs. Run it with a folder."""

import os
import signal
import sys
from pathlib import Path

from langchain_core.tools import tool

from tests.agents import helpers
from tests.agents.helpers import call, calls, desk, note
from warlock_adapters.sqlite import SqliteCheckpointer
from warlock_graph import Orchestrator, get_context
from warlock_graph.testing import ScriptedModel, tool_call


def bot(folder, build, checkpointer):
    @tool
    def pay() -> str:
        """Pay."""
        is_first = not (folder / "keys").exists()
        with (folder / "keys").open("a") as keys:
            print(get_context().idempotency_key, file=keys)
        if is_first:
            os.kill(os.getpid(), signal.SIGKILL)
        return "Paid."

    script = {1: calls(call("note", text="a")), 3: tool_call("pay"), 5: "Done."}
    model = ScriptedModel(lambda request: script[len(request.messages)])
    return desk(build(model, [note, pay]), Orchestrator, checkpointer=checkpointer), model


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    with SqliteCheckpointer(folder / "sessions.db", lease_seconds=1) as saver:
        bot(folder, getattr(helpers, sys.argv[2]), saver)[0].execute("hi", session_id="s", state={"notes": ["old"]})
