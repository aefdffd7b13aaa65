"""A scripted model that can be stopped in the middle of its answer."""

from collections.abc import Callable

from warlock_graph.testing import ScriptedModel


class HaltingModel(ScriptedModel):
    at_word: Callable[[str], object]
    """Called before each word is sent. It may wait, or raise."""

    def _stream(self, *args, **kwargs):
        for chunk in super()._stream(*args, **kwargs):
            self.at_word(chunk.text.strip())
            yield chunk
