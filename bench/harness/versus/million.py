"""A collection so large that the search is nearly all of the work."""

import statistics
from functools import cache, partial

from ..messages import SCORE
from ..report import Figure, Table
from ..session import Session
from . import plots
from .contenders import MAIN, OURS, PEERS, start_all
from .runs import (
    TAIL_SAMPLES,
    LatencyTable,
    Runs,
    latency,
    per_cpu_second,
    rounds,
    saturate,
    take_rounds,
    throughput_table,
)
from .scene import Scene, large_scene
from .throughput import CLOSED_LOOP
from .verdicts import LARGE, LARGE_TAIL, verdicts

SHARE_OF_CAPACITY = 0.8
TURNS_A_RUN = 4


@cache
def scene_of(session: Session) -> Scene:
    return large_scene(session, session.size(1_000_000, 100_000))


@cache
def saturated(session: Session) -> dict[str, Runs]:
    scene = scene_of(session)
    with start_all(session, MAIN, scene) as contenders:
        return saturate(session, contenders, scene.traffic(SCORE))


def run_cost(session: Session) -> list[Table]:
    """Pictures a CPU-second at 1M references"""
    scene, results = scene_of(session), saturated(session)
    figures = {name: per_cpu_second(name, runs) for name, runs in results.items()}
    verdicts(session).judge(LARGE, figures)
    title = f"`Score` at {len(scene.hashes):,} references, {CLOSED_LOOP}"
    table = throughput_table(title, scene.traffic(SCORE), results)
    return [table, verdicts(session).table([LARGE])]


def offered_rates(session: Session) -> dict[str, int]:
    """Lookalike gets the higher of the peers' rates, which spares minutes at the easier one."""
    capacities = {
        peer: statistics.median(run.rate for run in saturated(session)[peer]) for peer in PEERS
    }
    rates = {peer: round(SHARE_OF_CAPACITY * capacity) for peer, capacity in capacities.items()}
    return {OURS: max(rates.values()), **rates}


def run_latency(session: Session) -> list[Table]:
    """Latency at 1M references, at 80% of each peer's capacity"""
    scene, rates = scene_of(session), offered_rates(session)
    traffic = scene.traffic(SCORE)
    turns = session.size(TURNS_A_RUN, 1)
    requests = session.size(TAIL_SAMPLES / rounds(session) / turns, 1000)
    with start_all(session, MAIN, scene) as contenders:
        sides = {
            name: partial(contenders[name].take_turn, traffic, requests / rate, rate)
            for name, rate in rates.items()
        }
        results = take_rounds(session, sides, turns)

    setting = f"{len(scene.hashes):,} references, at {SHARE_OF_CAPACITY:.0%} of a peer's capacity"
    table = LatencyTable(f"`Score` at {setting}")
    curves, busy = [], []
    for name, runs in results.items():
        table.add_runs(name, rates[name], runs)
        curves.append(plots.percentile_curve(f"{name}, {rates[name]:,} a second", name, runs))
        busy.append(Figure(name, [100 * run.cpu_seconds / run.seconds for run in runs], "percent"))
    plot = plots.by_percentile(f"Latency of Score at {setting}", curves)
    table.notes += [
        "Lookalike runs at the higher of the two rates, and is held against both peers.",
        f"How busy each one's core was. {'; '.join(map(str, busy))}. A peer that neared 100 was "
        "overloaded by a slow spell of the machine, which lengthens its tail.",
        plots.save(session, "latency-at-1m", plot),
    ]
    tails = {name: latency(name, runs, 99.9) for name, runs in results.items()}
    verdicts(session).judge(LARGE_TAIL, tails)
    return [table, verdicts(session).table([LARGE_TAIL])]
