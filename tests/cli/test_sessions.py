import pytest


@pytest.fixture(autouse=True)
def two_sessions(bot):
    bot.execute("[b]hi\x1b", session_id="[done]")
    bot.execute("pay", session_id="waiting")


def test_list_gives_each_status(cli):
    waiting = {"session_id": "waiting", "status": "paused"}

    assert cli("sessions", "list", "shop:bot", "--json").json == [{"session_id": "[done]", "status": "idle"}, waiting]
    assert cli("sessions", "list", "shop:bot", "--status", "paused", "--json").json == [waiting]
    assert cli("sessions", "list", "shop:bot").out.split()[2:] == ["[done]", "idle", "waiting", "paused"]
    assert "idle, running" in cli("sessions", "list", "shop:bot", "--status", "odd").mistake


def test_show_gives_the_state_turns_and_questions(cli):
    done = cli("sessions", "show", "shop:bot", "[done]", "--json").json

    assert (done["state"], done["turns"][0]["input"]) == ({"reply": "[b]hi\x1b after []"}, "[b]hi\x1b")
    assert r"[b]hi\x1b after []" in cli("sessions", "show", "shop:bot", "[done]").out
    assert 'pay: {"amount": 5}' in cli("sessions", "show", "shop:bot", "waiting").out


def test_abandon_says_whether_there_was_a_turn(cli):
    told = [cli("sessions", "abandon", "shop:bot", name, "--json").json["abandoned"] for name in ("waiting", "[done]")]

    assert told == [True, False]


def test_delete_removes_one_session(cli, bot):
    assert cli("sessions", "delete", "shop:bot", "waiting").status == 0
    assert bot.sessions() == ["[done]"]


@pytest.mark.parametrize("command", ["show", "abandon", "delete"])
def test_an_unknown_session_is_a_mistake(cli, command):
    assert "no session 'typo'" in cli("sessions", command, "shop:bot", "typo").mistake


def test_drain_leaves_paused_sessions_alone(cli, bot):
    assert cli("sessions", "drain", "shop:bot").out == "Drained 0 crashed turns.\n"
    assert bot.sessions("paused") == ["waiting"]


def test_sessions_in_memory_are_pointed_out(cli):
    assert "no checkpointer" in cli("sessions", "list", "tests.cli.apps:forgetful").err


def test_expire_removes_the_sessions_that_have_been_idle_for_that_long(cli, bot):
    assert "30d" in cli("sessions", "expire", "shop:bot", "--idle-for", "30").mistake
    assert cli("sessions", "expire", "shop:bot", "--idle-for", "1h").out == "Deleted 0 sessions.\n"
    assert cli("sessions", "expire", "shop:bot", "--idle-for", "0s", "--json").json == {"expired": 2}
    assert bot.sessions() == []
