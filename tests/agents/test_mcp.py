"""The tools of a real MCP server."""

import asyncio
import sys
from pathlib import Path

import pytest
from langchain_mcp_adapters.client import MultiServerMCPClient
from langchain_mcp_adapters.tools import load_mcp_tools

from tests.agents.helpers import as_agent, as_graph, call, calls, desk, repeats_the_result
from tests.core.helpers import PATIENCE, ok
from warlock_graph.testing import ScriptedModel

pytestmark = pytest.mark.slow

SERVER = {"transport": "stdio", "command": sys.executable, "args": [str(Path(__file__).with_name("mcp_server.py"))]}
CLIENT = MultiServerMCPClient({"flights": SERVER})


def model():
    return ScriptedModel([calls(call("fare", city="Oslo")), calls(call("gate")), repeats_the_result])


def test_an_open_sessions_tools_work_as_alone_and_say_so_where_they_cannot():
    async def main():
        async with CLIENT.session("flights") as session:
            tools = await load_mcp_tools(session)
            alone = (await as_graph(model(), tools).ainvoke({"messages": [("user", "hi")]}))["messages"]
            bots = [[desk(build(model(), tools)) for build in (as_agent, as_graph)] for _ in range(2)]
            awaited = [await each.aexecute("hi") for each in bots[0]]
            return alone, awaited, [each.execute("hi", timeout=PATIENCE) for each in bots[1]]

    alone, awaited, blocking = asyncio.run(main())
    for result in awaited:
        assert ok(result).reply == alone[-1].text
        artifacts = result.report.snapshots[0].results["work"].artifacts
        assert artifacts == {"structured_content#1": {"fare": 4}, "structured_content": {"gate": 7}}
    assert ["aexecute" in str(each.error) for each in blocking] == [True, True]


def test_tools_that_open_their_own_session_work_under_execute_in_a_running_loop():
    async def main():
        script = [calls(call("gate")), repeats_the_result]
        return desk(as_agent(ScriptedModel(script), await CLIENT.get_tools())).execute("hi")

    assert "7" in ok(asyncio.run(main())).reply
