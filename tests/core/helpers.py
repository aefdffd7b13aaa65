"""Small parts that the core tests build supervisors from."""

from pydantic import BaseModel

from warlock_graph import END, Intent, Supervisor

PATIENCE = 10  # Seconds. It only bounds a wait that a bug would make endless.


class Refund(BaseModel):
    amount: float


class Diagnosis(BaseModel):
    cause: str


def billing(ctx) -> Refund:
    return Refund(amount=12.5)


def tech(ctx) -> Diagnosis:
    return Diagnosis(cause="stale cache")


def nothing(ctx):
    return None


def raises(error):
    def fail(*_):
        raise error

    return fail


def steps(*dispatches):
    """A route that makes these dispatches, then ends."""
    return lambda ctx: dispatches[ctx.iteration] if ctx.iteration < len(dispatches) else END


def routed(intents, *dispatches, **options):
    """A supervisor that makes the given dispatches; by default, each intent in turn."""
    return Supervisor(name="desk", intents=intents, route=steps(*(dispatches or intents)), **options)


def single(unit, **options):
    """A supervisor that runs one intent, `work`, once."""
    return routed({"work": unit}, **options)


def described(**units):
    return {name: Intent(unit, description=f"About {name}.") for name, unit in units.items()}


def desk(**options):
    """Billing, tech and an intent that does nothing, under whichever surfaces are given."""
    return Supervisor(**{"name": "desk", "intents": described(billing=billing, tech=tech, other=nothing), **options})


def go(*names, why="because"):
    """A router's answer."""
    return {"reasoning": why, "next": list(names)}


def pick(intent, confidence=0.9):
    """A classifier's answer."""
    return {"reasoning": "because", "intent": intent, "confidence": confidence}


def ok(result):
    result.raise_for_error()
    assert result.report.status == "completed"
    return result


def failure(result, code, status="failed"):
    """The message of a result that must have failed in this way."""
    assert result.error is not None
    assert (result.error.code, result.report.status, result.data) == (code, status, None), result.error
    return str(result.error)


def sources(result):
    return [snapshot.decision.source for snapshot in result.report.snapshots]


def offered(request):
    """The names that a router's request lets it choose from."""
    return request.schema["properties"]["next"]["items"]["enum"]


class Recorder(list):
    """A handler for `on=` that keeps the events."""

    @property
    def on(self):
        return {"*": self.append}

    @property
    def types(self):
        return [event.type.removeprefix("supervisor.") for event in self]

    def of(self, kind):
        return [event.data for event in self if event.type == f"supervisor.{kind}"]

    @property
    def deltas(self):
        return [data["delta"] for data in self.of("intent.streaming")]
