import re

import pytest

from warlock_graph import Supervisor
from warlock_graph.cli.drawing import mermaid


def test_the_drawing_has_every_path_and_no_descriptions(cli):
    drawing = cli("draw", "tests.cli.apps:desk").out

    assert [line.strip() for line in drawing.splitlines() if "->" in line] == [
        "START --> intake",
        'intake -. "classify" .-> classifier',
        'classifier -. "classified" .-> intents',
        "intent_billing --> evaluate",
        "intent_tech --> evaluate",
        'evaluate -. "done" .-> finish',
        "finish --> END",
    ]
    assert "Money" not in drawing
    assert cli("draw", "tests.cli.apps:desk", "--json").json == {"mermaid": drawing}


def test_a_fallback_has_an_arrow_of_its_own():
    drawing = mermaid(Supervisor(name="s", intents={"a": print, "b": print}, classifier=print, fallback="b"))

    assert 'classifier -. "fallback" .-> intent_b' in drawing


@pytest.mark.parametrize("name", ["end", "intents", 'a"] --> b', "<b>x</b>", "__a__", "`a` #35; %%", "direction LR"])
def test_an_odd_name_stays_text(name):
    drawing = mermaid(Supervisor(name="s", intents={name: print}, route=print))

    [label] = re.findall(r'^ +intent\w+\["((?:[a-zA-Z0-9 ]|#\d+;)+)"\]$', drawing, re.MULTILINE)
    assert re.sub(r"#(\d+);", lambda code: chr(int(code[1])), label) == name
    assert "direction " not in drawing
