import asyncio
import threading

import pytest

from tests.core.helpers import PATIENCE


class Stuck:
    """A function that does not return until the test is over."""

    def __init__(self, kind):
        self.started, self.finished, self.released = (threading.Event() for _ in range(3))
        self.unit = self._blocking if kind == "sync" else self._awaiting

    def _blocking(self, *_):
        self.started.set()
        self.released.wait(PATIENCE)
        self.finished.set()

    async def _awaiting(self, *_):
        self.started.set()
        await asyncio.sleep(PATIENCE)
        self.finished.set()


@pytest.fixture(params=["sync", "async"])
def stuck(request):
    function = Stuck(request.param)
    yield function
    function.released.set()
