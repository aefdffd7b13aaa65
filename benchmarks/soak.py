"""A bounded, seeded fault run on a throwaway Postgres. It exits with 1 if a guarantee was broken."""

import argparse
import math
import random
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from benchmarks.soak_audit import audit, repeats
from benchmarks.soak_broker import Broker, plan_faults, plan_turns
from benchmarks.soak_ledger import Effect, Ledger
from benchmarks.soak_worker import CLEAN, Delivery, Setup, build, deliver, receipt_of
from benchmarks.throwaway_postgres import HOW_TO_GET, ThrowawayPostgres, find_binaries
from warlock_adapters.postgres import PostgresCheckpointer
from warlock_graph import Orchestrator

_VIOLATIONS_SHOWN = 20


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parse(arguments)
    rng, started = random.Random(options.seed), time.monotonic()
    turns = plan_turns(rng, options.sessions, options.turns)
    faults = plan_faults(rng, options.turns, options.faults)
    with ThrowawayPostgres() as server, tempfile.TemporaryDirectory() as folder:
        # A turn is replayed only while it is retained, and any turn may come again.
        keep = math.ceil(options.turns / options.sessions) + 1
        setup = Setup(server.dsn, Ledger(Path(folder, "ledger")), options.lease, keep)
        broker = Broker(server, setup, rng)
        broker.run(turns, faults, options.workers, options.seconds)
        effects = setup.ledger.effects()
        with PostgresCheckpointer(server.dsn) as checkpointer:
            bot = build(setup, checkpointer)
            applied = {session: bot.state(session).applied for session in {turn.session for turn in turns}}
            violations = [*broker.surprises, *audit(turns, broker.acknowledged, applied, effects), *_stuck(bot)]
    _report(options, broker, effects, violations, time.monotonic() - started)
    return 1 if violations else 0


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.soak", description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--workers", type=int, default=4, help="processes; every second one uses the async API")
    parser.add_argument("--sessions", type=int, default=200, help="sessions that the turns are spread over")
    parser.add_argument("--turns", type=int, default=2000, help="distinct turns, before redelivery")
    parser.add_argument("--faults", type=int, default=48, help="of every 8: 4 kills, 3 freezes and a Postgres restart")
    parser.add_argument("--lease", type=float, default=1.0, help="the workers' lease_seconds")
    parser.add_argument("--seconds", type=float, default=600.0, help="the time after which deliveries stop")
    parser.add_argument("--seed", type=int, default=0, help="fixes the turns and the faults, not their timing")
    options = parser.parse_args(arguments)
    for name in ("workers", "sessions", "turns", "lease", "seconds"):
        if not 0 < getattr(options, name) < math.inf:
            parser.error(f"--{name} must be a positive number")
    if options.sessions > options.turns or not 0 <= options.faults <= options.turns:
        parser.error("--sessions and --faults must be between 0 and --turns")
    if find_binaries() is None:
        parser.error(f"the soak restarts a Postgres of its own. {HOW_TO_GET}.")
    return options


def _stuck(bot: Orchestrator) -> list[str]:
    """Every turn is acknowledged by now, so none may be left to finish, and each session must take a new one."""
    found = [f"{each.session_id} was left in the middle of {each.turn_id}" for each in bot.drain()]
    for session in bot.sessions():
        receipt = receipt_of(deliver(bot, Delivery(session, f"last-of-{session}")))
        if receipt.outcome != CLEAN:
            found.append(f"{session} is stuck: a new turn gave {receipt.outcome}")
    return found + [f"{session} is not idle" for session in sorted({*bot.sessions()} - {*bot.sessions("idle")})]


def _report(
    options: argparse.Namespace, broker: Broker, effects: list[Effect], violations: list[str], seconds: float
) -> None:
    def listed(counts: Counter[str]) -> str:
        return ", ".join(f"{name} {count}" for name, count in counts.most_common()) or "none"

    print(f"Seed {options.seed}: {options.workers} workers, {options.sessions} sessions, {seconds:.0f} s")
    print(f"Faults: {listed(broker.faults)}")
    print(f"Turns acknowledged: {len(broker.acknowledged)} of {options.turns}, in {broker.deliveries} deliveries")
    print(f"Outcomes: {listed(broker.outcomes)}")
    print(f"Effects: {len(effects)}, of which {repeats(effects)} were repeats")
    print(f"Violations: {len(violations)}")
    for violation in violations[:_VIOLATIONS_SHOWN]:
        print(f"  {violation}")


if __name__ == "__main__":
    sys.exit(main())
