"""The code in the README and the docs runs, and what they list is what exists."""

import inspect
import os
import re
import subprocess
import sys

import pytest

import warlock_graph
from examples.support_triage import support
from tests.support.openai_server import OpenAIServer
from tests.support.processes import ROOT
from warlock_graph import errors
from warlock_graph.cli.drawing import mermaid
from warlock_graph.events import EVENT_TYPES

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
REFERENCE = (ROOT / "docs" / "reference.md").read_text()


def blocks(page, language="python"):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def sample(schema):
    """A valid value. Of several intents it takes the last, which in the docs writes the reply."""
    if "enum" in schema:
        return [each for each in schema["enum"] if each != "END"][-1]
    if "anyOf" in schema:
        return sample(schema["anyOf"][0])
    if schema["type"] == "object":
        return {name: sample(each) for name, each in schema["properties"].items()}
    if schema["type"] == "array":
        return [sample(schema["items"])]
    return {"string": "text", "boolean": True}.get(schema["type"], 1)


def generic_answer(request):
    return sample(request.schema) if request.schema else "An answer."


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_the_code_on_a_page_runs_from_top_to_bottom(page, tmp_path, request):
    code = "\n".join(blocks(page))
    env = {**os.environ, "PYTHONPATH": str(ROOT), "HF_HUB_OFFLINE": "1"}
    if "DATABASE_URL" in code:
        env["DATABASE_URL"] = request.getfixturevalue("dsn")
    if "LocalEmbeddings" in code:
        request.getfixturevalue("minilm")
    (tmp_path / "page.py").write_text(code)
    with OpenAIServer(generic_answer) as server:
        done = subprocess.run(
            [sys.executable, "page.py"], cwd=tmp_path, env=env | server.env, capture_output=True, text=True, timeout=300
        )
    assert done.returncode == 0, done.stderr


def test_the_readmes_first_example_prints_what_it_says(capsys):
    first = blocks(PAGES[0])[0]
    exec(first, {})
    assert f"# {capsys.readouterr().out}" in first


def test_the_readmes_drawing_is_the_examples_graph():
    assert [each.strip() for each in blocks(PAGES[0], "mermaid")] == [mermaid(support).strip()]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https://)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []


def test_the_reference_has_every_export_argument_code_and_event():
    codes = [value for name, value in vars(errors).items() if name.isupper() and value.isupper()]
    declared = [
        getattr(warlock_graph, name) for name in ("Supervisor", "Orchestrator", "Intent", "Agent", "Classifier")
    ]
    arguments = [name for each in declared for name in inspect.signature(each).parameters]
    names = [*warlock_graph.__all__, *arguments, *codes, *EVENT_TYPES]
    assert [name for name in names if not re.search(rf"\b{re.escape(name)}\b", REFERENCE)] == []
