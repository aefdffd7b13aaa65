"""What middleware has not passed is not stored."""

import pytest
from langchain_core.tools import tool
from langgraph.types import interrupt

from tests.sessions.desk import CLEAN, Crash, answers, crashes, fail, in_order, listed, outcome, said
from tests.sessions.stores import every_kind
from warlock_graph import Agent, Intent, Middleware, Transcript
from warlock_graph.middleware import Guard, Redact
from warlock_graph.testing import ScriptedModel, tool_call

pytestmark = every_kind

EMAIL = "ada@example.com"


def test_a_blocked_turn_is_listed_and_replayed_and_no_model_sees_it(desk):
    checked = []
    bot = desk.chat(middleware=[Guard(lambda text: checked.append(text) or text != "rude", reply="No.")])
    first, again = (bot.execute("rude", session_id="s", turn_id="t") for _ in range(2))
    assert [(each.report.status, each.reply, each.replayed) for each in (first, again)] == [
        ("blocked", "No.", False),
        ("blocked", "No.", True),
    ]
    assert (bot.execute("kind", session_id="s").turn_index, checked) == (0, ["rude", "kind"])
    assert ([status for _, status in listed(bot)], said(bot)[1]) == (["blocked"] * 2 + ["clean"] * 2, "No.")
    assert desk.seen("answer")[0].history == []


def test_a_guard_that_is_down_lets_nothing_into_the_store(desk):
    bot = desk.chat(middleware=[Guard(lambda _: fail(), reply="No."), Redact("email")])
    assert bot.execute(EMAIL, session_id="s").error
    assert (listed(bot), desk.store.holds(bot, "s", EMAIL)) == ([("[withheld]", "failed")], False)


def test_redacted_text_is_in_no_input_answer_or_update_and_a_redelivery_is_still_known(desk):
    bot = desk.chat(middleware=[Redact("email", on="input")], keep_snapshots="all")
    desk.crashed(bot, f"refund {EMAIL}", turn_id="t")
    paused = bot.execute(f"refund {EMAIL}", session_id="s", turn_id="t")
    assert outcome(bot.resume("s", answers=answers(paused, f"to {EMAIL}"))) == CLEAN
    bot.update("s", messages=[f"from {EMAIL}"])
    assert bot.execute(f"refund {EMAIL}", session_id="s", turn_id="t").replayed
    assert (len(said(bot)), desk.store.holds(bot, "s", EMAIL)) == (3, False)


@pytest.mark.parametrize("also", [[], ["quiet"]], ids=["alone", "fan-out"])
def test_a_reply_is_stored_only_once_it_has_passed_and_tools_still_run_once(store, also):
    looks = []

    @tool
    def look_up() -> str:
        """Find it."""
        looks.append(True)
        return "found"

    class DiesOnce(Middleware):
        faults = [Crash]  # noqa: RUF012

        def after(self, ctx, reply):
            if self.faults:
                raise self.faults.pop()

    model = ScriptedModel(lambda request: f"Mail {EMAIL}" if len(request.messages) > 2 else tool_call("look_up"))
    bot = store.bot(
        intents={"a": Intent(Agent(model, tools=[look_up]), stream_to="reply"), "quiet": lambda _: None},
        route=in_order(["a", *also]), middleware=[Redact("email"), DiesOnce()], keep_snapshots="all",
        transcript=Transcript(),
    )  # fmt: skip
    crashes(bot.execute, "hi", session_id="s")
    assert not store.holds(bot, "s", EMAIL)
    assert bot.resume("s").reply == said(bot)[-1] != f"Mail {EMAIL}"
    assert (looks, store.holds(bot, "s", EMAIL)) == ([True], False)


def test_a_branch_that_finished_before_a_pause_does_not_run_again(store):
    runs = []
    intents = {"work": lambda _: runs.append(True), "ask": Intent(lambda _: interrupt("ok?"), stream_to="reply")}
    bot = store.bot(intents=intents, route=in_order(["work", "ask"]), middleware=[Redact("email")])
    assert bot.resume("s", answers=answers(bot.execute("hi", session_id="s"), "yes")).reply == "yes"
    assert runs == [True]
