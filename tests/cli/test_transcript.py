"""`chat` and `sessions show`, for an orchestrator that keeps a transcript."""

import pytest

from tests.cli.apps import noisy, recall
from warlock_graph import END, Intent, Orchestrator, Transcript

TARGET = "tests.cli.test_transcript:keeper"

keeper = Orchestrator(
    name="keeper",
    intents={unit.__name__: Intent(unit, stream_to="reply", next=END) for unit in (noisy, recall)},
    route=lambda ctx: "noisy" if ctx.input == "fail" else "recall",
    transcript=Transcript(),
)


@pytest.fixture(autouse=True)
def one_conversation(cli):
    keeper.delete("s")
    cli("chat", TARGET, "--session", "s", typed="[b]a\nfail\n")


def test_a_later_chat_shows_the_conversation_and_carries_it_on(cli):
    ran = cli("chat", TARGET, "--session", "s", typed="b\n")

    assert "user (failed)" in ran.out
    assert "b after ['[b]a', '[b]a after []']" in ran.out


def test_show_lists_the_messages(cli):
    listed = cli("sessions", "show", TARGET, "s", "--json", "--limit", "2").json["messages"]

    assert [(each["message"]["data"]["content"], each["author"], each["status"]) for each in listed] == [
        ("[b]a after []", "recall", "clean"),
        ("fail", None, "failed"),
    ]
    assert "recall [b]a after []" in " ".join(cli("sessions", "show", TARGET, "s").out.split())
