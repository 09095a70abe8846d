"""The whole server, network included, against the same work done in a Python process."""

import time

from ..errors import require
from ..flat_index import FlatIndex
from ..machine import running_on
from ..messages import BATCH, SCORE_BATCHES
from ..model import hash_images, images_of
from ..report import Figure, Scorecard, Table, at_least, interleave
from ..server import lookaliked
from ..session import Session
from ..workload import picture_workload


def run(session: Session) -> list[Table]:
    """Server CPU a picture through ScoreBatches, against imagehash and FAISS"""
    workload = picture_workload(session)
    images = images_of(session.pictures.queries)
    expected = [[distance for _, distance in each.matches] for each in workload.answers]
    our_passes = max(session.size(65536, 4096) // len(workload.queries), 1)
    peer_passes = max(session.size(2048, 256) // len(images), 1)
    requests = workload.requests(SCORE_BATCHES) * our_passes
    index = FlatIndex(workload.hashes)
    settings = index.tune(hash_images(images), BATCH)

    def ours() -> float:
        before = server.cpu_seconds()
        replies = server.client.stream(SCORE_BATCHES, requests).replies
        cpu = server.cpu_seconds() - before
        count = our_passes * len(workload.queries)
        workload.check(SCORE_BATCHES, replies, count)
        return cpu * 1e6 / count

    def peer() -> float:
        with running_on([max(session.server_cpus)]):
            before = time.thread_time()
            found = [index.distances(hash_images(images)) for _ in range(peer_passes)]
            cpu = time.thread_time() - before
        require(found[-1].tolist() == expected[: len(images)], "FAISS's distances differ")
        return cpu * 1e6 / (peer_passes * len(images))

    with lookaliked(session) as server:
        workload.load(server.client)
        runs = interleave(session.size(7, 2), {"lookaliked": ours, "imagehash and FAISS": peer})
    table = Scorecard("CPU a picture through `ScoreBatches`")
    our_figure, peer_figure = (Figure(name, each, "µs") for name, each in runs.items())
    table.speed_up(f"{len(workload.ids):,} references", our_figure, peer_figure, at_least(15))
    table.notes.append(f"FAISS's fastest settings: `{settings}`.")
    return [table]
