"""More requests than a server can answer, and very many open streams."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ..load import Traffic, Turn
from ..messages import SCORE, SCORE_STREAM
from ..report import Figure, Table, interleave
from ..session import Session
from .contenders import MAIN, Contender, both_builds, start, start_all
from .runs import FigureTable, LatencyTable, lost, mark, percentile, rounds, rss, take_rounds
from .scene import usual_scene
from .steady import RATE
from .verdicts import STREAMS_RSS, verdicts

FACTORS = (1.2, 2)
# Calls on each connection while capacity is measured. A backlog lets them share reads and writes,
# as they will in the overload.
BACKLOG = 8
STREAMS_EACH = 100


@dataclass(frozen=True)
class Overload:
    capacity: float
    # For each factor. Their RSS is the peak.
    turns: dict[float, Turn]


def overload(contender: Contender, traffic: Traffic, seconds: float) -> Overload:
    capacity = contender.take_turn(replace(traffic, in_flight=BACKLOG), seconds / 3).rate
    turns = {}
    for factor in FACTORS:
        contender.server.reset_peak_rss()
        turn = contender.take_turn(traffic, seconds, factor * capacity)
        turns[factor] = replace(turn, rss=contender.server.peak_rss())
    return Overload(capacity, turns)


def add_overload_row(table: FigureTable, name: str, factor: float, each: list[Overload]) -> None:
    runs = [run.turns[factor] for run in each]
    answered = [run.latencies_ms[np.isfinite(run.latencies_ms)] for run in runs]
    table.add(
        name + mark(runs),
        f"{factor:g} times",
        Figure(name, [run.capacity for run in each], ""),
        Figure(name, [100 * run.turns[factor].goodput / run.capacity for run in each], ""),
        *(Figure(name, [percentile(ms, percent) for ms in answered], "ms") for percent in (50, 99)),
        lost(runs),
        rss(name, runs),
    )


def run_overload(session: Session) -> list[Table]:
    """1.2 and 2 times each server's own capacity"""
    scene = usual_scene(session)
    traffic, seconds = scene.traffic(SCORE), session.size(0.75, 0.3)
    with start_all(session, MAIN, scene) as contenders:
        sides = {name: partial(overload, contenders[name], traffic, seconds) for name in MAIN}
        results = interleave(rounds(session), sides)
    columns = [
        "server",
        "offered",
        "capacity, a second",
        "goodput, %",
        "p50 answered",
        "p99 answered",
    ]
    table = FigureTable(f"`Score` in {seconds:g} s of overload", [*columns, "lost", "peak RSS"])
    for factor in FACTORS:
        for name, each in results.items():
            add_overload_row(table, name, factor, each)
    table.notes.append(
        f"Capacity is measured just before, with {BACKLOG} calls open on each connection. Goodput "
        "is what was answered while the overload lasted, as a share of that. Calls have no "
        "deadline, so where none is refused, latency grows for as long as the overload lasts."
    )
    return [table]


def run_open_streams(session: Session) -> list[Table]:
    """RSS and latency with 10,000 open streams"""
    scene = usual_scene(session)
    connections = session.size(100, 10)
    traffic = replace(scene.traffic(SCORE_STREAM), connections=connections, streams=STREAMS_EACH)

    def on_new_server(name: str) -> Turn:
        with start(session, name, scene) as contender:
            return contender.take_turn(traffic, session.size(0.5, 0.2), RATE)

    results = take_rounds(session, {name: partial(on_new_server, name) for name in both_builds()})
    table = LatencyTable(f"{connections * STREAMS_EACH:,} streams on {connections} connections")
    for name, runs in results.items():
        table.add_runs(name, RATE, runs)
    table.notes.append(
        "Each run has a new server. Every stream has had one answer when the clock starts, and "
        "messages then go to each in turn. RSS is read at the end, while all are open. Go's "
        "ballast is not resident, but lets up to 32 MiB more garbage gather."
    )
    verdicts(session).judge(STREAMS_RSS, {name: rss(name, results[name]) for name in MAIN})
    return [table, verdicts(session).table([STREAMS_RSS])]
