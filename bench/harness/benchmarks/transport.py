"""What lookaliked costs beyond the gRPC core that it is built on."""

from collections.abc import Callable
from functools import partial

from .. import paced
from ..errors import require
from ..messages import SCORE, SCORE_BATCHES, SCORE_STREAM, short_name
from ..report import Figure, Scorecard, Table, at_most, interleave
from ..server import Server, bare_server, lookaliked
from ..session import Session
from ..workload import picture_workload

RATES = (1000, 4000)


def run(session: Session) -> list[Table]:
    """Server CPU a request, against a bare gRPC server"""
    workload = picture_workload(session)
    table = Scorecard("Server CPU a picture, against a bare gRPC server")

    def unary(rate: int, count: int, server: Server) -> list[bytes]:
        requests = workload.requests(SCORE)
        return paced.repeat(session, server.address, SCORE, requests, rate, count).replies

    def stream(method: str, passes: int, server: Server) -> list[bytes]:
        return server.client.stream(method, workload.requests(method) * passes).replies

    def compare(case: str, method: str, count: int, load: Callable[[Server], list[bytes]]) -> None:
        def cost(server: Server) -> float:
            before = server.cpu_seconds()
            replies = load(server)
            cpu = server.cpu_seconds() - before
            if server is ours:
                workload.check(method, replies, count)
            else:
                expected = count * len(workload.requests(method)) // len(workload.queries)
                require(replies == [fixed[method]] * expected, "the bare server's replies differ")
            return cpu * 1e6 / count

        sides = {"lookaliked": partial(cost, ours), "bare": partial(cost, bare)}
        runs = interleave(session.size(5, 1), sides)
        our_figure, bare_figure = (Figure(name, each, "µs") for name, each in runs.items())
        table.ratio(case, our_figure, bare_figure, at_most(1.35) if method == SCORE else None)

    with lookaliked(session) as ours:
        workload.load(ours.client)
        fixed = {
            method: ours.client.score(method, workload.requests(method)[:1])[0]
            for method in (SCORE, SCORE_STREAM, SCORE_BATCHES)
        }
        with bare_server(session, fixed[SCORE], fixed[SCORE_BATCHES]) as bare:
            for server in (ours, bare):
                unary(RATES[-1], 1000, server)
            for rate in RATES:
                count = rate * session.size(3, 1)
                case = f"`Score`, {rate:,} a second on {paced.CONNECTIONS} connections"
                compare(case, SCORE, count, partial(unary, rate, count))
            for method, pictures in ((SCORE_STREAM, 4096), (SCORE_BATCHES, 32768)):
                passes = max(session.size(pictures, pictures // 8) // len(workload.queries), 1)
                case = f"`{short_name(method)}`, one stream"
                count = passes * len(workload.queries)
                compare(case, method, count, partial(stream, method, passes))
    return [table]
