"""Whether a client that writes shows in the tail of one that only reads."""

import itertools
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from lookalike.v1 import lookalike_pb2 as pb

from .. import messages, paced
from ..errors import BenchError, require
from ..messages import DELETE_REFERENCES, SCORE
from ..model import TOP_K
from ..percentiles import percentile_ms
from ..pictures import noise, random_ids, text
from ..report import Figure, Scorecard, Table, at_most, interleave, number
from ..server import Server, lookaliked
from ..session import Session
from ..stores import new_store
from ..workload import Workload, answer_of, picture_workload, random_workload

READ_RATE = 2000
# Of remembers, and of deletes.
WRITE_RATE = 1000
# The first reads of a run are left out, and the writer goes on after the last, so that neither
# client's start or exit falls among the samples.
MARGIN_SECONDS = 0.5


def check_reads(workload: Workload, replies: Sequence[bytes]) -> None:
    """Other references come and go, but can only push the workload's own down the list."""
    own = set(map(text, workload.ids))
    for response, expected in zip(
        messages.responses(SCORE, replies), itertools.cycle(workload.answers)
    ):
        got = answer_of(response)
        kept = [match for match in got.matches if match[0] in own]
        if (
            got.hash != expected.hash
            or len(got.matches) != TOP_K
            or kept != expected.matches[: len(kept)]
            or any(a[1] > b[1] for a, b in zip(got.matches, expected.matches, strict=True))
        ):
            raise BenchError(f"a read was answered with {got}, which does not fit {expected}")


def check_writes(replies: Sequence[bytes]) -> None:
    remembered = sum(response.remembered for response in messages.responses(SCORE, replies[::2]))
    deleted = sum(pb.DeleteReferencesResponse.FromString(r).deleted_count for r in replies[1::2])
    pairs = len(replies) // 2
    # A noise picture can match a reference by chance.
    require(remembered >= 0.999 * pairs, f"only {remembered} of {pairs} pictures were remembered")
    require(deleted == pairs, f"only {deleted} of {pairs} references were deleted")


def run(session: Session) -> list[Table]:
    """p99.9 of reads beside a writer, against reads alone"""
    workload = picture_workload(session)
    filler = random_workload(session, session.size(100_000, 10_000))
    random = np.random.default_rng(4)
    doomed = iter(random.permutation(filler.ids))
    seconds = session.size(10, 1)
    skipped = int(MARGIN_SECONDS * READ_RATE)
    write_pairs = int((seconds + 2 * MARGIN_SECONDS) * WRITE_RATE)
    write_latencies: list[int] = []
    server_busy: dict[bool, list[float]] = {True: [], False: []}

    def writes() -> Iterator[tuple[str, bytes]]:
        ids, thumbnails = random_ids(random, write_pairs), noise(random, write_pairs)
        for request in map(messages.remember, ids, thumbnails):
            deletion = pb.DeleteReferencesRequest(ids=[text(next(doomed))])
            yield SCORE, request.SerializeToString()
            yield DELETE_REFERENCES, deletion.SerializeToString()

    def measure(server: Server, with_writer: bool) -> list[int]:
        send = partial(paced.send, session, server.address)
        with (
            paced.script(session, ((SCORE, each) for each in workload.requests(SCORE))) as reads,
            paced.script(session, writes() if with_writer else ()) as changes,
            ThreadPoolExecutor() as pool,
        ):
            start, start_cpu = time.perf_counter(), server.cpu_seconds()
            written = with_writer and pool.submit(send, changes, 2 * WRITE_RATE, 2 * write_pairs, 1)
            read = send(reads, READ_RATE, skipped + seconds * READ_RATE, paced.CONNECTIONS)
        cpu = server.cpu_seconds() - start_cpu
        server_busy[with_writer].append(100 * cpu / (time.perf_counter() - start))
        if written:
            calls = paced.parse(written.result())
            check_writes(calls.replies)
            write_latencies.extend(calls.latencies_ns)
        calls = paced.parse(read)
        check_reads(workload, calls.replies)
        return calls.latencies_ns[skipped:]

    with new_store(session) as store, lookaliked(session, store=store) as server:
        workload.load(server.client)
        server.client.put(filler.puts)
        sides = {
            "with the writer": partial(measure, server, True),
            "alone": partial(measure, server, False),
        }
        runs = interleave(session.size(5, 1), sides)

    table = Scorecard("Reads beside a writer")
    pooled = {name: list(itertools.chain(*each)) for name, each in runs.items()}
    for percent in (50, 99, 99.9):
        busy, alone = (
            Figure(name, [percentile_ms(samples, percent)], "ms")
            for name, samples in pooled.items()
        )
        table.ratio(f"p{percent:g}", busy, alone, at_most(2) if percent == 99.9 else None)
    by_run = (
        Figure(name, [percentile_ms(samples, 99.9) for samples in each], "ms")
        for name, each in runs.items()
    )
    table.notes = [
        f"{len(pooled['alone']):,} reads a side at {READ_RATE:,} a second, none of which failed, "
        f"on {len(workload.ids) + len(filler.ids):,} references.",
        f"p99.9 run by run, {'; '.join(map(str, by_run))}.",
        f"Server CPU, {Figure('with the writer', server_busy[True], '% of a core')}; "
        f"{Figure('alone', server_busy[False], '% of a core')}.",
        f"The writer's own calls: p50 {number(percentile_ms(write_latencies, 50))} ms, p99 "
        f"{number(percentile_ms(write_latencies, 99))} ms.",
    ]
    return [table]
