"""A signal ends the server cleanly, whatever is open."""

import signal
import time
from contextlib import ExitStack

import grpc
import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest
from grpc_health.v1.health_pb2_grpc import HealthStub

from support import pictures
from support.client import Conversation
from support.pictures import some_hash
from support.wire import PATIENCE, Code, pb

pytestmark = pytest.mark.racing

HASH = some_hash(0)


@pytest.mark.parametrize("by", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_right_after_start_up_is_a_clean_exit(launcher, by):
    server = launcher.on_disk()
    server.stop(by)
    assert server.log.count("counters: ") == 1


@pytest.mark.parametrize("network_threads", [1, 3])
def test_idle_streams_and_watches_are_ended_not_waited_for(launcher, network_threads):
    server = launcher.in_memory("--network-threads", network_threads)
    with ExitStack() as stack:
        calls = []
        for _ in range(4):
            client = server.connect()
            single = stack.enter_context(Conversation(client.scorer.ScoreStream))
            single.ask(pb.ScoreRequest(hash=HASH))
            batches = stack.enter_context(Conversation(client.scorer.ScoreBatches))
            batches.ask(pb.ScoreBatchesRequest())
            watch = HealthStub(client.channel).Watch(HealthCheckRequest(), timeout=PATIENCE)
            next(watch)
            calls += [single.call, batches.call]
            stack.callback(watch.cancel)

        server.process.terminate()
        for call in calls:
            # Only a status that the server chose to send has a reason.
            assert call.code() == Code.UNAVAILABLE
            assert "lookalike-reason" in dict(call.trailing_metadata())
        server.expect_exit(0)


def test_a_client_that_never_reads_cannot_keep_the_server_alive(server):
    server.client.put(pictures.hash_references(1000, id_bytes=1000))
    requests = [pb.ScoreRequest(hash=HASH, top_k=1000)] * 200
    responses = server.client.responses("ScoreStream", requests)
    next(responses)
    start = time.monotonic()
    server.stop()
    # Kubernetes sends SIGKILL after 30 seconds.
    assert time.monotonic() - start < 30
    with pytest.raises(grpc.RpcError):
        list(responses)


@pytest.mark.parametrize("call", ["ScoreStream", "ScoreBatches"])
def test_a_stream_cut_by_shutdown_was_told_of_all_that_it_stored(launcher, call):
    server = launcher.on_disk()
    requests = (
        pb.ScoreRequest(id=str(n), hash=some_hash(n), remember=True, max_distance=0)
        for n in range(1_000_000)
    )
    remembered = []

    def read_through_shutdown():
        for response in server.client.responses(call, requests):
            if response.remembered:
                remembered.append(response.id)
            if response.id == "200":
                server.process.terminate()

    with pytest.raises(grpc.RpcError) as caught:
        read_through_shutdown()
    assert caught.value.code() == Code.UNAVAILABLE
    server.expect_exit(0)
    stored = launcher.on_disk().client.ids()
    if "lookalike-reason" in dict(caught.value.trailing_metadata()):
        assert stored == remembered
    else:
        # grpcio drops what it has yet to read, the status included, if a write finds the
        # connection closed. Such a client was promised nothing about its unanswered requests.
        assert stored[: len(remembered)] == remembered
