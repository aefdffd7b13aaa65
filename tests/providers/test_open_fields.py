"""An output with a dict field, which a provider's strict JSON mode cannot express."""

import json

import pytest
from pydantic import BaseModel

from tests.core.helpers import ok, single
from tests.support.openai_server import call_tool
from warlock_graph import Agent


class Stock(BaseModel):
    counts: dict[str, int]


def count() -> str:
    """Count the stock."""
    return "Two teas."


def within_the_schema(request):
    """Under `output_config`, Claude can write only what the schema allows, and its client closes every object."""
    if output := request.body.get("output_config", {}).get("format"):
        is_closed = output["schema"]["properties"]["counts"].get("additionalProperties") is False
        return json.dumps({"counts": {} if is_closed else {"tea": 2}})
    return call_tool("Stock", counts={"tea": 2})


@pytest.mark.parametrize("server", ["anthropic"], indirect=True)
@pytest.mark.parametrize("tools", [[], [count]], ids=["without tools", "with tools"])
def test_an_agent_fills_a_dict_field(run, server, tools):
    server.script([*(call_tool("count") for _ in tools), within_the_schema])
    assert ok(run(single(Agent(server.client, tools=tools, output=Stock)), "hi")).state.counts == {"tea": 2}
