"""Errors, each with a stable code."""

from typing import Any

from pydantic import ValidationError

SUPERVISOR_CONFIG = "SUPERVISOR_CONFIG"
DESCRIPTION_REQUIRED = "SUPERVISOR_INTENT_DESCRIPTION_REQUIRED"
INVALID_ROUTE = "SUPERVISOR_INVALID_ROUTE"
UNSATISFIED = "SUPERVISOR_UNSATISFIED"
MAX_ITERATIONS = "SUPERVISOR_MAX_ITERATIONS"
STATE_COLLISION = "SUPERVISOR_STATE_COLLISION"
INTENT_FAILED = "SUPERVISOR_INTENT_FAILED"
SUPERVISOR_FAILED = "SUPERVISOR_FAILED"
CANCELLED = "SUPERVISOR_CANCELLED"
SCHEMA_FAILED = "SCHEMA_VALIDATION_FAILED"
INVALID_INPUT = "INVALID_INPUT"
ORCHESTRATOR_CONFIG = "ORCHESTRATOR_CONFIG"
SESSION_BUSY = "ORCHESTRATOR_SESSION_BUSY"
SESSION_PAUSED = "ORCHESTRATOR_SESSION_PAUSED"
RECOVERY_EXHAUSTED = "ORCHESTRATOR_RECOVERY_EXHAUSTED"
LEASE_LOST = "ORCHESTRATOR_LEASE_LOST"
DRIFT = "ORCHESTRATOR_DRIFT"
STORE_FAILED = "STORE_FAILED"
DISPATCH_CYCLE = "SUPERVISOR_DISPATCH_CYCLE"
BUDGET_EXCEEDED = "SUPERVISOR_BUDGET_EXCEEDED"

HINT = "Hint: "  # Starts a note on a foreign exception that `explain` should repeat.


class WarlockError(Exception):
    """A failure with a `code` to branch on. The original exception, if any, is `__cause__`."""

    _is_outcome = False

    def __init__(self, message: str, code: str = SUPERVISOR_FAILED) -> None:
        # A lone surrogate in quoted user text would crash whatever prints or saves the error.
        super().__init__(message.encode("utf-8", "backslashreplace").decode())
        self.code = code

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.code)


class ConfigError(WarlockError, ValueError):
    """A mistake in a declaration, raised when it is built."""

    def __init__(self, message: str, code: str = SUPERVISOR_CONFIG) -> None:
        super().__init__(message, code)


class MaxIterationsError(WarlockError):
    """A decision asked for a dispatch past `max_iterations`."""

    def __init__(self, message: str, code: str = MAX_ITERATIONS) -> None:
        super().__init__(message, code)


class BudgetExceeded(WarlockError):
    """A model call was refused, because the budget is spent."""

    def __init__(self, message: str, code: str = BUDGET_EXCEEDED) -> None:
        super().__init__(message, code)


def code_of(error: BaseException, otherwise: str) -> str:
    """An error that came with a code keeps it, unless it is the outcome of another run, and so not about this one."""
    return error.code if isinstance(error, WarlockError) and not error._is_outcome else otherwise


def caused_by(cause: BaseException, what: str, code: str = SUPERVISOR_FAILED) -> WarlockError:
    """An error that says `what` went wrong and quotes its cause."""
    error = WarlockError(f"{what}: {explain(cause)}", code)
    error.__cause__ = cause
    return error


def explain(error: BaseException) -> str:
    """An exception on one line. Validation errors name the fields and leave the values out."""
    if isinstance(error, ValidationError):
        problems = [(".".join(map(str, each["loc"])), each["msg"]) for each in error.errors()[:5]]
        return "; ".join(f"{where}: {problem}" if where else problem for where, problem in problems)
    if isinstance(error, WarlockError):
        return str(error)
    hints = [note for note in getattr(error, "__notes__", ()) if note.startswith(HINT)]
    return " ".join([f"{type(error).__name__}: {error}" if str(error) else type(error).__name__, *hints])


def invalid(message: str) -> WarlockError:
    return WarlockError(message, INVALID_INPUT)


def require(holds: object, otherwise: str, code: str = SUPERVISOR_CONFIG) -> None:
    if not holds:
        raise ConfigError(otherwise, code)
