"""Questions asked in one process and answered in another."""

import pytest

from tests.faults import bots
from tests.faults.workers import CLEAN, SHORT_LEASE


@pytest.fixture
def asked(spawn, dsn):
    """The questions of a turn whose worker is gone."""

    def ask(text, bot=bots.approval):
        asker = spawn(dsn, bot)
        result = asker.turn(text)
        asker.kill()
        assert result.outcome == "interrupted"
        return result.questions

    return ask


def test_an_approval_is_answered_from_another_process(spawn, dsn, asked, runs):
    questions, other = asked("refund"), spawn(dsn, bots.approval)
    assert (other.call("drain"), other.call("sessions", "paused"), runs("refund")) == ([], ["s"], {})

    result = other.call("resume", "s", answers={questions["refund?"]: "yes"})

    assert (result.outcome, result.turn_id, result.reply) == (CLEAN, "refund", "yes None")
    assert runs("refund") == {"refund": 1}


@pytest.mark.parametrize(("first", "second"), [("refund", "credit"), ("credit", "refund")])
def test_two_parallel_approvals_are_answered_one_at_a_time(spawn, dsn, asked, runs, first, second):
    questions = asked("refund credit")

    halfway = spawn(dsn, bots.approval).call("resume", "s", answers={questions[f"{first}?"]: f"{first}-ok"})

    assert halfway.questions == {f"{second}?": questions[f"{second}?"]}
    assert runs("refund credit") == {first: 1}

    result = spawn(dsn, bots.approval).call("resume", "s", answers={questions[f"{second}?"]: f"{second}-ok"})

    assert (result.outcome, result.reply) == (CLEAN, "refund-ok credit-ok")
    assert runs("refund credit") == {"refund": 1, "credit": 1}


def test_of_two_processes_that_answer_at_once_only_one_is_heard(spawn, dsn, asked, runs):
    question = asked("refund")["refund?"]
    workers = {answer: spawn(dsn, bots.approval) for answer in ("yes", "no")}

    for answer, worker in workers.items():
        worker.begin("resume", "s", answers={question: answer})

    results = {answer: worker.outcome() for answer, worker in workers.items()}
    assert {each.outcome for each in results.values()} == {CLEAN, "INVALID_INPUT"}
    assert all(each.reply == f"{answer} None" for answer, each in results.items() if each.outcome == CLEAN)
    assert runs("refund") == {"refund": 1}


@pytest.mark.parametrize("point", ["refund starts", "refund", "confirm"])
def test_an_answer_outlives_the_worker_that_took_it(spawn, dsn, asked, runs, point):
    answers = {asked("refund")["refund?"]: "yes"}
    spawn(dsn, bots.approval, stop_at=point, lease=SHORT_LEASE).begin("resume", "s", answers=answers).stopped().kill()

    (result,) = spawn(dsn, bots.approval).call("drain")

    assert (result.outcome, result.reply) == (CLEAN, "yes None")
    assert runs("refund") == {"refund": 2 if point == "refund" else 1}


def test_a_kill_after_one_of_two_answers_leaves_the_other_question_open(spawn, dsn, asked, runs):
    questions = asked("refund credit")
    victim = spawn(dsn, bots.approval, stop_at="refund", lease=SHORT_LEASE)
    victim.begin("resume", "s", answers={questions["refund?"]: "yes"}).stopped().kill()
    survivor = spawn(dsn, bots.approval)

    assert survivor.call("resume", "s").questions == {"credit?": questions["credit?"]}
    assert survivor.call("resume", "s", answers={questions["credit?"]: "no"}).reply == "yes no"
    assert runs("refund credit") == {"refund": 2, "credit": 1}


def test_a_recovered_answer_never_approves_the_next_question(spawn, dsn, asked):
    def answer_and_die(question, answer, point):
        victim = spawn(dsn, bots.two_questions, stop_at=point, lease=SHORT_LEASE)
        victim.begin("resume", "s", answers={question: answer}).stopped().kill()
        return spawn(dsn, bots.two_questions).call("resume", "s")

    first = asked("go", bots.two_questions)["first?"]

    halfway = answer_and_die(first, "one", "between")

    assert list(halfway.questions) == ["second?"]
    assert halfway.questions["second?"] != first
    assert answer_and_die(halfway.questions["second?"], "two", "after both").reply == "one two"
