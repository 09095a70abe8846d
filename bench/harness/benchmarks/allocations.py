"""Heap allocations by our own code, counted by count_allocations.c."""

import sys

from .. import paced
from ..errors import require
from ..messages import SCORE, short_name
from ..report import Figure, Scorecard, Table, at_most
from ..server import Server, lookaliked
from ..session import Session
from ..workload import METHODS, picture_workload

RATE = 4000
# Pools grow until the most calls that will ever be open at once have been.
WARM_UP_RUNS = 8


def run(session: Session) -> list[Table]:
    """Heap allocations a thumbnail, in the steady state"""
    workload = picture_workload(session)
    passes = max(session.size(4096, 512) // len(workload.queries), 1)
    count = passes * len(workload.queries)
    counter = session.scratch / "allocations"
    counter.write_bytes(bytes(8))

    def total() -> int:
        return int.from_bytes(counter.read_bytes(), sys.byteorder)

    def allocations(server: Server, method: str) -> int:
        requests = workload.requests(method)
        before = total()
        if method == SCORE:
            replies = paced.repeat(session, server.address, method, requests, RATE, count).replies
        else:
            replies = server.client.stream(method, requests * passes).replies
        made = total() - before
        workload.check(method, replies, count)
        return made

    table = Scorecard("Heap allocations by our own code")
    for method in METHODS:
        variables = {"ALLOCATION_COUNT_FILE": str(counter)}
        with lookaliked(session, program="lookaliked_counted", variables=variables) as server:
            at_start = total()
            server.client.put(workload.puts)
            loading = total() - at_start
            require(loading > 0, "loading references counted no allocation: the counter is broken")
            warm_up = sum(allocations(server, method) for _ in range(WARM_UP_RUNS))
            runs = [allocations(server, method) for _ in range(session.size(5, 3))]
        name = f"`{short_name(method)}`"
        figure = Figure("lookaliked", runs, "allocations")
        table.absolute(f"{name}, in a run of {count:,} thumbnails", figure, at_most(0))
        table.notes.append(
            f"{name}: {loading:,} while references loaded, {warm_up:,} in warm-up, then "
            f"{', '.join(map(str, runs))}."
        )
    return [table]
