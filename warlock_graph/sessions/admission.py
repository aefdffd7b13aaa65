"""What a call does to a session, as a pure function. A running session is waited for, so it never gets here."""

from enum import Enum, auto

from warlock_graph.sessions.store import CRASHED, IDLE, PAUSED


class Ask(Enum):
    NEW_TURN = auto()
    """`execute` with a turn_id that is new, or whose turn was rolled back."""
    CLEAN_TURN = auto()
    """`execute` with the turn_id of a retained clean turn."""
    UNFINISHED_TURN = auto()
    """`execute` with the turn_id of the turn that is paused or crashed."""
    RESUME = auto()
    ANSWER = auto()
    DRAIN = auto()


class Action(Enum):
    RUN = auto()
    REPLAY = auto()
    FINISH = auto()
    FINISH_THEN_RUN = auto()
    CONTINUE = auto()
    SHOW_PAUSE = auto()
    REFUSE_PAUSED = auto()
    REFUSE_STALE = auto()
    NOTHING = auto()


_TABLE = {
    Ask.NEW_TURN:        {IDLE: Action.RUN,          PAUSED: Action.REFUSE_PAUSED, CRASHED: Action.FINISH_THEN_RUN},
    Ask.CLEAN_TURN:      {IDLE: Action.REPLAY,       PAUSED: Action.REPLAY,        CRASHED: Action.REPLAY},
    Ask.UNFINISHED_TURN: {                           PAUSED: Action.SHOW_PAUSE,    CRASHED: Action.FINISH},
    Ask.RESUME:          {IDLE: Action.NOTHING,      PAUSED: Action.SHOW_PAUSE,    CRASHED: Action.FINISH},
    Ask.ANSWER:          {IDLE: Action.REFUSE_STALE, PAUSED: Action.CONTINUE,      CRASHED: Action.FINISH},
    Ask.DRAIN:           {IDLE: Action.NOTHING,      PAUSED: Action.NOTHING,       CRASHED: Action.FINISH},
}  # fmt: skip


def admit(ask: Ask, status: str) -> Action:
    return _TABLE[ask][status]
