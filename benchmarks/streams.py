"""Many open streams on one server process. Run as a module, this is that server."""

import asyncio
import json
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from typing import Any
from uuid import uuid4

import psutil  # type: ignore[import-untyped]
import uvicorn
from langchain_core.messages import AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk

from benchmarks.measuring import figure
from benchmarks.throwaway_postgres import ThrowawayPostgres, new_database
from warlock_adapters.asgi import create_app
from warlock_adapters.postgres import PostgresCheckpointer
from warlock_graph import END, Agent, Intent, Orchestrator, Transcript
from warlock_graph.testing import ScriptedModel

STREAMS = 500
FIRST_TOKEN_SECONDS = 0.5
ARRIVALS_A_SECOND = 25
PATIENCE_SECONDS = 180


class WaitingModel(ScriptedModel):
    """Waits before its first word. Asked for N, it then waits until N streams are open, so that they all overlap."""

    async def _astream(self, messages: Any, *args: Any, **kwargs: Any) -> AsyncIterator[ChatGenerationChunk]:
        await asyncio.sleep(FIRST_TOKEN_SECONDS)
        yield ChatGenerationChunk(message=AIMessageChunk(content="Hello"))
        round_id, count = messages[-1].text.split()
        await _barriers.setdefault(round_id, asyncio.Barrier(int(count))).wait()
        yield ChatGenerationChunk(message=AIMessageChunk(content=" there.", chunk_position="last"))


_barriers: dict[str, asyncio.Barrier] = {}


def open_streams(postgres: ThrowawayPostgres, scale: float) -> bool:
    """Open streams on one process, over Postgres, with a scripted model that waits 500 ms for its first token."""
    count = max(2, round(STREAMS * scale))
    for name, gap in ((f"arriving {ARRIVALS_A_SECOND} a second", 1 / ARRIVALS_A_SECOND), ("arriving at once", 0)):
        with _server(postgres) as (port, process):  # A new one each time, as a process keeps the memory that it took.
            alone = [asyncio.run(_round(port, process, 1, 0))[0][0] for _ in range(2 + max(1, round(10 * scale)))]
            single, before = statistics.median(alone[2:]), process.memory_info().rss
            waits, memory = asyncio.run(_round(port, process, count, gap))
        p99 = statistics.quantiles(waits, n=100, method="inclusive")[-1]
        first = f"p99 to first token {1000 * p99:,.0f} ms, {p99 / single:.2f} x one stream's {1000 * single:,.0f} ms"
        figure(f"{count} open streams, {name}", f"{first}   {(memory - before) / count / 1000:,.0f} kB each")
    return True  # It has no target, and raises unless every stream ends well.


async def _round(port: int, server: psutil.Process, count: int, gap: float) -> tuple[list[float], int]:
    """Each stream's seconds to its first token, and the server's memory when the last of those came."""
    text, waits, memory = f"{uuid4().hex} {count}", list[float](), 0

    async def stream(delay: float) -> None:
        nonlocal memory
        await asyncio.sleep(delay)
        started = time.perf_counter()
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(_request(text))
        await reader.readuntil(b"TEXT_MESSAGE_CONTENT")
        waits.append(time.perf_counter() - started)
        if len(waits) == count:
            memory = server.memory_info().rss
        if b'"success"' not in (rest := await reader.read()):
            raise RuntimeError(f"A stream did not end well: {rest[-200:]!r}")
        writer.close()

    async with asyncio.timeout(PATIENCE_SECONDS):
        await asyncio.gather(*(stream(index * gap) for index in range(count)))
    return waits, memory


def _request(text: str) -> bytes:
    """Written by hand, because an HTTP client's own work for 500 connections would be much of the figure."""
    body = json.dumps({"threadId": "t", "runId": "r", "messages": [{"id": "m", "role": "user", "content": text}]})
    headers = ["Host: localhost", f"X-User: {uuid4()}", "Content-Type: application/json", "Connection: close"]
    return "\r\n".join(["POST / HTTP/1.1", *headers, f"Content-Length: {len(body)}", "", body]).encode()


@contextmanager
def _server(postgres: ThrowawayPostgres) -> Iterator[tuple[int, psutil.Process]]:
    with socket.create_server(("127.0.0.1", 0), backlog=2048) as listener:
        command = [sys.executable, "-m", "benchmarks.streams", new_database(postgres.dsn), str(listener.fileno())]
        process, port = subprocess.Popen(command, pass_fds=[listener.fileno()]), listener.getsockname()[1]
    try:
        yield port, psutil.Process(process.pid)
    finally:
        process.kill()
        process.wait()


def _serve(dsn: str, listener: int) -> None:
    bot = Orchestrator(
        name="streams",
        intents={"answer": Intent(Agent(WaitingModel()), stream_to="reply", next=END)},
        route=lambda ctx: "answer",
        transcript=Transcript(),
        checkpointer=PostgresCheckpointer(dsn),
    )
    app = create_app(bot, identify=lambda request: request.headers["x-user"])
    uvicorn.Server(uvicorn.Config(app, log_level="warning", ws="none")).run([socket.socket(fileno=listener)])


if __name__ == "__main__":
    _serve(sys.argv[1], int(sys.argv[2]))
