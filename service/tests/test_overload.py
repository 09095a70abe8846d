"""More work than the server can do: single calls are refused, and streams are slowed."""


import time
from collections import deque

import pytest


from support.images import black_png
from support.pictures import some_hash
from support.waiting import wait_until
from support.wire import PATIENCE, Code, pb

pytestmark = pytest.mark.racing

HEALTH_CHECK = "/grpc.health.v1.Health/Check"
DEAR_QUERY = pb.ScoreRequest(collection="large", hash=some_hash(0), top_k=1000)


def dear_image():
    return pb.ScoreRequest(image=black_png(3000))


@pytest.fixture(scope="module")
def strained(module_launcher, large):
    server = module_launcher.in_memory("--workers", 1, "--queue-delay", "1ms")
    large.load(server.client)
    return server


def flood_until_refused(client, request, in_flight):
    """Returns every call that it made, once all have ended."""
    calls, running = [], deque()
    give_up = time.monotonic() + PATIENCE / 2
    while time.monotonic() < give_up:
        while len(running) < in_flight:
            calls.append(client.scorer.Score.future(request, timeout=PATIENCE))
            running.append(calls[-1])
        if running.popleft().code() != Code.OK:
            break
    for call in running:
        call.code()
    return calls


@pytest.mark.parametrize(
    ("make", "in_flight"), [(lambda: DEAR_QUERY, 900), (dear_image, 100)], ids=["query", "image"]
)
def test_a_standing_queue_is_refused_with_a_pushback_and_then_all_is_well(
    strained, make, in_flight
):
    client, request = strained.connect(), make()
    expected = client.scorer.Score(request, timeout=PATIENCE)

    calls = flood_until_refused(client, request, in_flight)

    assert {call.code() for call in calls} == {Code.OK, Code.UNAVAILABLE}
    for call in calls:
        if call.code() == Code.OK:
            assert call.result() == expected
        else:
            trailers = dict(call.trailing_metadata())
            assert trailers["lookalike-reason"] == "overloaded"
            assert 0 < int(trailers["grpc-retry-pushback-ms"]) <= 1000
    assert [client.scorer.Score(request, timeout=PATIENCE) for _ in range(3)] == [expected] * 3


def test_a_stream_is_never_refused(strained):
    responses = strained.connect().score_all("ScoreBatches", [DEAR_QUERY] * 300, per_message=300)
    assert [len(response.matches) for response in responses] == [1000] * 300


def test_others_do_not_wait_for_a_streams_backlog(launcher, large):
    server = launcher.in_memory("--workers", 1)
    large.load(server.client)
    query = pb.ScoreRequest(collection="large", hash=some_hash(0), top_k=1000, max_distance=16)
    batches = [pb.ScoreBatchesRequest(requests=[query] * 4096)] * 100
    before = server.counters()["jobs"]
    bulk = server.connect().scorer.ScoreBatches(iter(batches), timeout=PATIENCE)
    wait_until(lambda: server.counters()["jobs"] > before, "the stream has begun")

    for call in ["Score", "ScoreStream"]:
        assert len(server.client.score_all(call, [DEAR_QUERY])[0].matches) == 1000
    assert server.counters()["jobs"] - before < 4096 * 50
    bulk.cancel()


def test_health_checks_skip_the_queue(launcher):
    server = launcher.in_memory("--workers", 1, "--queue-delay", 0)
    request = dear_image()
    calls = [server.client.scorer.Score.future(request, timeout=PATIENCE) for _ in range(500)]
    calls[0].result()

    assert server.client.channel.unary_unary(HEALTH_CHECK)(b"", timeout=PATIENCE) == b"\x08\x01"
    assert server.counters()["jobs"] == 0
    assert not all(call.done() for call in calls)
    for call in calls:
        call.cancel()
