"""Drives open_loop.c, and checks every answer that it got."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from .errors import BenchError
from .machine import output_of
from .messages import SCORE, short_name
from .percentiles import percentile_ms
from .report import number
from .session import PROGRAMS, Session
from .workload import Answer

CONNECTIONS = 4
DEADLINE_MS = 1000
# Beyond either, the figures are partly the generator's own.
MOST_BUSY = 0.9
MOST_LATE_MS = 2


@dataclass(frozen=True)
class Queries:
    collection: str
    thumbnails: Path
    answers: Sequence[Answer]


@dataclass(frozen=True)
class Request:
    due_ns: int
    # Each is 0 if it never happened.
    sent_ns: int
    answered_ns: int
    # "ok", "unanswered" or an error's reason.
    outcome: str

    @property
    def latency_ns(self) -> int:
        return self.answered_ns - self.due_ns


@dataclass(frozen=True)
class Phase:
    start_ns: int
    end_ns: int
    # The generator's share of a core.
    busy: float
    # Those that were due in it.
    requests: list[Request]
    # Right answers a second that came during it, whenever their requests were due.
    goodput: float

    def latencies_ns(self, outcome: str = "ok") -> list[int]:
        return [each.latency_ns for each in self.requests if each.outcome == outcome]

    @property
    def late_ms(self) -> float:
        """The p99 of how late requests were sent. On a stream, flow control adds to it."""
        return percentile_ms([r.sent_ns - r.due_ns for r in self.requests if r.sent_ns] or [0], 99)

    @property
    def saturated(self) -> bool:
        """Of single calls."""
        return self.busy > MOST_BUSY or self.late_ms > MOST_LATE_MS


def generator_note(phases: Sequence[Phase]) -> str:
    note = (
        f"The generator used at most {max(each.busy for each in phases):.0%} of a core, and its "
        f"p99 lateness in the worst phase was {number(max(each.late_ms for each in phases))} ms."
    )
    if saturated := sum(each.saturated for each in phases):
        note += (
            f" **It fell behind in {saturated} of {len(phases)} phases, so these figures are "
            "partly its own.**"
        )
    return note


def checked_requests(rows: Sequence[Sequence[str]], answers: Sequence[Answer]) -> list[Request]:
    texts = [
        " ".join([each.hash, *(f"{name}:{distance}" for name, distance in each.matches)])
        for each in answers
    ]
    requests = []
    for index, (due, sent, answered, outcome, answer) in enumerate(rows):
        if outcome == "ok" and answer != (expected := texts[index % len(texts)]):
            raise BenchError(f"request {index} was answered with {answer}, not {expected}")
        requests.append(Request(int(due), int(sent), int(answered), outcome))
    return requests


def phase_of(start: int, end: int, cpu: int, requests: Sequence[Request]) -> Phase:
    answered = sum(each.outcome == "ok" and start <= each.answered_ns < end for each in requests)
    due = [each for each in requests if start <= each.due_ns < end]
    return Phase(start, end, cpu / (end - start), due, answered * 1e9 / (end - start))


def send(
    session: Session,
    address: str,
    queries: Queries,
    method: str,
    schedule: Sequence[tuple[float, float]],
    deadline_ms: int = DEADLINE_MS,
) -> list[Phase]:
    """The schedule gives each phase's requests a second, and its seconds."""
    output, _ = output_of(
        session.load_cpus,
        PROGRAMS / "open_loop",
        address,
        queries.collection,
        short_name(method),
        CONNECTIONS if method == SCORE else 1,
        deadline_ms,
        queries.thumbnails,
        *(round(each * seconds) for rate, seconds in schedule for each in (rate, 1000)),
    )
    rows = [line.split(",")[1:] for line in output.splitlines()]
    requests = checked_requests(rows[len(schedule) :], queries.answers)
    phases = rows[: len(schedule)]
    return [phase_of(int(start), int(end), int(cpu), requests) for start, end, cpu in phases]
