"""Latency at a rate that every server can hold."""

from functools import cache, partial

from ..load import CONNECTIONS
from ..messages import SCORE
from ..report import Table
from ..session import Session
from . import plots
from .contenders import CURRENT, MAIN, both_builds, start_all
from .runs import (
    TAIL_SAMPLES,
    LatencyTable,
    Runs,
    latency,
    take_rounds,
)
from .scene import usual_scene
from .verdicts import TAIL, verdicts

RATE = 4000
TURNS_A_RUN = 5


@cache
def steady_runs(session: Session) -> dict[str, Runs]:
    """Empty until this scenario has run. The ladder takes these as its first rung."""
    return {}


def run(session: Session) -> list[Table]:
    """Latency, CPU and RSS at 4,000 requests a second"""
    scene = usual_scene(session)
    traffic = scene.traffic(SCORE)
    seconds = session.size(TAIL_SAMPLES / TURNS_A_RUN / RATE, 0.5)
    with start_all(session, both_builds(), scene) as contenders:
        # No target is about the current gRPC, so its five runs make up one p99.9 between them.
        sides = {
            name: partial(each.take_turn, traffic, seconds / (5 if name == CURRENT else 1), RATE)
            for name, each in contenders.items()
        }
        results = take_rounds(session, sides, session.size(TURNS_A_RUN, 1))
    steady_runs(session).update(results)

    title = f"`Score` at {RATE:,} a second, on {CONNECTIONS} connections"
    table = LatencyTable(title)
    for name, runs in results.items():
        table.add_runs(name, RATE, runs)
    curves = [plots.percentile_curve(name, name, runs) for name, runs in results.items()]
    plot = plots.by_percentile(f"Latency of Score at {RATE:,} requests a second", curves)
    table.notes.append(plots.save(session, "latency-by-percentile", plot))
    verdicts(session).judge(TAIL, {name: latency(name, results[name], 99.9) for name in MAIN})
    return [table, verdicts(session).table([TAIL])]
