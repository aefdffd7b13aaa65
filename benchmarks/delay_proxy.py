"""A loopback TCP proxy that delays each direction, in a process of its own."""

import asyncio
import multiprocessing
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.synchronize import Event

from benchmarks.throwaway_postgres import free_port


@contextmanager
def delay_proxy(target_port: int, round_trip_seconds: float) -> Iterator[int]:
    """Gives the port to connect to."""
    processes, port = multiprocessing.get_context("spawn"), free_port()
    listening = processes.Event()
    proxy = processes.Process(target=_main, args=(port, target_port, round_trip_seconds / 2, listening), daemon=True)
    proxy.start()
    try:
        if not listening.wait(60):
            raise RuntimeError("The proxy did not start.")
        yield port
    finally:
        proxy.kill()
        proxy.join()


def _main(port: int, target_port: int, delay: float, listening: Event) -> None:
    async def relay(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
        loop = asyncio.get_running_loop()
        with suppress(ConnectionError):
            while data := await source.read(65536):
                loop.call_later(delay, sink.write, data)
        loop.call_later(delay, sink.close)

    async def connect(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        server_reader, server_writer = await asyncio.open_connection("127.0.0.1", target_port)
        await asyncio.gather(relay(reader, server_writer), relay(server_reader, writer))

    async def serve() -> None:
        server = await asyncio.start_server(connect, "127.0.0.1", port)
        listening.set()
        await server.serve_forever()

    asyncio.run(serve())
