import pytest

from tests.agents.helpers import as_agent, as_graph


@pytest.fixture(params=[as_agent, as_graph], ids=["Agent", "create_agent"])
def build(request):
    """build(model, tools, **options) gives an `Agent`, or a graph from `create_agent` that shares the state's keys."""
    return request.param
