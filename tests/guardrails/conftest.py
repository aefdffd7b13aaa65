from contextlib import ExitStack

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from tests.sessions.conftest import (  # noqa: F401
    _AsyncPostgresSaver,
    _database,
    _memory,
    _postgres,
    _PostgresSaver,
    _sqlite,
    loop,
    store,
)
from warlock_adapters.otel import instrument


class Spans:
    """The real SDK, exporting to memory."""

    def __init__(self, **options):
        self._exporter, provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
        provider.add_span_processor(SimpleSpanProcessor(self._exporter))
        self.tracer = provider.get_tracer("the caller")
        self.stop = instrument(tracer_provider=provider, **options)

    @property
    def all(self):
        return sorted(self._exporter.get_finished_spans(), key=lambda span: span.start_time)

    @property
    def text(self):
        return "".join(span.to_json() for span in self.all)

    def named(self, name):
        return [span for span in self.all if span.name == name]

    def paths(self):
        """Each span as the names from the root down to it. They must be one tree."""
        by_id = {span.context.span_id: span for span in self.all}
        assert len({span.context.trace_id for span in self.all}) == 1
        assert [span.parent for span in self.all].count(None) == 1

        def path(span):
            return f"{path(by_id[span.parent.span_id])} > {span.name}" if span.parent else span.name

        return sorted(map(path, self.all))


@pytest.fixture(params=["sqlite", "postgres"])
def location(request, tmp_path):
    """An empty database that several processes can open."""
    return tmp_path / "sessions.db" if request.param == "sqlite" else request.getfixturevalue("dsn")


@pytest.fixture
def traced():
    """traced(**options) turns spans on for the test."""
    with ExitStack() as stack:

        def start(**options):
            spans = Spans(**options)
            stack.callback(spans.stop)
            return spans

        yield start
