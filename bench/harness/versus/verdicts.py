"""The targets, and what a run has found for each."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache

from ..report import Figure, Table, Target, above, at_least, at_most, under
from ..session import Session
from .contenders import GO, OURS, PEERS, RUST
from .runs import FigureTable


@dataclass(frozen=True)
class Case:
    words: str
    # For our figure over the peer's. None asks only that it be reported.
    against_rust: Target | None
    against_go: Target | None
    # Whether the ratio is taken within each round, and not between the medians.
    by_round: bool = True


UNARY = Case("unary requests a CPU-second", above(1), at_least(1.5))
RATE_P99 = Case("highest rate with p99 under 15 ms", above(1), at_least(1.5))
RATE_P999 = Case("highest rate with p99.9 under 10 ms", above(1), at_least(1.5))
STREAM = Case("pictures a CPU-second on `ScoreStream`", at_least(1.2), at_least(2))
BATCHES = Case("pictures a CPU-second on `ScoreBatches`", at_least(1.75), at_least(3))
LARGE = Case("pictures a CPU-second at 1M references", at_least(5), at_least(5))
TAIL = Case("p99.9 at 4,000 a second", at_most(1), under(1), by_round=False)
LARGE_TAIL = Case(
    "p99.9 at 1M references, at 80% of the peer's capacity", at_most(0.5), at_most(0.5)
)
STREAMS_RSS = Case("RSS at 10,000 streams", None, under(1))
CASES = (UNARY, RATE_P99, RATE_P999, STREAM, BATCHES, LARGE, TAIL, LARGE_TAIL, STREAMS_RSS)


def divide(ours: float, theirs: float) -> float:
    return ours / theirs if theirs else math.nan


def ratio_of(case: Case, ours: Figure, theirs: Figure) -> Figure:
    pairs = [(ours.median, theirs.median)]
    if case.by_round:
        pairs = list(zip(ours.runs, theirs.runs, strict=True))
    return Figure("ratio", [divide(*pair) for pair in pairs], "")


def target_of(case: Case, peer: str, theirs: Figure) -> Target | None:
    if case is TAIL and peer == RUST:
        worst = max(theirs.runs) / theirs.median
        return Target(f"at most {worst:.3g}: Rust's worst run", lambda ratio: ratio <= worst)
    return case.against_go if peer == GO else case.against_rust


class Verdicts:
    def __init__(self) -> None:
        self._cells: dict[tuple[Case, str], list[str | Figure]] = {}

    def _judge(self, case: Case, peer: str, ours: Figure | None, theirs: Figure | None) -> None:
        """A figure is None where there were too few samples for it."""
        if ours is None or theirs is None:
            self.leave_open(case, peer, "too few samples")
            return
        ratio, target = ratio_of(case, ours, theirs), target_of(case, peer, theirs)
        result = [target.words, target.result(ratio.median)] if target else ["", "reported"]
        self._cells[case, peer] = [str(ours), str(theirs), ratio, *result]

    def leave_open(self, case: Case, peer: str, why: str) -> None:
        self._cells[case, peer] = ["", "", "", "", why]

    def judge(self, case: Case, figures: Mapping[str, Figure | None]) -> None:
        for peer in PEERS:
            self._judge(case, peer, figures[OURS], figures[peer])

    def table(self, cases: Iterable[Case], title: str = "Against the targets") -> Table:
        table = FigureTable(title, ["case", "peer", "ours", "theirs", "ratio", "target", "result"])
        for case in cases:
            for peer in PEERS:
                cell = self._cells.get((case, peer), ["", "", "", "", "not measured"])
                table.add(case.words, peer, *cell)
        return table


@cache
def verdicts(session: Session) -> Verdicts:
    return Verdicts()


def run(session: Session) -> list[Table]:
    """Every target, from the scenarios that have run before it"""
    table = verdicts(session).table(CASES, "Lookalike against Rust and Go")
    table.notes.append(
        "A ratio is ours over theirs. One with a spread was taken within each round, so it may "
        "differ from that of the medians."
    )
    if session.quick:
        table.notes.append("**A quick run has a tenth of the references and streams named here.**")
    return [table]
