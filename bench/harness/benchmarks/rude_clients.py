"""What requests that are too large or too slow cost the server, and its other clients."""

import asyncio
import gzip
import io
import struct
import time
import zlib
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import partial

from PIL import Image

from lookalike.v1 import lookalike_pb2 as pb

from .. import open_loop
from ..client import Client
from ..errors import BenchError
from ..messages import SCORE, SCORE_BATCHES, SCORE_STREAM
from ..open_loop import Phase, Queries
from ..percentiles import percentile_ms
from ..raw_requests import (
    ANSWERED,
    PIECE_BYTES,
    Body,
    Sender,
    Tally,
    attempt,
    closing_of,
    grpc_call,
    http_head,
    http_status,
    message_head,
    pieces_of,
    plain,
    zeros,
)
from ..report import Table, number
from ..server import Server, lookaliked
from ..session import Session
from ..workload import picture_workload

MIB = 2**20
MAX_MEMORY = 512 * MIB
# Under that cap, a request may have 32 MiB.
LEGAL, OVERSIZE, HUGE = 30 * MIB, 100 * MIB, 1024 * MIB
TIMEOUT_SECONDS = 5
# After this, a request counts as one that the server would have held for good.
PATIENCE_SECONDS = 4 * TIMEOUT_SECONDS
LEFT_OPEN = "left open"
PAUSE_SECONDS = 0.25
# Of large requests, enough to pass the cap twice over.
LARGE_AT_ONCE, SMALL_AT_ONCE = 40, 200
POLITE_RATE = 200
POLITE_DEADLINE_MS = 5000


@dataclass(frozen=True)
class Case:
    door: str
    name: str
    at_once: int
    sender: Sender


