"""Lets a checkpointer that was used before a fork, as under `gunicorn --preload`, work in the children."""

import os
import weakref


class ForkAware:
    def __init__(self) -> None:
        _living.add(self)

    def before_fork(self) -> None: ...

    def after_fork(self, *, in_child: bool) -> None: ...


_living: weakref.WeakSet[ForkAware] = weakref.WeakSet()
_forking: list[ForkAware] = []


def _before() -> None:
    for each in list(_living):
        each.before_fork()
        _forking.append(each)


def _after(*, in_child: bool) -> None:
    while _forking:
        _forking.pop().after_fork(in_child=in_child)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before, after_in_parent=lambda: _after(in_child=False), after_in_child=lambda: _after(in_child=True)
    )
