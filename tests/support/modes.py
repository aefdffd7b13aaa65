"""One test body, run through each form of the API."""

import asyncio


def _last(events):
    assert [event.type for event in events].count("supervisor.completed") == 1
    assert events[-1].type == "supervisor.completed"
    return events[-1].data["result"]


async def _collect(stream):
    return [event async for event in stream]


RUNNERS = {
    "execute": lambda target, *args, **options: target.execute(*args, **options),
    "aexecute": lambda target, *args, **options: asyncio.run(target.aexecute(*args, **options)),
    "stream": lambda target, *args, **options: _last(list(target.stream(*args, **options))),
    "astream": lambda target, *args, **options: _last(asyncio.run(_collect(target.astream(*args, **options)))),
}


class Awaiting:
    """Looks like the object that it wraps, but calls the `a`-prefixed twin of each method that has one."""

    def __init__(self, target):
        self._target = target

    def __getattr__(self, name):
        twin = getattr(self._target, f"a{name}", None)
        if twin is None:
            return getattr(self._target, name)
        if name == "stream":
            return lambda *args, **options: asyncio.run(_collect(twin(*args, **options)))
        return lambda *args, **options: asyncio.run(twin(*args, **options))
