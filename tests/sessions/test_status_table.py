"""What each call does to a session that is idle, running, paused or crashed."""

import threading
from concurrent.futures import ThreadPoolExecutor

from tests.sessions.desk import CLEAN, INTERRUPTED, INVALID, PATIENCE, answers, fail, outcome

BUSY = ("rejected", "ORCHESTRATOR_SESSION_BUSY")
PAUSED = ("rejected", "ORCHESTRATOR_SESSION_PAUSED")


def test_idle_replays_a_clean_turn_without_running_it(desk):
    bot = desk.bot()
    first = bot.execute("one", session_id="s", turn_id="t")
    bot.execute("two", session_id="s")
    desk.calls.clear()
    again = bot.execute("one", session_id="s", turn_id="t")
    assert (again.replayed, desk.calls) == (True, [])
    for field in ("input", "reply", "state", "data", "error", "usage", "report", "turn_id", "turn_index"):
        assert getattr(again, field) == getattr(first, field)
    assert bot.state("s").notes == ["one", "two"]


def test_idle_runs_a_rolled_back_turn_again(desk):
    bot = desk.bot()
    desk.next_time("answer", fail)
    bot.execute("one", session_id="s", turn_id="t")
    again = bot.execute("one", session_id="s", turn_id="t")
    assert (outcome(again), again.replayed, again.state.notes) == (CLEAN, False, ["one"])
    assert bot.execute("one", session_id="s", turn_id="t").replayed


def test_idle_has_nothing_to_resume_drain_or_abandon(desk):
    bot = desk.bot()
    bot.execute("one", session_id="s")
    for session_id in ("s", "unknown"):
        assert (bot.resume(session_id), bot.abandon(session_id)) == (None, False)
        assert outcome(bot.resume(session_id, answers={"id": True})) == INVALID
    assert (bot.drain(), bot.sessions(), len(desk.calls)) == ([], ["s"], 2)


def test_running_makes_a_new_turn_wait(desk):
    bot = desk.bot()
    with desk.running(bot) as turn:
        queued = turn.queue(bot.execute, "next", session_id="s")
        assert outcome(bot.execute("free", session_id="other")) == CLEAN
    assert (queued.result().turn_index, queued.result().state.notes) == (1, ["slow", "next"])


def test_running_is_busy_after_the_lock_timeout(desk):
    bot = desk.bot(lock_timeout=0.01)
    with desk.running(bot, turn_id="t") as turn:
        assert outcome(bot.execute("next", session_id="s")) == BUSY
        assert outcome(bot.execute("slow", session_id="s", turn_id="t")) == BUSY
        assert outcome(bot.resume("s")) == BUSY
        assert bot.sessions("running") == ["s"]
    assert (outcome(turn.result()), bot.state("s").notes) == (CLEAN, ["slow"])


def test_running_makes_its_own_redelivery_wait_and_then_replays_it(desk):
    bot = desk.bot()
    with desk.running(bot, turn_id="t") as turn:
        queued = turn.queue(bot.execute, "slow", session_id="s", turn_id="t")
    assert (queued.result().replayed, queued.result().reply) == (True, "re: slow")
    assert desk.trail == ["note slow", "answer slow"]


def test_running_makes_resume_and_abandon_wait(desk):
    bot = desk.bot()
    with desk.running(bot) as turn:
        resumed, abandoned = turn.queue(bot.resume, "s"), turn.queue(bot.abandon, "s")
    assert (resumed.result(), abandoned.result(), bot.state("s").notes) == (None, False, ["slow"])


def test_running_is_skipped_by_drain(desk):
    bot = desk.bot()
    with desk.running(bot) as turn:
        assert bot.drain() == []
    assert (outcome(turn.result()), desk.trail) == (CLEAN, ["note slow", "answer slow"])


def test_a_call_that_times_out_waiting_leaves_the_running_turn_alone(desk):
    bot = desk.bot()
    with desk.running(bot) as turn:
        assert outcome(bot.execute("next", session_id="s", timeout=0.02)) == ("cancelled", "SUPERVISOR_CANCELLED")
    assert (outcome(turn.result()), bot.state("s").notes) == (CLEAN, ["slow"])


def test_turns_from_many_threads_run_one_at_a_time(desk):
    bot, start = desk.bot(), threading.Barrier(6)

    def send(number):
        start.wait(PATIENCE)
        return bot.execute(str(number), session_id="s")

    with ThreadPoolExecutor(6) as threads:
        results = sorted(threads.map(send, range(6)), key=lambda result: result.turn_index)
    assert [result.turn_index for result in results] == list(range(6))
    assert bot.state("s").notes == [result.input for result in results]


def test_paused_refuses_a_new_turn_and_is_skipped_by_drain(desk):
    bot = desk.bot()
    paused = bot.execute("refund", session_id="s")
    assert outcome(bot.execute("next", session_id="s")) == PAUSED
    assert (bot.drain(), desk.trail) == ([], ["note refund", "answer refund"])
    assert bot.resume("s", answers=answers(paused, "yes")).state.notes == ["refund"]


