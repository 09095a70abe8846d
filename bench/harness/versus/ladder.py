"""Finds the highest rate at which each server keeps within a limit on latency."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial

from ..load import CONNECTIONS, Traffic, Turn
from ..messages import SCORE
from ..report import Figure, Table
from ..session import Session
from . import plots
from .contenders import MAIN, OURS, PEERS, Contender, start_all
from .runs import TAIL_SAMPLES, LatencyTable, Runs, latency, mark, rounds, take_rounds
from .scene import usual_scene
from .steady import RATE, steady_runs
from .verdicts import RATE_P99, RATE_P999, Case, verdicts

# Rungs are numbered from 0, at the steady rate. Each is 4.4% above the last.
RUNGS_TO_DOUBLE = 16
STRIDE = 8
TOP_RUNG = 8 * RUNGS_TO_DOUBLE
# A generator that is less busy than this, and yet falls behind, was held up by the machine.
UNHURRIED = 0.7

Ladder = dict[int, Runs]


def rate_of(rung: int) -> int:
    return int(round(RATE * 2 ** (rung / RUNGS_TO_DOUBLE), -1))


@dataclass(frozen=True)
class Limit:
    case: Case
    percent: float
    ms: float

    def highest(self, ladder: Ladder) -> int | None:
        """A lower rung may have failed: a stall can spoil a rung, but nothing can flatter one."""
        figures = {rung: latency("", runs, self.percent) for rung, runs in ladder.items()}
        kept = [rung for rung, each in figures.items() if each and each.median < self.ms]
        return max(kept, default=None)


LIMITS = (Limit(RATE_P99, 99, 15), Limit(RATE_P999, 99.9, 10))


def first_rungs(ladder: Ladder) -> set[int]:
    """Low rungs are sparse, since their samples are slow to gather."""
    return {0, RUNGS_TO_DOUBLE} - set(ladder)


def rung_above(ladder: Ladder) -> set[int]:
    """It takes two failures running to end a climb, since a slow spell of the machine's can cause
    one, and would then halve a server's figure."""
    *_, below, top = sorted(ladder)
    kept = [rung for limit in LIMITS if (rung := limit.highest(ladder)) is not None]
    climbs = top < TOP_RUNG and any(rung >= below for rung in kept)
    return {top + STRIDE} if climbs else set()


def rungs_between(ladder: Ladder, finest: int) -> set[int]:
    """For each limit, halfway from the highest rung that kept it to the next that was tried."""
    wanted = set()
    for limit in LIMITS:
        if (low := limit.highest(ladder)) is not None:
            high = min((rung for rung in ladder if rung > low), default=low)
            if high - low > finest:
                wanted.add((low + high) // 2)
    return wanted


def take_turn(contender: Contender, traffic: Traffic, rung: int) -> Turn:
    session, rate = contender.session, rate_of(rung)
    seconds = session.size(max(TAIL_SAMPLES / rounds(session) / rate, 0.75), 0.2)
    turn = contender.take_turn(traffic, seconds, rate)
    if turn.fell_behind and turn.generator_busy < UNHURRIED:
        return contender.take_turn(traffic, seconds, rate)
    return turn


def climb(session: Session, contenders: Mapping[str, Contender]) -> dict[str, Ladder]:
    """At each step, every server's next rungs take turns together."""
    traffic = usual_scene(session).traffic(SCORE)
    steady = steady_runs(session)
    ladders: dict[str, Ladder] = {name: {0: steady[name]} if steady else {} for name in contenders}
    choices: Iterable[Callable[[Ladder], set[int]]] = (
        first_rungs,
        rung_above,
        partial(rungs_between, finest=session.size(1, STRIDE // 2)),
    )
    for choose in choices:
        while wanted := [(name, rung) for name in ladders for rung in choose(ladders[name])]:
            sides = {
                f"{name} {rung}": partial(take_turn, contenders[name], traffic, rung)
                for name, rung in wanted
            }
            results = take_rounds(session, sides).values()
            for (name, rung), runs in zip(wanted, results, strict=True):
                ladders[name][rung] = runs
    return ladders


def highest_rate(name: str, ladder: Ladder, limit: Limit) -> Figure | None:
    """Where no rung kept the limit, the doubt goes against us."""
    if latency(name, ladder[0], limit.percent) is None:
        return None
    rung = limit.highest(ladder)
    if rung is None:
        return Figure(
            f"{name}, under {RATE:,}, taken as", [0 if name == OURS else RATE], "a second"
        )
    next_tried = min((each for each in ladder if each > rung), default=rung)
    return Figure(name + mark([*ladder[rung], *ladder[next_tried]]), [rate_of(rung)], "a second")


def run(session: Session) -> list[Table]:
    """The highest rates with p99 under 15 ms and with p99.9 under 10 ms"""
    with start_all(session, MAIN, usual_scene(session)) as contenders:
        ladders = climb(session, contenders)

    table = LatencyTable(f"`Score` up a ladder of rates, on {CONNECTIONS} connections")
    by_rate = {
        name: {rate_of(rung): ladder[rung] for rung in sorted(ladder)}
        for name, ladder in ladders.items()
    }
    for name, rungs in by_rate.items():
        for rate, runs in rungs.items():
            table.add_runs(name, rate, runs)
    plot = plots.by_load("Latency of Score against load", by_rate, LIMITS[0].ms)
    table.notes.append(plots.save(session, "latency-by-load", plot))
    for limit in LIMITS:
        rates = {name: highest_rate(name, ladder, limit) for name, ladder in ladders.items()}
        verdicts(session).judge(limit.case, rates)
        for peer in PEERS:
            if rates[peer] and all(limit.highest(ladders[name]) is None for name in (OURS, peer)):
                verdicts(session).leave_open(limit.case, peer, "**neither kept the limit**")
    return [table, verdicts(session).table(limit.case for limit in LIMITS)]
