import json

import pytest

from tests.core.helpers import Recorder, single
from warlock_graph import Intent

# What Bedrock's client says as it turns a history's tool calls into text, for a model that has no tools.
TOOLS_AS_TEXT = pytest.mark.filterwarnings("ignore:Tool messages were passed without toolConfig")


def only(*providers):
    return pytest.mark.parametrize("server", providers, indirect=True)


def lookup(item: str) -> str:
    """Find an item."""
    return f"There is {item}."


def reply_of(run, unit, streamed=False, history=(), **options):
    """The result of one intent that writes the reply, and the text that it streamed."""
    events = Recorder()
    supervisor = single(Intent(unit, stream_to="reply" if streamed else None, **options))
    return run(supervisor, "hi", history=history, on=events.on), "".join(events.deltas)


def sent(request):
    """All that a request holds, as text."""
    return json.dumps(request.body, ensure_ascii=False)