def test_paused_shows_its_question_again_to_a_redelivery_and_to_resume(desk):
    bot = desk.bot()
    paused = bot.execute("refund", session_id="s", turn_id="t")
    for again in (bot.execute("refund", session_id="s", turn_id="t"), bot.resume("s"), bot.resume("s", answers={})):
        assert (outcome(again), again.interrupts, again.state) == (INTERRUPTED, paused.interrupts, paused.state)
        assert (again.input, again.turn_id, again.turn_index, again.report.path) == ("refund", "t", 0, [["note"]])
    assert len(desk.calls) == 2


def test_crashed_is_finished_before_a_new_turn_runs(desk):
    bot = desk.bot()
    desk.crashed(bot, turn_id="t", state={"topic": "billing"})
    result = bot.execute("next", session_id="s", history=[("user", "earlier")], context="mine", state={"topic": "tech"})
    old = result.recovered
    assert (outcome(old), old.turn_id, old.turn_index, old.reply) == (CLEAN, "t", 0, "re: lost")
    assert (old.state.topic, result.state.topic) == ("billing", "tech")
    assert (outcome(result), result.turn_index, result.state.notes) == (CLEAN, 1, ["lost", "next"])
    assert desk.trail == ["note lost", "answer lost", "answer lost", "note next", "answer next"]
    recovering = desk.seen("answer")[1]
    assert (recovering.context, [each.text for each in recovering.history]) == ("mine", ["earlier"])
    assert bot.execute("lost", session_id="s", turn_id="t").replayed


def test_crashed_lets_the_new_turn_run_when_its_recovery_fails(desk):
    bot = desk.bot()
    desk.crashed(bot)
    desk.next_time("answer", fail)
    result = bot.execute("next", session_id="s")
    assert outcome(result.recovered) == ("failed", "SUPERVISOR_INTENT_FAILED")
    assert (outcome(result), result.turn_index, result.state.notes) == (CLEAN, 0, ["next"])


def test_crashed_refuses_the_new_turn_when_its_recovery_pauses(desk):
    bot = desk.bot()
    desk.crashed(bot, "refund")
    result = bot.execute("next", session_id="s")
    assert (outcome(result), outcome(result.recovered), result.input) == (PAUSED, INTERRUPTED, "next")
    assert bot.resume("s", answers=answers(result.recovered, "yes")).state.notes == ["refund"]


def test_crashed_is_finished_as_the_result_of_its_redelivery(desk):
    bot = desk.bot()
    desk.crashed(bot, turn_id="t")
    result = bot.execute("lost", session_id="s", turn_id="t")
    assert (outcome(result), result.reply, result.recovered, result.replayed) == (CLEAN, "re: lost", None, False)
    assert desk.trail == ["note lost", "answer lost", "answer lost"]


def test_crashed_is_finished_by_resume_and_by_drain(desk):
    bot = desk.bot()
    for session_id in ("a", "b", "c"):
        desk.crashed(bot, session_id=session_id)
    assert (bot.resume("a").reply, bot.resume("a")) == ("re: lost", None)
    assert sorted((each.session_id, each.reply) for each in bot.drain()) == [("b", "re: lost"), ("c", "re: lost")]
    assert (bot.drain(), bot.sessions("idle"), len(desk.seen("note"))) == ([], ["a", "b", "c"], 3)


def test_an_earlier_clean_turn_is_replayed_while_a_later_one_is_unfinished(desk):
    bot = desk.bot()
    bot.execute("one", session_id="s", turn_id="t")
    desk.crashed(bot, "refund")
    assert (bot.execute("one", session_id="s", turn_id="t").reply, bot.sessions("crashed")) == ("re: one", ["s"])
    bot.resume("s")
    assert (bot.execute("one", session_id="s", turn_id="t").reply, bot.sessions("paused")) == ("re: one", ["s"])


def test_a_known_turn_id_with_other_input_is_refused_in_every_status(desk):
    bot = desk.bot()
    bot.execute("one", session_id="clean", turn_id="t")
    bot.execute("refund", session_id="paused", turn_id="t")
    desk.crashed(bot, session_id="crashed", turn_id="t")
    desk.next_time("answer", fail)
    bot.execute("one", session_id="rolled back", turn_id="t")
    bot.execute("two", session_id="rolled back")
    desk.calls.clear()
    assert [outcome(bot.execute("other", session_id=each, turn_id="t")) for each in bot.sessions()] == [INVALID] * 4
    assert (desk.calls, bot.sessions("paused"), bot.sessions("crashed")) == ([], ["paused"], ["crashed"])


def test_abandon_rolls_a_paused_or_crashed_turn_back(desk):
    bot = desk.bot()
    bot.execute("one", session_id="paused")
    paused = bot.execute("refund", session_id="paused", state={"topic": "lost"})
    desk.crashed(bot, session_id="crashed")
    assert [bot.abandon(each) for each in ("paused", "crashed", "paused")] == [True, True, False]
    assert outcome(bot.resume("paused", answers=answers(paused, "yes"))) == INVALID
    result = bot.execute("two", session_id="paused")
    assert (result.turn_index, result.state.notes, result.state.topic) == (1, ["one", "two"], "general")
    result = bot.execute("two", session_id="crashed")
    assert (result.turn_index, result.state.notes, result.recovered) == (0, ["two"], None)
