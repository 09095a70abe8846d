"""What the disk costs a stream that remembers every picture."""

import statistics
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from .. import messages
from ..client import Streamed
from ..errors import require
from ..messages import BATCH, SCORE_BATCHES
from ..pictures import noise, random_ids
from ..report import Figure, Scorecard, Table, at_least, interleave, number
from ..server import lookaliked
from ..session import Session
from ..stores import new_store

# Two noise pictures can match by chance, about once in 100,000 at this size.
LEAST_NEW_SHARE = 0.999


@dataclass(frozen=True)
class Trial:
    streamed: Streamed
    stored: int
    commits: int


def run(session: Session) -> list[Table]:
    """Durable dedupe of 100,000 new thumbnails, against --memory"""
    count = session.size(100_000, 8192)
    random = np.random.default_rng(3)
    requests = messages.batches(
        list(map(messages.remember, random_ids(random, count), noise(random, count)))
    )

    def dedupe(store: Path | None) -> Trial:
        with lookaliked(session, store=store) as server:
            before = server.counters()["commits"]
            streamed = server.client.stream(SCORE_BATCHES, requests)
            commits = server.counters()["commits"] - before
            return Trial(streamed, server.client.reference_count(), commits)

    def dedupe_durably() -> Trial:
        with new_store(session) as store:
            trial = dedupe(store)
            with lookaliked(session, store=store) as server:
                kept = server.client.reference_count()
        require(kept == trial.stored, f"a restart kept {kept} of {trial.stored} references")
        return trial

    sides = {"durable": dedupe_durably, "`--memory`": lambda: dedupe(None)}
    trials = interleave(session.size(5, 1), sides)

    first = trials["durable"][0].streamed.replies
    responses = messages.responses(SCORE_BATCHES, first)
    new = sum(response.remembered for response in responses)
    require(new >= LEAST_NEW_SHARE * count, f"only {new} of {count} pictures were remembered")
    table = Scorecard("Durable dedupe")
    for name, runs in trials.items():
        for trial in runs:
            require(trial.streamed.replies == first, f"{name} gave other answers")
            require(trial.stored == new, f"{name} holds {trial.stored} references, not {new}")
        in_flight = statistics.median(each for run in runs for each in run.streamed.in_flight)
        busy = statistics.median(run.streamed.client_busy for run in runs)
        group = statistics.median(run.stored / max(run.commits, 1) for run in runs)
        table.notes.append(
            f"{name}: a median of {in_flight * BATCH:,.0f} pictures in flight, which only flow "
            f"control limits; {number(group)} a commit; the client {busy:.0%} busy."
        )
    on_disk, in_memory = (
        Figure(name, [count / run.streamed.seconds for run in runs], "a second")
        for name, runs in trials.items()
    )
    table.ratio(f"{count:,} new thumbnails, one stream", on_disk, in_memory, at_least(0.5))
    return [table]
