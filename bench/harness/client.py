"""A grpcio client that sends and receives bytes, so that it costs little beside the server."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import grpc

from lookalike.v1 import lookalike_pb2 as pb

from .messages import GET_COLLECTION, PUT_REFERENCES, SCORE

TIMEOUT_SECONDS = 300
# Without a pool of its own, a channel shares the connection of any other to the same address.
CHANNEL_OPTIONS = (("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1))


@dataclass(frozen=True)
class Streamed:
    replies: list[bytes]
    seconds: float
    # Of one core. Near 1, the client was the bottleneck.
    client_busy: float
    # Messages that were sent and not yet answered, as each reply came.
    in_flight: list[int]


class Client:
    def __init__(self, address: str, key: str | None = None) -> None:
        self._channel = grpc.insecure_channel(address, CHANNEL_OPTIONS)
        self._metadata = (("authorization", f"Bearer {key}"),) if key else ()

    def close(self) -> None:
        self._channel.close()

    def call(self, method: str, request: bytes, timeout: float = TIMEOUT_SECONDS) -> bytes:
        call: grpc.UnaryUnaryMultiCallable[bytes, bytes] = self._channel.unary_unary(method)
        return call(request, timeout=timeout, metadata=self._metadata)

    def open(
        self, method: str, requests: Iterator[bytes], timeout: float | None = TIMEOUT_SECONDS
    ) -> "grpc._CallIterator[bytes]":
        """Starts a call of any method, and does not wait."""
        call: grpc.StreamStreamMultiCallable[bytes, bytes] = self._channel.stream_stream(method)
        return call(requests, timeout=timeout, metadata=self._metadata)

    def stream(self, method: str, requests: Sequence[bytes]) -> Streamed:
        """Sends as fast as flow control allows."""
        sent = 0

        def send() -> Iterator[bytes]:
            nonlocal sent
            for request in requests:
                yield request
                sent += 1

        replies: list[bytes] = []
        in_flight = []
        start, start_cpu = time.perf_counter(), time.process_time()
        for reply in self.open(method, send()):
            in_flight.append(sent - len(replies))
            replies.append(reply)
        seconds = time.perf_counter() - start
        return Streamed(replies, seconds, (time.process_time() - start_cpu) / seconds, in_flight)

    def score(self, method: str, requests: Sequence[bytes]) -> list[bytes]:
        if method == SCORE:
            return [self.call(method, request) for request in requests]
        return self.stream(method, requests).replies

    def put(self, requests: Sequence[bytes]) -> None:
        for request in requests:
            self.call(PUT_REFERENCES, request)

    def reference_count(self) -> int:
        return pb.Collection.FromString(self.call(GET_COLLECTION, b"")).reference_count
