"""The soak's short form, and proof that its audit can fail."""

import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.soak_audit import audit
from benchmarks.soak_ledger import Effect
from benchmarks.soak_worker import CLEAN, STEPS, Delivery, Receipt, expected_reply
from benchmarks.throwaway_postgres import HOW_TO_GET, find_binaries

SHORT_FORM = ["--sessions=20", "--turns=120", "--faults=8", "--seconds=180"]


@pytest.mark.skipif(find_binaries() is None, reason=f"No Postgres binaries to restart. {HOW_TO_GET}.")
def test_a_short_soak_breaks_no_guarantee():
    command = [sys.executable, "-m", "benchmarks.soak", *SHORT_FORM]

    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=False)

    assert done.returncode == 0, done.stdout + done.stderr
    assert "kill 4, freeze 3, restart 1" in done.stdout
    assert "Turns acknowledged: 120 of 120" in done.stdout


def told(turn, index, reply=None):
    return Receipt(turn, CLEAN, index, reply or expected_reply(turn, index))


EFFECTS = [Effect(turn, step, f"{turn}-{step}") for turn in "ab" for step in STEPS]
SOUND = {
    "turns": [Delivery("s", "a"), Delivery("s", "b")],
    "acknowledged": {"a": [told("a", 0), told("a", 0)], "b": [told("b", 1)]},
    "applied": {"s": ["a", "b"]},
    "effects": [*EFFECTS, EFFECTS[0]],
}


def test_the_audit_accepts_replays_and_repeats_under_one_key():
    assert audit(**SOUND) == []


@pytest.mark.parametrize(
    ("damage", "violation"),
    [
        ({"applied": {"s": ["a"]}}, "b was acknowledged and lost"),
        ({"applied": {"s": ["a", "b", "a"]}}, "a was applied 2 times"),
        ({"acknowledged": {"a": [told("a", 0)]}}, "b was never acknowledged"),
        ({"acknowledged": {"a": [told("a", 0)], "b": [told("b", 0), told("b", 1)]}}, "b is turn 1 of its session"),
        ({"acknowledged": {"a": [told("a", 0)], "b": [told("b", 1, "stale")]}}, "'stale'"),
        ({"effects": [*EFFECTS, Effect("a", "charge", "other")]}, "charge of a ran under 2 idempotency keys"),
        ({"effects": [*EFFECTS[:-1], Effect("b", "confirm", "a-confirm")]}, "2 different effects shared"),
        ({"effects": EFFECTS[:-1]}, "b was acknowledged without confirm"),
    ],
)
def test_the_audit_names_each_broken_guarantee(damage, violation):
    (found,) = audit(**SOUND | damage)

    assert violation in found
