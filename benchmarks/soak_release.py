"""Has the first release, taken from git, begin some of the soak's sessions in its own stored format."""

import os
import pickle
import signal
import subprocess
import sys
import threading
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import cycle
from pathlib import Path

import warlock_graph
from benchmarks.soak_ledger import Ledger
from benchmarks.soak_orders import NAME, Account, Orders, receipt_of
from benchmarks.soak_turns import APPROVAL, ORDER, Delivery, Receipt
from warlock_adapters.postgres import PostgresCheckpointer

RELEASE = "402a5fd"

_ROOT = Path(__file__).parents[1]
_PATIENCE_SECONDS = 60


@dataclass
class Beginnings:
    """Each session gets one clean turn. A third are then left paused in a second turn, and a third crashed."""

    clean: list[Delivery] = field(default_factory=list)
    unfinished: list[Delivery] = field(default_factory=list)


def has_release() -> bool:
    command = ["git", "-C", str(_ROOT), "cat-file", "-e", f"{RELEASE}^{{commit}}"]
    return subprocess.run(command, capture_output=True, check=False).returncode == 0


def plan_beginnings(turns: Sequence[Delivery], sessions: int) -> tuple[list[Delivery], Beginnings]:
    """All the turns, with the opening ones of the first sessions made orders; and which those are."""
    by_session, begun = defaultdict(list), Beginnings()
    for turn in turns:
        by_session[turn.session].append(turn)
    for (first, *later), second_kind in zip([*by_session.values()][:sessions], cycle([None, APPROVAL, ORDER])):
        begun.clean.append(replace(first, kind=ORDER))
        if later and second_kind:
            begun.unfinished.append(replace(later[0], kind=second_kind))
    changed = {each.turn: each for each in (*begun.clean, *begun.unfinished)}
    return [changed.get(each.turn, each) for each in turns], begun


def begin(begun: Beginnings, dsn: str, ledger: Ledger, folder: Path) -> list[Receipt]:
    """Gives the receipts of the clean turns."""
    if not begun.clean:
        return []
    archive = subprocess.check_output(["git", "-C", _ROOT, "archive", RELEASE, "warlock_graph", "adapters"])
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    path = os.pathsep.join(map(str, (folder, folder / "adapters", _ROOT)))
    done = subprocess.run(
        [sys.executable, "-c", f"from {__name__} import run_as_release; run_as_release()"],
        input=pickle.dumps((begun, dsn, ledger.path)), cwd=folder, env={**os.environ, "PYTHONPATH": path},
        capture_output=True, check=False,
    )  # fmt: skip
    if done.returncode != -signal.SIGKILL:
        raise RuntimeError(f"The first release could not begin its sessions:\n{done.stderr.decode()}")
    receipts: list[Receipt] = pickle.loads(done.stdout)
    return receipts


def run_as_release() -> None:
    """It ends by killing itself, while the turns that are to crash are between an effect and its save."""
    assert Path(warlock_graph.__file__).is_relative_to(Path.cwd()), "This is not the released code."
    begun, dsn, ledger_path = pickle.load(sys.stdin.buffer)
    doomed, stuck = {each.turn for each in begun.unfinished if each.kind == ORDER}, threading.Semaphore(0)

    class Sticking(Ledger):
        def record(self, turn: str, step: str, key: str = "") -> None:
            super().record(turn, step, key)
            if turn in doomed and step == "charge":
                stuck.release()
                threading.Event().wait()

    orders, checkpointer = Orders(Sticking(ledger_path)), PostgresCheckpointer(dsn, lease_seconds=1)
    bot = warlock_graph.Orchestrator(
        name=NAME, intents=orders.intents(), route=orders.route, state_schema=Account, checkpointer=checkpointer
    )

    def run(turn: Delivery) -> Receipt:
        return receipt_of(bot.execute(turn.text, session_id=turn.session, turn_id=turn.turn))

    receipts = [run(each) for each in begun.clean]
    for turn in begun.unfinished:
        if turn.turn in doomed:
            threading.Thread(target=run, args=(turn,), daemon=True).start()
            assert stuck.acquire(timeout=_PATIENCE_SECONDS), f"{turn.turn} never reached its charge."
        else:
            assert run(turn).questions, f"{turn.turn} did not pause."
    pickle.dump(receipts, sys.stdout.buffer)
    sys.stdout.flush()
    os.kill(os.getpid(), signal.SIGKILL)
