"""A published JSON workload, POST /orders, on lookaliked's HTTP door and in Rust and Go."""

import json
from contextlib import ExitStack, closing
from functools import partial
from http.client import HTTPConnection

import numpy as np

from .. import load
from ..errors import require
from ..report import Figure, Table, interleave
from ..server import Server, serve
from ..session import Session
from .revenue import programs

PATH = "/orders"
PUBLISHED = {"Rust": "103,000", "Go": "80,000 to 83,000"}
MOST_QUANTITY = 2**32 - 1
MOST_CENTS = 2**64 - 1
COLUMNS = ("requests a second", "p50, ms", "p99, ms", "server CPU a request, µs", "load's core, %")


def item(qty: object = 1, price_cents: object = 1, sku: object = "A-1") -> dict[str, object]:
    return {"sku": sku, "qty": qty, "price_cents": price_cents}


def order(*items: object) -> bytes:
    return json.dumps({"items": items}, separators=(",", ":")).encode()


def summary(lines: int, total_cents: int) -> dict[str, int]:
    return {"lines": lines, "total_cents": total_cents}


TIMED = order(item(2, 1999, "BOOK-0042"), item(1, 54900, "DESK-0007"), item(12, 250, "PEN-0113"))
TIMED_SUMMARY = summary(3, 61898)
ACCEPTED = {
    TIMED: TIMED_SUMMARY,
    order(item(0, MOST_CENTS), item(MOST_QUANTITY, 0)): summary(2, 0),
    order(item(MOST_QUANTITY, 1)): summary(1, MOST_QUANTITY),
    order(item(MOST_QUANTITY, 2**32 + 1)): summary(1, MOST_CENTS),
    order(item(1, 2**53 + 1)): summary(1, 2**53 + 1),
    order(item(1, MOST_CENTS)): summary(1, MOST_CENTS),
    order(item(1, 2**63), item(1, 2**63 - 1)): summary(2, MOST_CENTS),
    order(item(sku='é "\\\n') | {"note": [None, 1.5]}): summary(1, 1),
    order(*[item(3, 7)] * 1000): summary(1000, 21000),
}
REFUSED = {
    400: [
        *(b"", b"{", b"items", b"{'items':[]}", b'{"items":[],}', b'{"items":5,'),
        *(TIMED[:-1], TIMED + b"x", order(item(1, MOST_CENTS))[:-1]),
    ],
    422: [
        *(order(), b"{}", b'{"items":null}', b'{"items":5}', order(5)),
        *(
            order({name: value for name, value in item().items() if name != gone})
            for gone in item()
        ),
        *(order(item() | {name: None}) for name in item()),
        *(order(item(qty=wrong)) for wrong in (-1, MOST_QUANTITY + 1, 2**63, 1.5, "1", True)),
        *(order(item(price_cents=wrong)) for wrong in (-1, -(2**63) - 1, MOST_CENTS + 1, 1.5, "1")),
        *(order(item(sku=wrong)) for wrong in (5, MOST_CENTS)),
        order(item(2, 2**63)),
        order(item(MOST_QUANTITY, 2**32 + 2)),
        order(item(1, MOST_CENTS), item(1, 1)),
        order(item(1, 2**63), item(1, 2**63)),
    ],
}


def check(language: str, server: Server) -> None:
    with closing(HTTPConnection(server.address, timeout=30)) as connection:

        def ask(body: bytes, status: int) -> bytes:
            connection.request("POST", PATH, body, {"Content-Type": "application/json"})
            reply = connection.getresponse()
            problem = f"{language} answered {body[:200]!r} with {reply.status}, not {status}"
            require(reply.status == status, problem)
            return reply.read()

        for body, expected in ACCEPTED.items():
            answer = json.loads(ask(body, 200))
            require(answer == expected, f"{language} totalled {body[:200]!r} as {answer}")
        for status, bodies in REFUSED.items():
            for body in bodies:
                ask(body, status)


def measure(session: Session, server: Server, seconds: float) -> list[float]:
    """A figure for each of COLUMNS."""
    before = server.cpu_seconds()
    turn = load.post(session, server.address, PATH, TIMED, TIMED_SUMMARY, seconds, warm_up=0)
    cpu_us = (server.cpu_seconds() - before) * 1e6 / turn.answered
    p50, p99 = np.percentile(turn.latencies_ms, [50, 99], method="inverted_cdf").tolist()
    return [turn.rate, p50, p99, cpu_us, turn.generator_busy * 100]


def run(session: Session) -> list[Table]:
    """POST /orders on our HTTP layer, against Rust and Go"""
    seconds = session.size(10, 1)
    with ExitStack() as stack:
        servers = {
            language: stack.enter_context(serve(session, [program, "--listen", "127.0.0.1:0"]))
            for language, program in programs(session, "orders").items()
        }
        for language, server in servers.items():
            check(language, server)
        for server in servers.values():
            measure(session, server, seconds / 10)
        sides = {name: partial(measure, session, each, seconds) for name, each in servers.items()}
        turns = interleave(session.size(5, 1), sides)

    table = Table(
        f"`POST {PATH}`: a closed loop on {load.CONNECTIONS} connections, for {seconds} s",
        ["language", *COLUMNS, "published rate, on other hardware"],
    )
    for language, results in turns.items():
        by_column = zip(COLUMNS, zip(*results, strict=True), strict=True)
        figures = [Figure(column, runs, "") for column, runs in by_column]
        cells = [figure.unlabelled for figure in figures]
        table.rows.append([language, *cells, PUBLISHED.get(language, "")])
        table.data.append({"language": language, "figures": figures})
    cases = len(ACCEPTED) + sum(map(len, REFUSED.values()))
    table.notes.append(f"Each first gave the right status and total for {cases} bodies.")
    table.notes.append("Where the load's core is near 100%, the generator limits the rate.")
    if len(session.server_cpus) > 1:
        table.notes.append("**C serves HTTP from one thread; Rust and Go used every server core.**")
    return [table]