def huge_png(side: int) -> bytes:
    """A whole, valid file of black pixels, one bit each."""

    def chunk(content: bytes) -> bytes:
        return (
            struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))
        )

    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 1, 0, 0, 0, 0)
    pixels = b"IDAT" + zlib.compress(bytes(side * (1 + side // 8)))
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, (header, pixels, b"IEND")))


def greedy_jpeg() -> bytes:
    """It is within --max-pixels, but a progressive file's coefficients take 2 bytes a pixel."""
    file = io.BytesIO()
    Image.new("L", (15_000, 15_000)).save(file, "JPEG", progressive=True)
    return file.getvalue()


def grpc_cases(inflating: bytes, images: dict[str, bytes]) -> list[Case]:
    def whole(message: bytes, compressed: bool = False) -> Body:
        return Body([message_head(len(message), compressed), *pieces_of(message)])

    oversize = Body([message_head(OVERSIZE), *zeros(OVERSIZE)])
    huge = Body([message_head(HUGE), *zeros(HUGE)])
    dripping = Body([message_head(4096)], bytes(4096))
    stalling = Body([message_head(LEGAL + 4096), *zeros(LEGAL)], bytes(4096))
    # The preface, and then a SETTINGS frame of 100 entries.
    handshake = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + b"\0\x02\x58\x04" + bytes(605)
    large = {
        "100 MiB": grpc_call(SCORE, oversize),
        "1 GiB": grpc_call(SCORE, huge),
        "1 GiB on a stream": grpc_call(SCORE_STREAM, huge),
        "gzip of 1 GiB": grpc_call(SCORE, whole(inflating, compressed=True), "gzip"),
        **{
            name: grpc_call(SCORE, whole(pb.ScoreRequest(image=image).SerializeToString()))
            for name, image in images.items()
        },
        "30 MiB, then a drip": grpc_call(SCORE, stalling),
        "30 MiB, then a drip, on a stream": grpc_call(SCORE_STREAM, stalling),
    }
    small = {
        "dripped handshake": plain(Body(dripped=handshake), closing_of),
        "dripped message": grpc_call(SCORE, dripping),
        "dripped message on a stream": grpc_call(SCORE_STREAM, dripping),
    }
    return [
        *(Case("gRPC", name, LARGE_AT_ONCE, sender) for name, sender in large.items()),
        *(Case("gRPC", name, SMALL_AT_ONCE, sender) for name, sender in small.items()),
    ]


def http_cases(inflating: bytes, images: dict[str, bytes]) -> list[Case]:
    def sized(size: int, *headers: str) -> bytes:
        return http_head(f"Content-Length: {size}", *headers)

    def whole(content: bytes, *headers: str) -> Body:
        return Body([sized(len(content), *headers), *pieces_of(content)])

    chunks = [b"%x\r\n%s\r\n" % (PIECE_BYTES, bytes(PIECE_BYTES))] * (HUGE // PIECE_BYTES)
    arrays = b'{"id":[' + b"[]," * (LEGAL // 3) + b"[]]}"
    large = {
        "100 MiB": Body([sized(OVERSIZE), *zeros(OVERSIZE)]),
        "1 GiB in chunks": Body([http_head("Transfer-Encoding: chunked"), *chunks]),
        "gzip of 1 GiB": whole(inflating, "Content-Encoding: gzip"),
        **{name: whole(image) for name, image in images.items()},
        "JSON of 10M arrays": whole(arrays, "Content-Type: application/json"),
        "30 MiB, then a drip": Body([sized(LEGAL + 4096), *zeros(LEGAL)], bytes(4096)),
    }
    small = {
        "dripped headers": Body(dripped=sized(4096, "Padding: " + "x" * 4096)),
        "dripped body": Body([sized(4096)], bytes(4096)),
    }
    return [
        Case("HTTP", name, at_once, plain(body, http_status))
        for at_once, bodies in ((LARGE_AT_ONCE, large), (SMALL_AT_ONCE, small))
        for name, body in bodies.items()
    ]


def all_cases() -> list[Case]:
    # Members of a gzip file are inflated one after another.
    inflating = gzip.compress(bytes(16 * MIB)) * (HUGE // (16 * MIB))
    images = {
        "PNG of 400 megapixels": huge_png(20_000),
        "progressive JPEG of 225 megapixels": greedy_jpeg(),
    }
    return grpc_cases(inflating, images) + http_cases(inflating, images)


async def pester(server: Server, cases: Sequence[Case], seconds: float) -> Tally:
    """Each connection that ends is replaced, until the time is up."""
    addresses = {"gRPC": server.address, "HTTP": server.http_address}
    tally = Tally()
    end = time.monotonic() + seconds

    async def repeat(case: Case) -> None:
        while True:
            try:
                async with asyncio.timeout(PATIENCE_SECONDS):
                    await attempt(addresses[case.door], case.sender, tally)
            except TimeoutError:
                tally.outcomes[LEFT_OPEN] += 1
            if time.monotonic() >= end:
                return
            await asyncio.sleep(PAUSE_SECONDS)

    await asyncio.gather(*(repeat(case) for case in cases for _ in range(case.at_once)))
    return tally


def row_of(name: str, at_once: int, tally: Tally, peak: int, polite: Phase) -> list[str]:
    outcomes = tally.outcomes
    failed = Counter(each.outcome for each in polite.requests if each.outcome != "ok")
    latencies = polite.latencies_ns()
    faults = {
        "memory": peak > MAX_MEMORY,
        "others": bool(failed),
        LEFT_OPEN: LEFT_OPEN in outcomes,
        ANSWERED: ANSWERED in outcomes,
    }
    missed = ", ".join(fault for fault, found in faults.items() if found)
    return [
        name,
        str(at_once),
        f"{number(tally.sent_bytes / 1e6)} MB",
        ", ".join(f"{outcome} {count:,}" for outcome, count in outcomes.most_common()),
        f"{number(peak / 1e6)} MB",
        ", ".join([f"{len(latencies):,} of {len(polite.requests):,}", *failed]),
        *(f"{number(percentile_ms(latencies, p))} ms" if latencies else "" for p in (50, 99)),
        f"**missed:** {missed}" if missed else "met",
    ]


def run(session: Session) -> list[Table]:
    """Oversize, compressed and dripping requests, beside a polite client"""
    workload = picture_workload(session)
    file = session.scratch / "polite-queries"
    file.write_bytes(b"".join(query.thumbnail for query in workload.queries))
    queries = Queries("default", file, workload.answers)
    seconds = session.size(TIMEOUT_SECONDS + 2, 2)
    flags = ["--http", "127.0.0.1:0", "--max-memory", MAX_MEMORY]
    flags += ["--request-timeout", f"{TIMEOUT_SECONDS}s", "--idle-timeout", f"{TIMEOUT_SECONDS}s"]
    columns = ["requests", "at once", "sent", "how they ended", "peak RSS"]
    columns += ["polite calls answered", "p50", "p99", "result"]
    table = Table(f"Rude clients, with `--max-memory {MAX_MEMORY // MIB}MiB`", columns)

    def measure(name: str, cases: Sequence[Case], seconds: float) -> Phase:
        with lookaliked(session, *flags) as server, ThreadPoolExecutor(1) as pool:
            # Clients of their own, since the server soon closes an idle connection.
            with closing(Client(server.address)) as client:
                client.put(workload.puts)
            send = partial(open_loop.send, session, server.address, queries, SCORE)
            sending = pool.submit(send, [(POLITE_RATE, seconds)], POLITE_DEADLINE_MS)
            tally = asyncio.run(pester(server, cases, seconds))
            (polite,), peak = sending.result(), server.peak_rss()
            with closing(Client(server.address)) as client:
                workload.verify(client, [SCORE_BATCHES])
        at_once = sum(case.at_once for case in cases)
        table.rows.append(row_of(name, at_once, tally, peak, polite))
        table.data.append({"case": name, "outcomes": dict(tally.outcomes), "peak_rss": peak})
        return polite

    cases = all_cases()
    trials: list[tuple[str, list[Case], float]] = [("none", [], seconds)]
    trials += [(f"{case.door}: {case.name}", [case], seconds) for case in cases]
    trials += [("all of them together", cases, 2 * seconds)]
    phases = []
    for trial in trials:
        try:
            phases.append(measure(*trial))
        except BenchError as error:
            raise BenchError(f"beside {trial[0]}: {error}") from error
    table.notes = [
        f"The kernel enforces no limit: peak RSS is held against the {MAX_MEMORY / 1e6:.0f} MB of "
        "`--max-memory`. That leaves out socket buffers, which a cgroup may count.",
        open_loop.generator_note(phases),
    ]
    return [table]
