"""OpenTelemetry spans for every supervisor in the process, under the GenAI conventions."""

from collections.abc import Callable

from warlock_graph._runtime import tracing
from warlock_graph.errors import ConfigError

try:
    from opentelemetry import trace
except ImportError as error:
    raise ConfigError("Spans need OpenTelemetry. Install it with: pip install 'warlock-graph[otel]'") from error

from warlock_adapters._otel_turns import TurnTracer

__all__ = ["instrument"]


def instrument(
    *, tracer_provider: trace.TracerProvider | None = None, capture_content: bool = False
) -> Callable[[], None]:
    """Start making spans, on the global provider or on this one. Gives a function that stops it.

    Spans hold no messages, and no tools' arguments or results, unless `capture_content` is set. A later call replaces
    an earlier one.
    """
    tracer = tracing.tracer = TurnTracer(trace.get_tracer("warlock_graph", None, tracer_provider), capture_content)

    def stop() -> None:
        if tracing.tracer is tracer:
            tracing.tracer = None

    return stop
