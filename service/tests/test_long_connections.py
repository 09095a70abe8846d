"""Connections that last: keepalive pings, and --max-connection-age."""

import os
import time
from pathlib import Path

import pytest

from support.client import Conversation
from support.frames import ACK, GOAWAY, PING, SETTINGS, Connection
from support.pictures import some_hash
from support.waiting import wait_until
from support.wire import pb


def ping(connection):
    """None if the connection outlives a ping, and otherwise the reason that the server gave."""
    # The answer to a ping can come before the GOAWAY that it provoked, so settings follow it.
    for asked, body in [(PING, bytes(8)), (SETTINGS, b"")]:
        connection.send(asked, 0, 0, body)
        while (frame := connection.receive())[:2] != (asked, ACK):
            if frame[0] == GOAWAY:
                return frame[3][8:].decode()
    return None


@pytest.mark.plain_only
def test_a_ping_every_ten_seconds_is_allowed_and_a_flood_is_not(server):
    with Connection(server.address) as connection:
        # The core forgives two pings that come too soon. With those spent, one wait is enough.
        assert [ping(connection) for _ in range(3)] == [None] * 3
        time.sleep(10)
        assert ping(connection) is None
        assert "too_many_pings" in (ping(connection) for _ in range(20))


def open_sockets(address):
    """For the server's side of each connection: the client's port, and the timer that runs."""
    port = int(address.split(":")[1])
    tables = [path for path in map(Path, ["/proc/net/tcp", "/proc/net/tcp6"]) if path.exists()]
    rows = [line.split() for table in tables for line in table.read_text().splitlines()[1:]]
    return {
        remote.split(":")[1]: tuple(int(part, 16) for part in timer.split(":"))
        for _, local, remote, state, _, timer, *_ in rows
        if state == "01" and local.endswith(f"0100007F:{port:04X}")
    }


def test_a_silent_client_will_be_probed_after_five_minutes(server):
    keepalive, ticks = 2, os.sysconf("SC_CLK_TCK")
    with Connection(server.address) as connection:
        assert ping(connection) is None
        wait_until(
            lambda: all(kind == keepalive for kind, _ in open_sockets(server.address).values()),
            "the keepalive timer",
        )
        timers = open_sockets(server.address).values()
        assert timers
        assert all(240 < left / ticks <= 330 for _, left in timers)


def test_an_old_connection_is_replaced_with_no_call_lost(launcher):
    server = launcher.in_memory("--max-connection-age", "300ms")
    client, ports, sent = server.client, set(), []

    def has_moved_three_times():
        sent.append(str(len(sent)))
        response = client.score(
            id=sent[-1], hash=some_hash(sent[-1]), remember=True, max_distance=0
        )
        assert response.remembered
        assert not response.replayed
        ports.update(open_sockets(server.address))
        return len(ports) > 3

    with Conversation(client.scorer.ScoreStream) as stream:
        stream.ask(pb.ScoreRequest(hash=some_hash("0")))
        wait_until(has_moved_three_times, "the client has had four connections")
        assert stream.ask(pb.ScoreRequest(hash=some_hash("0"))).matches[0].id == "0"
    assert client.ids() == sent
