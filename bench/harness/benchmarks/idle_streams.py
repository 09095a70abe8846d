"""What open streams cost while nothing moves on them."""

import asyncio
from contextlib import AsyncExitStack
from dataclasses import dataclass

import grpc

from ..client import CHANNEL_OPTIONS, TIMEOUT_SECONDS
from ..errors import require
from ..messages import SCORE_STREAM
from ..report import Figure, Scorecard, Table, at_most, interleave, under
from ..server import Server, bare_server, lookaliked
from ..session import Session
from ..workload import picture_workload

STREAMS_EACH = 100
# lookaliked frees its spare memory after five.
IDLE_SECONDS = 7


@dataclass(frozen=True)
class Held:
    """Bytes of RSS."""

    before: int
    idle: int
    peak: int


async def hold_streams(server: Server, connections: int, request: bytes, reply: bytes) -> Held:
    async def exchange(stream: "grpc.aio.StreamStreamCall[bytes, bytes]") -> None:
        await stream.write(request)
        require(await stream.read() == reply, "a stream gave a wrong answer, or none")

    streams: list[grpc.aio.StreamStreamCall[bytes, bytes]] = []

    async def open_streams(channel: grpc.aio.Channel) -> None:
        for _ in range(STREAMS_EACH):
            streams.append(channel.stream_stream(SCORE_STREAM)(timeout=None))
            await exchange(streams[-1])

    before, descriptors = server.rss(), server.descriptors()
    server.reset_peak_rss()
    async with AsyncExitStack() as stack, asyncio.timeout(TIMEOUT_SECONDS):
        channels = [
            await stack.enter_async_context(
                grpc.aio.insecure_channel(server.address, CHANNEL_OPTIONS)
            )
            for _ in range(connections)
        ]
        await asyncio.gather(*map(open_streams, channels))
        await asyncio.sleep(IDLE_SECONDS)
        held = Held(before, server.rss(), server.peak_rss())
        opened = server.descriptors() - descriptors
        require(opened >= connections, f"{connections} channels made {opened} connections")
        require(not any(each.done() for each in streams), "the server ended idle streams")
        await asyncio.gather(*map(exchange, streams[::STREAMS_EACH]))
    return held


def run(session: Session) -> list[Table]:
    """RSS with 10,000 idle streams, against a bare gRPC server"""
    workload = picture_workload(session)
    connections = session.size(100, 10)
    request = workload.requests(SCORE_STREAM)[0]
    with lookaliked(session) as first:
        workload.load(first.client)
        (reply,) = first.client.score(SCORE_STREAM, [request])
        workload.check(SCORE_STREAM, [reply], 1)

    def ours() -> Held:
        with lookaliked(session) as server:
            server.client.put(workload.puts)
            return asyncio.run(hold_streams(server, connections, request, reply))

    def bare() -> Held:
        with bare_server(session, reply, reply) as server:
            return asyncio.run(hold_streams(server, connections, request, reply))

    runs = interleave(session.size(3, 1), {"lookaliked": ours, "bare": bare})
    count = connections * STREAMS_EACH
    idle = [Figure(name, [r.idle / 1e6 for r in each], "MB") for name, each in runs.items()]
    peak = [Figure(name, [r.peak / 1e6 for r in each], "MB") for name, each in runs.items()]
    cost = [
        Figure(name, [(r.idle - r.before) / count / 1e3 for r in each], "KB")
        for name, each in runs.items()
    ]
    table = Scorecard(f"{count:,} streams on {connections} connections, after one message each")
    table.ratio("RSS when idle", idle[0], idle[1], at_most(1.1))
    table.absolute("RSS when idle; the target is for gRPC 1.51", idle[0], under(150))
    table.ratio("peak RSS", peak[0], peak[1], None)
    table.ratio("RSS that a stream adds", cost[0], cost[1], None)
    table.notes.append(f"lookaliked also holds {len(workload.ids):,} references.")
    return [table]
