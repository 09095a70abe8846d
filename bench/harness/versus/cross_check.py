"""Latency under ghz, beside what our generator finds at the same rate."""

from functools import partial

from .. import ghz
from ..load import CONNECTIONS, Traffic, Turn
from ..messages import SCORE
from ..percentiles import percentile_ms
from ..report import Figure, Table, interleave
from ..session import Session
from .contenders import MAIN, Contender, start_all
from .runs import (
    FigureTable,
    Runs,
    cpu_us,
    latency,
    lost,
    mark,
    rounds,
)
from .scene import usual_scene

RATES = (1000, 2000)
PERCENTS = (50, 90, 99)

# With the server's CPU seconds.
GhzTurn = tuple[ghz.Outcome, float]


def ghz_turn(contender: Contender, traffic: Traffic, rate: int, seconds: float) -> GhzTurn:
    session, server, requests = contender.session, contender.server, traffic.requests
    before = server.cpu_seconds()
    outcome = ghz.drive(
        session,
        server.address,
        SCORE,
        requests,
        connections=CONNECTIONS,
        seconds=seconds,
        rate=rate,
    )
    contender.settle()
    return outcome, server.cpu_seconds() - before


def add_ghz_row(table: FigureTable, name: str, rate: int, turns: list[GhzTurn]) -> None:
    outcomes = [outcome for outcome, _ in turns]
    errors = sum(outcome.errors.total() for outcome in outcomes)
    achieved = Figure(name, [outcome.calls / outcome.seconds for outcome in outcomes], "")
    table.add(
        name,
        f"{rate:,}",
        "ghz" + ", which fell behind" * (min(achieved.runs) < ghz.KEEPING_UP * rate),
        achieved,
        *(
            Figure(name, [percentile_ms(each.latencies_ns, percent) for each in outcomes], "ms")
            for percent in PERCENTS
        ),
        f"{errors:,} failed" if errors else "none",
        Figure(name, [cpu * 1e6 / outcome.calls for outcome, cpu in turns], "µs"),
    )


def add_generator_row(table: FigureTable, name: str, rate: int, runs: Runs) -> None:
    table.add(
        name,
        f"{rate:,}",
        "ours" + mark(runs),
        Figure(name, [run.rate for run in runs], ""),
        *(latency(name, runs, percent) for percent in PERCENTS),
        lost(runs),
        cpu_us(name, runs),
    )


def cross_check(contender: Contender, traffic: Traffic, rate: int) -> tuple[GhzTurn, Turn]:
    session = contender.session
    theirs = ghz_turn(contender, traffic, rate, session.size(1.25, 0.5))
    return theirs, contender.take_turn(traffic, session.size(0.5, 0.2), rate)


def run(session: Session) -> list[Table]:
    """ghz and our generator, at the rates that ghz can hold"""
    ghz.install()
    scene = usual_scene(session)
    traffic = scene.traffic(SCORE)
    columns = ["server", "a second", "generator", "achieved", *(f"p{p}" for p in PERCENTS)]
    table = FigureTable("`Score` under ghz, and under ours", [*columns, "lost", "CPU a request"])
    with start_all(session, MAIN, scene) as contenders:
        for rate in session.size(RATES, RATES[:1]):
            sides = {name: partial(cross_check, contenders[name], traffic, rate) for name in MAIN}
            for name, pairs in interleave(rounds(session), sides).items():
                add_ghz_row(table, name, rate, [theirs for theirs, _ in pairs])
                add_generator_row(table, name, rate, [ours for _, ours in pairs])
    table.notes.append(
        f"ghz {ghz.VERSION} times a call from when it sends it, and counts its own work on the "
        "call. Its turns include making its connections. It does not look inside answers."
    )
    return [table]
