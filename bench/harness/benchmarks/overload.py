"""What callers see when they offer more than the server can do."""

import math
import statistics
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

from .. import dear_collection, open_loop
from ..errors import require
from ..messages import SCORE, SCORE_BATCHES, SCORE_STREAM
from ..open_loop import Phase, Queries, generator_note
from ..percentiles import percentile_ms
from ..report import Figure, Scorecard, Table, at_least, at_most
from ..sampler import Sample, sampling
from ..server import Server, lookaliked
from ..session import Session

NORMAL_LOAD = 0.8
OVERLOADS = (1.2, 2, 5)
LOAD_BESIDE_BULK = 0.2
# Far more than a stream's bounds, so that it is always full.
BULK_LOAD = 10
STREAM_LOAD = 5
FLAT_MB = 5
SECOND_NS = 10**9

REFUSED = "overloaded"
TIMED_OUT = "deadline_exceeded"


@dataclass(frozen=True)
class Bench:
    session: Session
    queries: Queries

    @property
    def seconds(self) -> float:
        return self.session.size(5, 2)

    def send(self, server: Server, method: str, *schedule: tuple[float, float]) -> list[Phase]:
        phases = open_loop.send(self.session, server.address, self.queries, method, schedule)
        allowed = {"ok", REFUSED, TIMED_OUT} if method == SCORE else {"ok", "unanswered"}
        outcomes = Counter(request.outcome for phase in phases for request in phase.requests)
        require(outcomes.keys() <= allowed, f"{method} had the outcomes {dict(outcomes)}")
        return phases


@dataclass(frozen=True)
class Surge:
    """An overload, with the normal load of the same run and the time that followed."""

    capacity: float
    normal: Phase
    during: Phase
    after: Phase
    growth_mb: float


def latency_ms(phase: Phase, percent: float, outcome: str = "ok") -> float:
    latencies = phase.latencies_ns(outcome)
    return percentile_ms(latencies, percent) if latencies else math.inf


def share(phase: Phase, outcome: str) -> float:
    return 100 * len(phase.latencies_ns(outcome)) / len(phase.requests)


def growth_mb(samples: Sequence[Sample], phase: Phase) -> float:
    """The most RSS during a phase, over the least before its start."""
    before = min(each.rss for each in samples if each.time_ns < phase.start_ns)
    during = max(each.rss for each in samples if phase.start_ns <= each.time_ns < phase.end_ns)
    return (during - before) / 1e6


