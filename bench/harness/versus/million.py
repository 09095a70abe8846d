"""A collection so large that the search is nearly all of the work."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial

from ..load import Traffic, Turn, pooled
from ..messages import SCORE
from ..report import Figure, Table, interleave
from ..session import Session
from . import plots
from .contenders import MAIN, OURS, PEERS, Contender, start_all
from .runs import (
    TAIL_SAMPLES,
    LatencyTable,
    latency,
    per_cpu_second,
    rounds,
    saturate,
    throughput_table,
)
from .scene import large_scene
from .throughput import CLOSED_LOOP
from .verdicts import LARGE, LARGE_TAIL, verdicts

SHARE_OF_CAPACITY = 0.8
TURNS_A_RUN = 4


@dataclass
class Duel:
    """A peer and Lookalike at the same rates: one rate, and one run of each, for each round."""

    rates: list[float] = field(default_factory=list)
    runs: dict[str, list[Turn]] = field(default_factory=dict)


def references(session: Session) -> int:
    return session.size(1_000_000, 100_000)


def run_cost(session: Session) -> list[Table]:
    """Pictures a CPU-second at 1M references"""
    scene = large_scene(session, references(session))
    traffic = scene.traffic(SCORE)
    with start_all(session, MAIN, scene) as contenders:
        results = saturate(session, contenders, traffic, 0.5)
    figures = {name: per_cpu_second(name, runs) for name, runs in results.items()}
    verdicts(session).judge_both(LARGE, figures)
    title = f"`Score` at {references(session):,} references, {CLOSED_LOOP}"
    return [throughput_table(title, traffic, results), verdicts(session).table([LARGE])]


def add_round(duel: Duel, peer: str, contenders: Mapping[str, Contender], traffic: Traffic) -> None:
    """Capacity is measured afresh, so that a slower spell does not turn 80% into an overload."""
    session = contenders[peer].session
    rate = SHARE_OF_CAPACITY * contenders[peer].take_turn(traffic, session.size(0.75, 0.2)).rate
    seconds = session.size(TAIL_SAMPLES / rounds(session) / TURNS_A_RUN / rate, 0.4)
    sides = {
        name: partial(contenders[name].take_turn, traffic, seconds, rate) for name in (peer, OURS)
    }
    duel.rates.append(rate)
    for name, turns in interleave(session.size(TURNS_A_RUN, 1), sides).items():
        duel.runs.setdefault(name, []).append(pooled(turns))


def run_latency(session: Session) -> list[Table]:
    """Latency at 1M references, at 80% of each peer's capacity"""
    scene = large_scene(session, references(session))
    traffic = scene.traffic(SCORE)
    duels = {peer: Duel() for peer in PEERS}
    with start_all(session, MAIN, scene) as contenders:
        for _ in range(rounds(session)):
            for peer, duel in duels.items():
                add_round(duel, peer, contenders, traffic)

    setting = f"{references(session):,} references, at {SHARE_OF_CAPACITY:.0%} of a peer's capacity"
    table = LatencyTable(f"`Score` at {setting}")
    curves = []
    for peer, duel in duels.items():
        rates = Figure(peer, duel.rates, "")
        for name, runs in duel.runs.items():
            words = name if name == peer else f"{name} at {peer}'s rate"
            table.add_runs(words, rates, runs)
            curves.append(plots.percentile_curve(words, name, runs, dashed=peer != PEERS[0]))
        ours, theirs = (latency(name, duel.runs[name], 99.9) for name in (OURS, peer))
        verdicts(session).judge(LARGE_TAIL, peer, ours, theirs)
    plot = plots.by_percentile(f"Latency of Score at {setting}", curves)
    table.notes.append(plots.save(session, "latency-at-1m", plot))
    return [table, verdicts(session).table([LARGE_TAIL])]
