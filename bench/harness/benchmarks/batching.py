"""What one pass over the references for many queries saves."""

from functools import partial

from ..messages import SCORE_BATCHES
from ..report import Figure, Scorecard, Table, at_least, interleave, number
from ..server import Server, lookaliked
from ..session import Session
from ..workload import random_workload


def run(session: Session) -> list[Table]:
    """Batching against --batch-limit 1, at 10M references"""
    workload = random_workload(session, session.size(10_000_000, 200_000))
    passes = session.size(6, 2)
    requests = workload.requests(SCORE_BATCHES) * passes
    count = passes * len(workload.queries)

    def rate(server: Server) -> float:
        streamed = server.client.stream(SCORE_BATCHES, requests)
        workload.check(SCORE_BATCHES, streamed.replies, count)
        return count / streamed.seconds

    table = Scorecard("Batching")
    with lookaliked(session) as batched, lookaliked(session, "--batch-limit", 1) as single:
        servers = {"batching": batched, "`--batch-limit 1`": single}
        for server in servers.values():
            server.client.put(workload.puts)
            workload.verify(server.client, [SCORE_BATCHES])
        before = batched.counters()
        sides = {name: partial(rate, server) for name, server in servers.items()}
        runs = interleave(session.size(5, 2), sides)
        after = batched.counters()

    on, off = (Figure(name, each, "a second") for name, each in runs.items())
    table.ratio(f"{len(workload.ids):,} references, one stream", on, off, at_least(1.5))
    if batches := after["batches"] - before["batches"]:
        mean = (after["jobs"] - before["jobs"]) / batches
        table.notes.append(f"With batching, a worker took {number(mean)} pictures at a time.")
    return [table]
