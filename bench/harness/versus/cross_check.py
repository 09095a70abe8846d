"""Latency under ghz, beside what our generator finds at the same rate."""

from dataclasses import dataclass
from functools import partial

from .. import ghz
from ..load import CONNECTIONS, Traffic, Turn
from ..machine import running_on
from ..messages import SCORE
from ..percentiles import percentile_ms
from ..report import Figure, Table, interleave
from ..session import Session
from .contenders import MAIN, Contender, start_all
from .runs import FigureTable, Runs, cpu_us, latency, lost, mark, rounds
from .scene import usual_scene

# On one core ghz can send twice this, but even its median is then mostly its own queue.
RATE = 1000
# Of each turn of ghz's, in which it makes its connections.
WARM_UP_SHARE = 0.25
PERCENTS = (50, 90, 99)


@dataclass(frozen=True)
class Pair:
    ghz: ghz.Outcome
    cpu_seconds_under_ghz: float
    ours: Turn


def take_pair(contender: Contender, traffic: Traffic) -> Pair:
    session, server = contender.session, contender.server
    ours = contender.take_turn(traffic, session.size(1, 0.2), RATE)
    before = server.cpu_seconds()
    outcome = ghz.drive(
        session,
        server.address,
        SCORE,
        traffic.requests,
        connections=CONNECTIONS,
        seconds=session.size(2, 0.5),
        rate=RATE,
    )
    contender.settle()
    return Pair(outcome, server.cpu_seconds() - before, ours)


def warm_percentile(outcome: ghz.Outcome, percent: float) -> float:
    latencies_ns = outcome.latencies_ns
    return percentile_ms(latencies_ns[int(len(latencies_ns) * WARM_UP_SHARE) :], percent)


def add_ghz_row(table: FigureTable, name: str, pairs: list[Pair]) -> None:
    outcomes = [pair.ghz for pair in pairs]
    errors = sum(outcome.errors.total() for outcome in outcomes)
    achieved = Figure(name, [outcome.calls / outcome.seconds for outcome in outcomes], "")
    table.add(
        name,
        "ghz" + ", which fell behind" * (min(achieved.runs) < ghz.KEEPING_UP * RATE),
        achieved,
        *(
            Figure(name, [warm_percentile(each, percent) for each in outcomes], "ms")
            for percent in PERCENTS
        ),
        f"{errors:,} failed" if errors else "none",
        Figure(name, [pair.cpu_seconds_under_ghz * 1e6 / pair.ghz.calls for pair in pairs], "µs"),
    )


def add_our_row(table: FigureTable, name: str, runs: Runs) -> None:
    table.add(
        name,
        "ours" + mark(runs),
        Figure(name, [run.rate for run in runs], ""),
        *(latency(name, runs, percent) for percent in PERCENTS),
        lost(runs),
        cpu_us(name, runs),
    )


def run(session: Session) -> list[Table]:
    """ghz beside our generator, at a rate that ghz can hold"""
    scene = usual_scene(session)
    traffic = scene.traffic(SCORE)
    with start_all(session, MAIN, scene) as contenders:
        with running_on(session.all_cpus):
            ghz.install()
        sides = {name: partial(take_pair, each, traffic) for name, each in contenders.items()}
        results = interleave(rounds(session), sides)
    columns = ["server", "generator", "achieved", *(f"p{percent}" for percent in PERCENTS)]
    title = f"`Score` at {RATE:,} a second, under ghz and under our generator"
    table = FigureTable(title, [*columns, "lost", "CPU a request"])
    for name, pairs in results.items():
        add_ghz_row(table, name, pairs)
        add_our_row(table, name, [pair.ours for pair in pairs])
    table.notes.append(
        f"ghz {ghz.VERSION} times a call from when it sends it, and counts its own work on the "
        f"call. Its percentiles leave out the first {WARM_UP_SHARE:.0%} of each turn; the server's "
        "CPU includes accepting its connections. It does not look inside answers."
    )
    return [table]
