"""An `Agent` that has both tools and an output."""

from pydantic import BaseModel

from tests.core.helpers import ok, single
from tests.providers.helpers import lookup, only, sent
from tests.support.openai_server import call_tool
from warlock_graph import Agent


class Basket(BaseModel):
    items: dict[str, int]


@only("openai", "anthropic")
def test_a_dict_in_the_output_can_have_entries(server):
    server.script([call_tool("lookup", item="tea"), call_tool("Basket", items={"tea": 2})])
    client = server.client.model_copy(update={"profile": {"structured_output": True, "tool_calling": True}})
    assert ok(single(Agent(client, tools=[lookup], output=Basket)).execute("hi")).state.items == {"tea": 2}
    assert '"additionalProperties": {"type": "integer"}' in sent(server.requests[0])
