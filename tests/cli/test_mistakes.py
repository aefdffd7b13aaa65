import sys

import pytest

from tests.cli import apps

ECHO = "tests.cli.apps:echo"


@pytest.fixture
def write(tmp_path):
    """Writes modules, and forgets them after the test."""

    def write(name, text):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)

    yield write
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["check", "app.py"], "module:name or path.py:name"),
        (["check", "gone.py:x"], "no file gone.py"),
        (["check", "gone.away:x"], "no module 'gone.away'"),
        (["check", "tests.cli.apps:ecko"], "Use one of: echo, parrot"),
        (["check", "tests.cli.apps:noisy"], "is a function, not a Supervisor"),
        (["run", ECHO], "MESSAGE"),
        (["run", ECHO, "hi", "--jsn"], "--jsn"),
        (["run", ECHO, "hi", "--session", "s"], "keeps no sessions"),
        (["run", ECHO, "hi", "--state", "{"], "--state must be JSON"),
        (["chat", "tests.cli.apps:forgetful", "--session", ""], "--session"),
        (["sessions", "list", ECHO], "keeps no sessions"),
        (["sessions"], "sessions --help"),
        (["score", ECHO, "gone.csv"], "Cannot read gone.csv"),
        (["score", ECHO, "x.csv", "--min-accuracy", "90"], "0.9 or 90%"),
        (["score", ECHO, "x.csv", "--min-accuracy", "nan"], "0.9 or 90%"),
        (["dance"], "dance"),
    ],
)
def test_a_mistake_gets_one_line(cli, arguments, said):
    assert said in cli(*arguments).mistake


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("\nimport not_installed", "at broken.py, line 2: ModuleNotFoundError"),
        ("def (", "broken.py, line 1"),
        ("raise SystemExit(0)", "SystemExit"),
        (
            "import warlock_graph\nwarlock_graph.Supervisor(name='a', intents={})",
            "line 2: Supervisor's `intents` should",
        ),
    ],
)
@pytest.mark.parametrize("target", ["broken:x", "broken.py:x"])
def test_a_failed_import_names_its_place(cli, write, target, source, said):
    write("broken.py", source)

    assert said in cli("check", target).mistake


@pytest.mark.parametrize("path", ["pkg/app.py", "loose/my-app.py", "loose/json.py"])
def test_a_file_can_import_its_neighbours_whatever_its_name(cli, write, path):
    write("pkg/__init__.py", "")
    for folder in ("pkg", "loose"):
        write(f"{folder}/neighbour.py", f"from {apps.__name__} import desk")
    write(path, f"print('loading')\nfrom {'.' if 'pkg' in path else ''}neighbour import desk")

    assert cli("check", f"{path}:desk", "--json") == (0, "[]\n", "loading\n")
