import os
import subprocess
import sys
from decimal import Decimal

import pytest

from examples import support_triage
from examples.support_triage import DEMO_MESSAGE, build, support
from tests.support.openai_server import OpenAIServer
from tests.support.processes import ROOT


def command(*arguments, env=None):
    line = [sys.executable, "-m", "examples.support_triage", *arguments]
    return subprocess.run(line, cwd=ROOT, env=os.environ | (env or {}), capture_output=True, text=True, timeout=300)


def test_the_demo_says_that_no_model_is_in_use_and_gives_one_reply_with_both_findings():
    done = command()
    assert done.returncode == 0
    for expected in ("No model is in use", "billing + tech -> resolver", "INV-1042", "INC-311", "by route", "0 in 0"):
        assert expected in done.stdout


@pytest.mark.parametrize(
    ("message", "specialists"),
    [
        ("Where is my invoice?", [["billing"]]),
        ("The export times out", [["tech"]]),
        ("How much is the Business plan?", [["sales"]]),
        ("A refund please, the app crashes, and what is the price of more seats?", [["billing", "tech", "sales"]]),
        ("Hello \x00 {there}", []),
        ("", []),
    ],
)
def test_any_message_gets_a_sensible_path(run, message, specialists):
    result = run(support, message)
    assert result.report.path == [*specialists, ["resolver"]]
    assert result.reply


def test_findings_come_from_the_tables():
    assert support.execute(DEMO_MESSAGE).state.refund_amount == Decimal(49)
    assert support.execute(DEMO_MESSAGE, context={"account": "globex"}).state.refund_amount is None
    assert "No open incident" in support.execute("I cannot log in").reply


def test_with_a_key_the_cheap_model_routes_and_the_strong_one_replies():
    def answer(request):
        if request.schema is None:
            return "One reply."
        if "intent" in request.schema["properties"]:
            return {"reasoning": "Money.", "intent": "billing", "confidence": 0.9}
        return {"reasoning": "Next.", "next": ["resolver"] if "<has_run>" in request.text else ["billing", "tech"]}

    with OpenAIServer(answer) as server:
        done = command(env={**server.env, "CHEAP_MODEL": "cheap", "STRONG_MODEL": "strong"})
    assert done.returncode == 0, done.stdout
    assert [request.model for request in server.requests] == ["cheap", "strong", "cheap", "cheap", "strong"]
    assert all(words in done.stdout for words in ("by classifier (Money.)", "by router (Next.)", "36 in 2 model calls"))
    assert all("INV-1042" in each.text and "INC-311" in each.text for each in server.requests if each.model == "strong")


def test_a_model_variant_without_a_key_says_so_in_one_line():
    done = command("--variant", "router")
    assert (done.returncode, done.stderr) == (1, "The router variant needs a model. Set OPENAI_API_KEY.\n")


def test_the_ladder_routes_free_text_with_no_chat_call(minilm, monkeypatch):
    monkeypatch.setattr("warlock_adapters.embeddings.LocalEmbeddings", lambda: minilm)
    ladder = build("ladder")
    result = ladder.execute("You debited my card two times")
    assert (result.report.path, result.usage.calls) == ([["billing"], ["resolver"]], 0)
    assert ladder.execute("Who won the match?").report.snapshots[0].decision.source == "fallback"
    assert ladder.check() == support_triage.support.check() == []
