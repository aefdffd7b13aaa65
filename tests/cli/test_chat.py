import pytest


def replies(ran):
    return [result["reply"] for result in ran.json_lines]


def test_chat_keeps_a_history_and_applies_compactions(cli):
    ran = cli("chat", "tests.cli.apps:forgetful", "--json", typed="a\n\nb\nc\nd\n")

    a, b, c, d = replies(ran)
    assert (ran.status, b) == (0, f"b after {['a', a]}")
    assert "MEMO" in d
    assert d.endswith(str(["b", b, "c", c])[1:])


def test_chat_goes_on_after_a_failure_and_stops_at_quit(cli):
    ran = cli("chat", "tests.cli.apps:echo", "--json", typed="fail\nhi\n/quit\nnever\n")

    assert (ran.status, replies(ran)) == (1, [None, "hi"])


@pytest.mark.parametrize(
    ("typed", "answer"), [("Y", True), ("No.", False), ("False", False), ('{"a": 1}', {"a": 1}), ("later", "later")]
)
def test_an_approval_is_asked_for_and_passed_on(cli, bot, typed, answer):
    ran = cli("chat", "shop:bot", typed=f"pay\n\n{typed}\nnext\n")

    assert 'pay asks: {"amount": 5}' in ran.out
    assert f"\npaid: {answer!r}\n" in ran.out
    assert f"next after {['pay', f'paid: {answer!r}']}" in ran.out


def test_the_end_of_input_leaves_a_question_open_for_a_later_chat(cli, bot):
    left = cli("chat", "shop:bot", "--session", "s", typed="pay\n")
    assert (left.status, bot.sessions("paused")) == (0, ["s"])
    assert "chat shop:bot --session s" in left.err

    back = cli("chat", "shop:bot", "--session", "s", "--json", typed="yes\nnext\n")

    assert replies(back) == [None, "paid: True", "next after ['pay', 'paid: True']"]


def test_abandon_rolls_the_turn_back_and_out_of_the_history(cli, bot):
    ran = cli("chat", "shop:bot", "--json", typed="pay\n/abandon\nnext\n")

    assert replies(ran) == [None, "next after []"]
