"""The claims that the migration page makes about its before and its after."""

import re

import pytest

from tests.support.openai_server import OpenAIServer, call_tool
from tests.support.processes import ROOT

PAGE = (ROOT / "docs" / "from-langgraph-supervisor.md").read_text()


def answer(request):
    tools, has_result = [each["name"] for each in request.tools], "it is paid" in request.text
    if request.schema:
        return {"reasoning": "It is about money.", "next": ["billing"]}
    if "find_invoice" in tools:
        return "Billing says yes." if has_result else call_tool("find_invoice", month="March")
    return "The supervisor says yes." if "Billing says" in request.text else call_tool("transfer_to_billing")


def stated(row):
    return [int(each) for each in re.search(rf"\| {row} \| (\d+) \| (\d+) \|", PAGE).groups()]


@pytest.mark.filterwarnings("ignore:create_react_agent has been moved")  # langgraph-supervisor calls it.
def test_the_before_and_the_after_both_run_and_cost_what_the_page_says(monkeypatch, capsys):
    pytest.importorskip("langgraph_supervisor", reason="No langgraph-supervisor. Install the `dev` extra.")
    page, calls, added = {}, [], []
    with OpenAIServer(answer) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        exec("\n".join(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)), page)
        for graph in (page["before"], page["after"]):
            server.requests.clear()
            added.append(len(graph.invoke(page["question"])["messages"]) - 1)
            calls.append(len(server.requests))
    assert capsys.readouterr().out.splitlines() == ["The supervisor says yes.", "Billing says yes."]
    assert (calls, added) == (stated("Model calls"), stated("Messages added to the transcript"))
