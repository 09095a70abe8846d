"""A collection so large that the search is nearly all of the work."""

import statistics
from collections import Counter
from functools import cache, partial

from ..load import Traffic, Turn
from ..messages import SCORE
from ..report import Figure, Table
from ..session import Session
from . import plots
from .contenders import MAIN, OURS, PEERS, Contender, start_all
from .runs import (
    TAIL_SAMPLES,
    LatencyTable,
    latency,
    per_cpu_second,
    percentile,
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
PROBE_SECONDS = 0.3
# In requests.
STANDING_QUEUE = 10


@cache
def scene_of(session: Session) -> Scene:
    return large_scene(session, session.size(1_000_000, 100_000))


def run_cost(session: Session) -> list[Table]:
    """Pictures a CPU-second at 1M references"""
    scene = scene_of(session)
    traffic = scene.traffic(SCORE)
    with start_all(session, MAIN, scene) as contenders:
        results = saturate(session, contenders, traffic)
    figures = {name: per_cpu_second(name, runs) for name, runs in results.items()}
    verdicts(session).judge(LARGE, figures)
    title = f"`Score` at {len(scene.hashes):,} references, {CLOSED_LOOP}"
    return [throughput_table(title, traffic, results), verdicts(session).table([LARGE])]


class Pacer:
    """Follows each peer's capacity. The machine's speed drifts by more than the share to spare, so
    a rate that was fixed at the start would overload a peer, and its tail would flatter ours."""

    def __init__(self, traffic: Traffic, requests: float) -> None:
        self._traffic = traffic
        self._requests = requests
        self._capacities: dict[str, list[float]] = {peer: [] for peer in PEERS}
        # One for each turn.
        self.rates: dict[str, list[float]] = {name: [] for name in MAIN}
        self._overloads: Counter[str] = Counter()

    def _next_rate(self, contender: Contender) -> float:
        """Lookalike gets the higher of the peers' rates, which spares minutes at the easier one."""
        if contender.name == OURS:
            return max(self.rates[peer][-1] for peer in PEERS)
        capacities = self._capacities[contender.name]
        capacities.append(contender.take_turn(self._traffic, PROBE_SECONDS).rate)
        # A fast spell may not last the turn.
        return SHARE_OF_CAPACITY * min(capacities[-1], statistics.median(capacities))

    def take_turn(self, contender: Contender) -> Turn:
        rate = self._next_rate(contender)
        turn = contender.take_turn(self._traffic, self._requests / rate, rate)
        self.rates[contender.name].append(rate)
        if percentile(turn.latencies_ms, 50) / 1e3 * rate > STANDING_QUEUE:
            self._overloads[contender.name] += 1
        return turn

    def label(self, name: str) -> str:
        overloads, turns = self._overloads[name], len(self.rates[name])
        return f"{name}, overloaded in {overloads} of {turns} turns" if overloads else name


def run_latency(session: Session) -> list[Table]:
    """Latency at 1M references, at 80% of each peer's capacity"""
    scene = scene_of(session)
    turns = session.size(TURNS_A_RUN, 1)
    pacer = Pacer(scene.traffic(SCORE), session.size(TAIL_SAMPLES / rounds(session) / turns, 1000))
    with start_all(session, MAIN, scene) as contenders:
        sides = {name: partial(pacer.take_turn, contenders[name]) for name in (*PEERS, OURS)}
        results = take_rounds(session, sides, turns)

    setting = f"{len(scene.hashes):,} references, at {SHARE_OF_CAPACITY:.0%} of a peer's capacity"
    table = LatencyTable(f"`Score` at {setting}")
    curves, busy = [], []
    for name in MAIN:
        runs, rate = results[name], round(statistics.median(pacer.rates[name]))
        table.add_runs(pacer.label(name), rate, runs)
        curves.append(plots.percentile_curve(f"{name}, {rate:,} a second", name, runs))
        busy.append(Figure(name, [100 * run.cpu_seconds / run.seconds for run in runs], "percent"))
    plot = plots.by_percentile(f"Latency of Score at {setting}", curves)
    table.notes += [
        "A peer's capacity is measured before each turn, and the rate shown is the median turn's. "
        "Lookalike runs at the higher of the two rates, and is held against both peers.",
        f"How busy each one's core was. {'; '.join(map(str, busy))}. A turn counts as overloaded "
        f"if its median request waited while over {STANDING_QUEUE} more were sent.",
        plots.save(session, "latency-at-1m", plot),
    ]
    tails = {name: latency(pacer.label(name), results[name], 99.9) for name in MAIN}
    verdicts(session).judge(LARGE_TAIL, tails)
    return [table, verdicts(session).table([LARGE_TAIL])]
