"""A user's own types flow through the library, as mypy and pyright see it."""

import json
import os
import re
import subprocess
import sys

import pytest

from tests.project.test_docs import blocks
from tests.support.processes import ROOT

pytestmark = pytest.mark.slow

DECLARATIONS = """
from dataclasses import dataclass
from pydantic import BaseModel
from warlock_graph import END, Context, Intent, Orchestrator, Supervisor, Verdict

class Trip(BaseModel):
    seat: str = ""

class Ticket(BaseModel):
    seat: str

@dataclass
class Caller:
    seat: str

def book(ctx: Context[Trip, Caller]) -> Ticket:
    return Ticket(seat=ctx.context.seat)

intents = {"book": book}
"""
TYPED = 'name="n", intents=intents, state_schema=Trip, output=Ticket, context_schema=Caller'
# Each is checked with `seat` in place of FIELD, which must pass, and with `typo`, which must not.
USES = [
    f"KIND({TYPED}, route=lambda ctx: ctx.state.FIELD)",
    f"KIND({TYPED}, route=lambda ctx: ctx.context.FIELD)",
    'KIND(name="n", intents=intents, route=lambda ctx: ctx.state.FIELD, state_schema=Trip)',
    'KIND(name="n", intents=intents, route=lambda ctx: ctx.context.FIELD, context_schema=Caller)',
    f"KIND({TYPED}, evaluate=lambda ctx: Verdict(satisfied=bool(ctx.state.FIELD)))",
    f"KIND({TYPED}, finalize_artifacts=lambda state, artifacts: state.FIELD)",
    f'print(KIND({TYPED}).execute("hi"SESSION).state.FIELD)',
    f'if (result := KIND({TYPED}).execute("hi"SESSION)).data: print(result.data.FIELD)',
    f'async def use() -> object: return (await KIND({TYPED}).aexecute("hi"SESSION)).state.FIELD',
]
UNTYPED = """
plain = KIND(name="n", intents=intents, route=lambda ctx: ctx.state.anything or ctx.context.anything or END)
print(plain.execute("hi"SESSION, context=1).data.anything)
"""
KINDS = {"Supervisor": "", "Orchestrator": ', session_id="s"'}


def program(kind, lines):
    return DECLARATIONS + lines.replace("KIND", kind).replace("SESSION", KINDS[kind]) + "\n"


def uses(field):
    numbered = (each.replace("def use", f"def use_{index}") for index, each in enumerate(USES))
    return "\n".join(numbered).replace("FIELD", field)


PROGRAMS = {
    "readme.py": "\n".join(blocks(ROOT / "README.md")),
    **{f"right_{kind}.py": program(kind, uses("seat")) for kind in KINDS},
    **{f"wrong_{kind}.py": program(kind, uses("typo")) for kind in KINDS},
    **{f"untyped_{kind}.py": program(kind, UNTYPED) for kind in KINDS},
}
SOURCES = [str(ROOT), str(ROOT / "adapters")]


def output_of(folder, *arguments, **env):
    command = [sys.executable, "-m", *arguments, *PROGRAMS]
    done = subprocess.run(command, cwd=folder, env=os.environ | env, capture_output=True, text=True, timeout=600)
    assert done.returncode == 1 and done.stdout, done.stderr  # It ran, and found the typos.
    return done.stdout


def mypy(folder):
    options = ["--output=json", "--follow-imports=silent", f"--cache-dir={ROOT / '.mypy_cache' / 'as-a-user'}"]
    output = output_of(folder, "mypy", *options, MYPYPATH=os.pathsep.join(SOURCES), PYTHONPATH="")
    found = map(json.loads, output.splitlines())
    return [(each["file"], each["line"], each["message"]) for each in found if each["severity"] == "error"]


def pyright(folder):
    """The package holds pyright, and its `nodejs` extra holds Node. Its check for updates is turned off."""
    (folder / "pyrightconfig.json").write_text(json.dumps({"extraPaths": SOURCES}))
    options = ["--outputjson", "--pythonpath", sys.executable]
    output = output_of(folder, "pyright", *options, PYRIGHT_PYTHON_IGNORE_WARNINGS="1")
    found = json.loads(output)["generalDiagnostics"]
    return [(os.path.basename(each["file"]), each["range"]["start"]["line"] + 1, each["message"]) for each in found]


@pytest.fixture(scope="module", params=[mypy, pyright], ids=lambda checker: checker.__name__)
def errors(request, tmp_path_factory):
    """By program, the source of each faulted line and what was said of it."""
    folder = tmp_path_factory.mktemp("programs")
    for name, source in PROGRAMS.items():
        (folder / name).write_text(source)
    found = {name: [] for name in PROGRAMS}
    for name, line, message in request.param(folder):
        found[name].append((PROGRAMS[name].splitlines()[line - 1], message))
    return found


@pytest.mark.parametrize("kind", KINDS)
def test_a_misspelt_field_is_an_error(errors, kind):
    caught = {line for line, message in errors[f"wrong_{kind}.py"] if re.search(r'attribute "typo"', message)}
    assert [line for line in PROGRAMS[f"wrong_{kind}.py"].splitlines() if "typo" in line and line not in caught] == []


@pytest.mark.parametrize("name", [name for name in PROGRAMS if not name.startswith("wrong")])
def test_a_correct_program_passes(errors, name):
    assert errors[name] == []
