"""Asks the paid rungs about messages, and writes each answer down as it comes, so that none is paid for twice."""

import json
import threading
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

from warlock_graph._config.config import SupervisorConfig
from warlock_graph._runtime.drivers import drive, in_thread
from warlock_graph._state.records import digest
from warlock_graph.cli.scoreboard import progress_bar
from warlock_graph.cli.terminal import Mistake, Terminal
from warlock_graph.routing.labelling import Answer, ask
from warlock_graph.routing.learned_file import Pair


class Paid(NamedTuple):
    pair: Pair | None
    usd: Decimal | None


class Answers:
    """The answers kept in `path`. They hold for one set of intents, models, prompts and context."""

    def __init__(self, path: Path, supervisor: SupervisorConfig, context: Any) -> None:
        self.path, self._supervisor, self._context = path, supervisor, context
        self._teacher = digest(_teacher(supervisor), context)
        self._lock = threading.Lock()
        self._known: dict[str, Paid] = {}
        self.failures: list[str] = []
        for line in path.read_bytes().splitlines() if path.exists() else ():
            with suppress(ValueError):  # The line that a kill cut short is asked again.
                key, pair, usd = json.loads(line)
                self._known[key] = Paid(pair and tuple(pair), usd and Decimal(usd))

    def about(self, out: Terminal, doing: str, texts: Sequence[str]) -> list[Paid]:
        """Those that were labelled or cost a call, in order."""
        pending = deque(text for text in texts if self._key(text) not in self._known)
        if pending:
            self._ask(out, doing, pending)
        return [self._known[key] for key in map(self._key, texts) if key in self._known]

    def _ask(self, out: Terminal, doing: str, pending: deque[str]) -> None:
        try:
            file = self.path.open("a", encoding="ascii")
        except OSError as error:
            raise Mistake(f"Cannot write {self.path}: {error.strerror}.") from error

        def keep(answer: Answer) -> None:
            with self._lock:
                if answer.failure is not None:
                    self.failures.append(answer.failure)
                elif answer.pair or answer.usage.calls:
                    key, usd = self._key(answer.asked), answer.usage.usd
                    self._known[key] = Paid(answer.pair, usd)
                    # The newline comes first, to end a line that was cut short.
                    file.write("\n" + json.dumps([key, answer.pair, None if usd is None else str(usd)]))
                    file.flush()
                advance()

        with file, progress_bar(out, doing, len(pending)) as advance:
            work = in_thread(drive, ask(self._supervisor, pending, self._context, None, keep))
            try:
                work.result()
            except KeyboardInterrupt:
                pending.clear()
                out.note("Stopping once the calls under way are answered. The same command goes on from here.")
                work.exception()
                raise

    def _key(self, text: str) -> str:
        return digest(self._teacher, text)


def _teacher(supervisor: SupervisorConfig) -> list[Any]:
    described: list[Any] = [{name: intent.description for name, intent in supervisor.intents.items()}]
    described += [type(each).__name__ for each in supervisor.middleware]
    for rung in (*supervisor.classifiers, supervisor.router):
        model = getattr(rung, "model", None)
        names = [model, *(getattr(model, field, None) for field in ("model", "model_name", "model_id"))]
        settings = [*names, getattr(rung, "system_prompt", None), getattr(rung, "min_confidence", None)]
        described.append([each for each in settings if isinstance(each, str | float)])
    return described
