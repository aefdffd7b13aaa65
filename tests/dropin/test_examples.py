import runpy
import sys
from decimal import Decimal

import pytest

from examples import orchestrator_tool, parent_graph, refund_approval, refund_bot
from examples.shop import Payments
from tests.dropin.helpers import THREAD, say
from tests.support.openai_server import OpenAIServer, call_tool
from warlock_graph.testing import ScriptedModel, tool_call


@pytest.fixture
def main(monkeypatch, capsys, tmp_path):
    def run(example, *arguments, **environment):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [example.__name__, *arguments])
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        runpy.run_path(example.__file__, run_name="__main__")
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize("example", [parent_graph, orchestrator_tool], ids=["parent_graph", "orchestrator_tool"])
def test_an_example_that_needs_a_model_says_so_in_one_line(main, example):
    with pytest.raises(SystemExit, match=r"\AThis example needs OPENAI_API_KEY.*\Z"):
        main(example)


def test_the_parent_graph_shares_one_transcript_between_the_specialist_and_the_supervisor(form):
    model = ScriptedModel([tool_call("track_parcel", number="P-200"), "It is in Leeds."])
    app = form(parent_graph.build(model))
    assert "INV-1042" in app.invoke(say("I was charged twice."), THREAD)["messages"][-1].text
    app.invoke(say("Where is parcel P-200?"), THREAD)
    messages = app.invoke(say("The dashboard is blank."), THREAD)["messages"]
    assert [each.type for each in messages] == ["human", "ai", "human", "ai", "tool", "ai", "human", "ai"]
    assert ("INC-311" in messages[-1].text, "INV-1042" in messages[-1].text) == (True, False)
    assert "INV-1042" in model.requests[0].text


def test_the_parent_graph_runs_against_an_openai_server(main):
    with OpenAIServer(
        [call_tool("track_parcel", number="P-200"), lambda request: request.messages[-1]["content"]]
    ) as server:
        printed = main(parent_graph, **server.env)
    assert "Leeds" in printed
    assert "INV-1042" in printed


def test_both_calls_to_the_orchestrator_tool_land_in_the_customers_session(form):
    desk = refund_bot.build()
    calls = [tool_call("refund_desk", message=text) for text in ("Where is A-7711?", "Can it be refunded?")]
    agent = form(orchestrator_tool.build(ScriptedModel([*calls, lambda request: request.messages[-1].text]), desk))
    reply = agent.invoke(say("go"), {"configurable": {"customer_id": "ada"}})["messages"][-1].text
    assert ("A-7711" in reply, "can be refunded" in reply) == (True, True)
    assert (desk.sessions(), len(desk.turns("ada"))) == (["ada"], 2)


def test_the_orchestrator_tool_runs_against_an_openai_server(main):
    answers = [call_tool("refund_desk", message="Where is A-7711?"), {"category": "shipping"}, "Processing.", "Soon."]
    with OpenAIServer(answers) as server:
        printed = main(orchestrator_tool, **server.env)
    assert printed.splitlines()[1:] == [
        "Desk:    Processing.",
        "Reply:   Soon.",
        "Session: ada has had 1 turn(s), and is about order A-7711",
    ]


@pytest.mark.parametrize(
    ("arguments", "pauses", "paid"),
    [([], True, "$249.00"), (["--reject"], True, "$0"), (["Refund A-7711"], False, "$59.90"), (["Hello"], False, "$0")],
)
def test_the_approval_example_pays_only_what_is_small_or_approved(main, arguments, pauses, paid):
    printed = main(refund_approval, *arguments)
    assert printed.startswith("No model is in use")
    assert ("Paused:" in printed, printed.split()[-1]) == (pauses, paid)


def test_an_unclear_answer_asks_again_and_a_second_request_pays_nothing(form):
    payments = Payments()
    desk = form(refund_approval.build(payments))
    result = desk.execute("Refund A-7712", session_id="s")
    for given in ("maybe", True, {"approve": True}, "approve"):
        assert payments.paid == {}
        (question,) = result.interrupts
        result = desk.resume("s", answers={question.id: given})
    assert result.reply == "I have refunded $249.00 for order A-7712."
    assert "already" in desk.execute("Refund A-7712", session_id="s").reply
    assert list(payments.paid.values()) == [Decimal("249.00")]