def seconds_to_normal(surge: Surge) -> float:
    """Until the first whole second in which calls fare as they did before any overload."""
    usual_ms, usual_share = latency_ms(surge.normal, 90), share(surge.normal, "ok")
    after = surge.after
    for start in range(after.start_ns, after.end_ns - SECOND_NS + 1, SECOND_NS // 20):
        due = [each for each in after.requests if start <= each.due_ns < start + SECOND_NS]
        accepted = [each.latency_ns for each in due if each.outcome == "ok"]
        if (
            accepted
            and 100 * len(accepted) / len(due) >= usual_share - 1
            and percentile_ms(accepted, 50) <= usual_ms
        ):
            return (start - after.start_ns) / SECOND_NS
    return math.inf


def steady_rate(phase: Phase) -> float:
    """Up to its last answer, since answers come in bursts that the phase's own end would cut."""
    times = [each.answered_ns for each in phase.requests if each.outcome == "ok"]
    times = [each for each in times if each < phase.end_ns]
    require(len(times) > 0, "the server answered nothing")
    return len(times) * SECOND_NS / (max(times) - phase.start_ns)


def measure_capacity(bench: Bench, server: Server, guess: float) -> dict[str, float]:
    """With admission off, no deadline near, and a backlog all the while."""
    seconds = bench.session.size(2, 1.5)
    send = partial(open_loop.send, bench.session, server.address, bench.queries)
    (single,) = send(SCORE, [(1.5 * guess, seconds)], 60_000)
    (bulk,) = send(SCORE_BATCHES, [(BULK_LOAD * guess, seconds)])
    return {"`Score`": steady_rate(single), "`ScoreBatches`": steady_rate(bulk)}


def surges(bench: Bench, server: Server, capacity: float) -> list[Surge]:
    """One for each of OVERLOADS, in one unbroken schedule."""
    normal = NORMAL_LOAD * capacity
    schedule = [(normal, 0.5), (normal, bench.seconds)]
    for load in OVERLOADS:
        schedule += [(load * capacity, bench.seconds), (normal, 2.5)]
    with sampling(server, 0.1) as samples:
        _, first, *rest = bench.send(server, SCORE, *schedule)
    return [
        Surge(capacity, first, during, after, growth_mb(samples, during))
        for during, after in zip(rest[::2], rest[1::2], strict=True)
    ]


def beside_bulk(bench: Bench, server: Server, capacity: float) -> tuple[Phase, Phase]:
    """Single calls, and the stream that was full from before they began until after they ended."""
    light, flood = LOAD_BESIDE_BULK * capacity, BULK_LOAD * capacity
    with ThreadPoolExecutor() as pool:
        schedule = (flood, 0.5), (flood, bench.seconds), (flood, 0.5)
        bulk = pool.submit(bench.send, server, SCORE_BATCHES, *schedule)
        _, single = bench.send(server, SCORE, (light, 0.5), (light, bench.seconds))
        return single, bulk.result()[1]


def stream_surge(bench: Bench, server: Server, capacity: float) -> Surge:
    schedule = (NORMAL_LOAD * capacity, 2), (STREAM_LOAD * capacity, bench.session.size(3, 2))
    with sampling(server, 0.1) as samples:
        normal, during = bench.send(server, SCORE_STREAM, *schedule)
    return Surge(capacity, normal, during, during, growth_mb(samples, during))


def figure(runs: Sequence[Surge], label: str, unit: str, of: Callable[[Surge], float]) -> Figure:
    return Figure(label, [of(each) for each in runs], unit)


def goodput(runs: Sequence[Surge]) -> Figure:
    return figure(runs, "goodput", "% of capacity", lambda s: 100 * s.during.goodput / s.capacity)


def most_growth(runs: Sequence[Surge]) -> Figure:
    return Figure("RSS growth in the worst run", [max(each.growth_mb for each in runs)], "MB")


def add_surge(table: Scorecard, case: str, runs: Sequence[Surge], judged: bool) -> None:
    bound_ms = max(15, 3 * statistics.median(latency_ms(each.normal, 99) for each in runs))
    timeouts = sum(len(p.latencies_ns(TIMED_OUT)) for s in runs for p in (s.during, s.after))
    rows = [
        (goodput(runs), at_least(90)),
        (figure(runs, "p50 accepted", "ms", lambda s: latency_ms(s.during, 50)), None),
        (
            figure(runs, "p99 accepted", "ms", lambda s: latency_ms(s.during, 99)),
            at_most(round(bound_ms, 1)),
        ),
        (figure(runs, "refused", "%", lambda s: share(s.during, REFUSED)), None),
    ]
    if refusing := [each for each in runs if each.during.latencies_ns(REFUSED)]:
        rows += [
            (
                figure(refusing, "p50 refused", "ms", lambda s: latency_ms(s.during, 50, REFUSED)),
                None,
            ),
            (
                figure(refusing, "p99 refused", "ms", lambda s: latency_ms(s.during, 99, REFUSED)),
                None,
            ),
        ]
    rows += [
        (Figure("timeouts in all runs", [timeouts], "calls"), at_most(0)),
        (most_growth(runs), at_most(FLAT_MB)),
        (figure(runs, "normal after", "s", seconds_to_normal), at_most(1)),
    ]
    for measured, target in rows:
        table.absolute(case, measured, target if judged else None)


def surge_table(title: str, rounds: Sequence[Sequence[Surge]], judged: bool) -> Scorecard:
    table = Scorecard(title)
    firsts = [each[0] for each in rounds]
    for measured in (
        figure(firsts, "p50", "ms", lambda s: latency_ms(s.normal, 50)),
        figure(firsts, "p99", "ms", lambda s: latency_ms(s.normal, 99)),
        figure(firsts, "refused", "%", lambda s: share(s.normal, REFUSED)),
    ):
        table.absolute(f"{NORMAL_LOAD:.0%} load", measured, None)
    for load, runs in zip(OVERLOADS, zip(*rounds, strict=True), strict=True):
        add_surge(table, f"{load:g} times", runs, judged)
    phases = [phase for each in rounds for s in each for phase in (s.during, s.after)]
    table.notes.append(generator_note([*phases, *(each.normal for each in firsts)]))
    return table


def stream_table(beside: Sequence[tuple[Phase, Phase]], streams: Sequence[Surge]) -> Scorecard:
    table = Scorecard("Overload from streams")
    singles = [single for single, _ in beside]
    both = [
        100 * (single.goodput + bulk.goodput) / run.capacity
        for (single, bulk), run in zip(beside, streams, strict=True)
    ]
    case = f"`Score` at {LOAD_BESIDE_BULK:.0%} load, beside a full `ScoreBatches` stream"
    for measured, target in (
        (Figure("answered", [share(each, "ok") for each in singles], "%"), at_least(99)),
        (Figure("p50", [latency_ms(each, 50) for each in singles], "ms"), None),
        (Figure("p99", [latency_ms(each, 99) for each in singles], "ms"), None),
        (Figure("goodput of both", both, "% of capacity"), at_least(90)),
    ):
        table.absolute(case, measured, target)

    for percent in (50, 99):
        latencies = [latency_ms(each.normal, percent) for each in streams]
        case = f"`ScoreStream` at {NORMAL_LOAD:.0%} load"
        table.absolute(case, Figure(f"p{percent} a message", latencies, "ms"), None)

    def held_back(surge: Surge) -> float:
        return 100 * statistics.mean(not each.sent_ns for each in surge.during.requests)

    for measured, target in (
        (goodput(streams), at_least(90)),
        (figure(streams, "p99 a message", "ms", lambda s: latency_ms(s.during, 99)), None),
        (figure(streams, "still held back at the end", "%", held_back), None),
        (most_growth(streams), None),
    ):
        table.absolute(f"`ScoreStream` at {STREAM_LOAD} times", measured, target)
    table.notes = [
        "No message of a stream failed. A stream is slowed and never refused, so its latency from "
        "when a message was due grows for as long as the overload lasts.",
        generator_note(singles),
    ]
    return table


def capacity_table(count: int, costs: Sequence[float], rates: Sequence[dict[str, float]]) -> Table:
    table = Scorecard("Capacity")
    case = f"{count:,} PDQ references"
    cost = Figure("server CPU a batched query", costs, "ms")
    table.absolute(case, cost, at_least(dear_collection.LEAST_COST_MS))
    for method in rates[0]:
        table.absolute(case, Figure(method, [each[method] for each in rates], "a second"), None)
    table.notes.append("Each run's capacity is the greater of its two rates.")
    return table


def run(session: Session) -> list[Table]:
    """Goodput and latency at 1.2, 2 and 5 times capacity"""
    costs: list[float] = []
    rates: list[dict[str, float]] = []
    ours, contrast, beside, streams = [], [], [], []
    with lookaliked(session) as server, lookaliked(session, "--queue-delay", 0) as unguarded:
        collection = dear_collection.grow(session, server)
        collection.load(unguarded)
        bench = Bench(session, collection.queries)
        for _ in range(session.size(3, 1)):
            costs.append(dear_collection.batched_cost_ms(session, unguarded))
            guess = len(session.server_cpus) * 1000 / costs[-1]
            rates.append(measure_capacity(bench, unguarded, guess))
            capacity = max(rates[-1].values())
            ours.append(surges(bench, server, capacity))
            beside.append(beside_bulk(bench, server, capacity))
            streams.append(stream_surge(bench, server, capacity))
            if not session.quick:
                contrast.append(surges(bench, unguarded, capacity))

    tables = [
        capacity_table(collection.reference_count, costs, rates),
        surge_table("Overload", ours, judged=True),
        stream_table(beside, streams),
    ]
    if contrast:
        tables.append(surge_table("The same with `--queue-delay 0`", contrast, judged=False))
    return tables
