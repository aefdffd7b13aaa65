"""Sessions that release 0.1.0 stored go on exactly as they do under that release. `pin.py` recorded both."""

import gzip
import json
from pathlib import Path

import pytest

from tests.release.bot import MESSAGES, go_on, shop
from tests.release.stores import CHECKPOINTERS, restore

PINNED = Path(__file__).parent / "pinned"
SESSIONS = json.loads((PINNED / "sessions.json").read_text())
CRASHED = sorted(each for each in MESSAGES if each.startswith("crashed"))


@pytest.fixture(params=CHECKPOINTERS)
def kind(request):
    return request.param


@pytest.fixture
def open_shop(kind, form, request, tmp_path):
    place = tmp_path / "sessions.db" if kind == "sqlite" else request.getfixturevalue("dsn")
    restore(kind, place, gzip.decompress((PINNED / f"{kind}.sql.gz").read_bytes()).decode())
    with CHECKPOINTERS[kind](place) as checkpointer:
        yield lambda record: form(shop(checkpointer, record))


@pytest.mark.parametrize("session_id", MESSAGES)
def test_a_session_goes_on_as_it_did_in_the_release(open_shop, kind, session_id):
    pinned = SESSIONS[kind][session_id]
    assert go_on(open_shop, session_id, pinned["question ids"]) == pinned["story"]


def test_sessions_are_listed_by_status(open_shop):
    bot = open_shop(print)
    for status in ("idle", "paused", "crashed"):
        assert sorted(bot.sessions(status)) == sorted(each for each in MESSAGES if each.startswith(status))


def test_drain_repeats_only_the_payments_that_were_cut_off_and_under_their_keys(open_shop, kind):
    steps = []
    results = open_shop(lambda step, key: steps.append([step, key])).drain()
    assert sorted((each.session_id, each.error) for each in results) == [(each, None) for each in CRASHED]
    cut_off = {key for each in CRASHED for step, key in SESSIONS[kind][each]["steps so far"] if step == "pay"}
    assert sorted(steps) == [["model call 3", None], *(["pay", key] for key in sorted(cut_off))]


def test_an_unfinished_turn_can_be_abandoned(open_shop):
    bot = open_shop(lambda step, key: None)
    for session_id in MESSAGES.keys() - {"idle"}:
        assert bot.abandon(session_id)
        assert bot.execute("note", session_id=session_id).state.notes == ["note", "note"]
