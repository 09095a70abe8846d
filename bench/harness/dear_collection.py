"""A collection that is so dear to search that the server saturates long before a generator does.

It holds random PDQ hashes. The nearest of those lie some 90 bits from any query, which no index can
find without a scan.
"""

from dataclasses import dataclass

import numpy as np

from lookalike.v1 import lookalike_pb2 as pb

from . import messages
from .collection import Collection
from .errors import require
from .library import hash_thumbnails
from .messages import BATCH, SCORE_BATCHES
from .model import brute_force
from .open_loop import Queries
from .pictures import Hashes, Strings, random_hashes, random_ids, text
from .server import Server
from .session import Session
from .workload import Answer

NAME = "dear"
WORDS = 4
LEAST_COST_MS = 2
# For a machine whose speed wanders.
MARGIN = 1.2
STEP = 500_000
MOST_STEPS = 60
QUERIES = 16


def references(step: int) -> tuple[Strings, Hashes]:
    random = np.random.default_rng([5, step])
    return random_ids(random, STEP), random_hashes(random, STEP * WORDS).reshape(STEP, WORDS)


def batched_cost_ms(session: Session, server: Server) -> float:
    """The server's CPU for each query of a full batch."""
    query = pb.ScoreRequest(collection=NAME, thumbnail=session.pictures.queries[0].tobytes())
    before = server.cpu_seconds()
    replies = server.client.score(SCORE_BATCHES, messages.batches([query] * BATCH))
    cost = (server.cpu_seconds() - before) * 1000 / BATCH
    answered = [len(each.matches) > 0 for each in messages.responses(SCORE_BATCHES, replies)]
    require(answered == [True] * BATCH, "a batch of queries was not answered")
    return cost


@dataclass(frozen=True)
class DearCollection:
    reference_count: int
    queries: Queries

    def load(self, server: Server) -> None:
        Collection(server.client, NAME, "pdq")
        for step in range(self.reference_count // STEP):
            server.client.put(messages.puts(*references(step), NAME))


def queries_for(session: Session, ids: Strings, hashes: Hashes) -> Queries:
    thumbnails = np.ascontiguousarray(session.pictures.queries[:QUERIES])
    file = session.scratch / "dear-queries"
    thumbnails.tofile(file)
    digits = [text(row) for row in hash_thumbnails(pb.ALGORITHM_PDQ, thumbnails)]
    words = np.frombuffer(bytes.fromhex("".join(digits)), ">u8").astype(np.uint64)
    nearest = brute_force(hashes, words.reshape(-1, WORDS))
    answers = [
        Answer(each, list(zip(map(text, ids[places]), distances.tolist(), strict=True)))
        for each, places, distances in zip(
            digits, nearest.positions, nearest.distances, strict=True
        )
    ]
    return Queries(NAME, file, answers)


def grow(session: Session, server: Server) -> DearCollection:
    """Loads references until a query is dear enough on this machine."""
    Collection(server.client, NAME, "pdq")
    ids: list[Strings] = []
    hashes: list[Hashes] = []
    while not ids or any(
        batched_cost_ms(session, server) < LEAST_COST_MS * MARGIN for _ in range(3)
    ):
        require(len(ids) < MOST_STEPS, f"{len(ids) * STEP:,} references are still cheap to search")
        more_ids, more_hashes = references(len(ids))
        server.client.put(messages.puts(more_ids, more_hashes, NAME))
        ids.append(more_ids)
        hashes.append(more_hashes)
    queries = queries_for(session, np.concatenate(ids), np.concatenate(hashes))
    return DearCollection(len(ids) * STEP, queries)
