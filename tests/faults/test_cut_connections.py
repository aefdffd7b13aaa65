"""The network loses an answer from Postgres: the statement ran, and the worker cannot know."""

import itertools
import select
import socket
import socketserver
import threading
from contextlib import suppress

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from tests.faults import bots
from tests.faults.bots import ORDER_STEPS
from warlock_adapters.postgres import PostgresCheckpointer

COMMITTED = b"COMMIT\0"  # The server's tag for a finished transaction.


class Relay(socketserver.BaseRequestHandler):
    def handle(self):
        with socket.create_connection(self.server.target) as postgres, suppress(ConnectionError):
            peers = {self.request: postgres, postgres: self.request}
            for each in peers:
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                source = select.select(list(peers), [], [])[0][0]
                data = source.recv(1 << 16)
                if not data or (source is postgres and COMMITTED in data and self.server.loses_this_one()):
                    return
                peers[source].sendall(data)


class LossyProxy(socketserver.ThreadingTCPServer):
    daemon_threads = True
    commits_left = 0
    """It hangs up instead of confirming the commit that brings this to 0."""

    def loses_this_one(self):
        self.commits_left -= 1
        return self.commits_left == 0


@pytest.fixture
def proxy(dsn):
    with psycopg.connect(dsn) as connection:
        target = connection.info.host, connection.info.port
    with LossyProxy(("127.0.0.1", 0), Relay) as server:
        server.target = target
        server.dsn = make_conninfo(dsn, host="127.0.0.1", port=server.server_address[1], sslmode="disable")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_a_turn_lands_once_whichever_commit_goes_unconfirmed(form, proxy, ledger, runs):
    with PostgresCheckpointer(proxy.dsn) as checkpointer:
        bot = form(bots.order(lambda _: None, ledger.record, checkpointer=checkpointer))
        bot.sessions()
        for number in itertools.count(1):
            text, proxy.commits_left = f"t{number}", number

            first = bot.execute(text, session_id="s", turn_id=text)
            again = bot.execute(text, session_id="s", turn_id=text)

            assert first.error is None or first.error.code in ("STORE_FAILED", "ORCHESTRATOR_LEASE_LOST")
            assert (again.error, again.turn_index, again.reply) == (None, number - 1, f"{text} {text} {text}")
            assert runs(text) == dict.fromkeys(ORDER_STEPS, 1)
            if proxy.commits_left > 0:  # A turn has fewer commits than that, so each of them has been lost once.
                break

        assert number > len(ORDER_STEPS)
        assert bot.state("s").applied == [f"t{each + 1}" for each in range(number)]
