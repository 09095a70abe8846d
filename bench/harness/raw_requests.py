"""Requests that no client library would send, written straight to a socket.

Each sender returns how the server ended it, and goes on until the server does.
"""

import asyncio
import struct
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import grpc
import h2.connection
import h2.events

ANSWERED = "answered"
CLOSED = "connection closed"
DRIP_SECONDS = 0.25
PIECE_BYTES = 256 * 1024

Reader = asyncio.StreamReader


@dataclass
class Tally:
    outcomes: Counter[str] = field(default_factory=Counter)
    sent_bytes: int = 0


@dataclass(frozen=True)
class Writer:
    stream: asyncio.StreamWriter
    tally: Tally

    def write(self, piece: bytes | memoryview) -> None:
        if not self.stream.is_closing():
            self.stream.write(piece)
            self.tally.sent_bytes += len(piece)

    async def send(self, piece: bytes | memoryview) -> None:
        self.write(piece)
        await self.stream.drain()


Sender = Callable[[Reader, Writer], Awaitable[str]]


@dataclass(frozen=True)
class Body:
    # Sent as fast as the server takes them.
    pieces: Sequence[bytes | memoryview] = ()
    # Then sent a byte at a time.
    dripped: bytes = b""


def pieces_of(content: bytes) -> list[bytes | memoryview]:
    view = memoryview(content)
    return [view[at : at + PIECE_BYTES] for at in range(0, len(view), PIECE_BYTES)]


def zeros(size: int) -> list[bytes | memoryview]:
    return [bytes(PIECE_BYTES)] * (size // PIECE_BYTES)


def message_head(size: int, compressed: bool = False) -> bytes:
    return struct.pack(">?I", compressed, size)


async def converse(
    send: Callable[[bytes | memoryview], Awaitable[None]], body: Body, ending: Awaitable[str]
) -> str:
    async def send_all() -> None:
        with suppress(ConnectionError):
            for piece in body.pieces:
                await send(piece)
                # Or a socket that always has room would keep every other sender waiting.
                await asyncio.sleep(0)
            for byte in body.dripped:
                await send(bytes([byte]))
                await asyncio.sleep(DRIP_SECONDS)

    sending = asyncio.create_task(send_all())
    try:
        return await ending
    finally:
        sending.cancel()
        with suppress(asyncio.CancelledError):
            await sending


def plain(body: Body, ending: Callable[[Reader], Awaitable[str]]) -> Sender:
    async def sender(reader: Reader, writer: Writer) -> str:
        return await converse(writer.send, body, ending(reader))

    return sender


async def closing_of(reader: Reader) -> str:
    while await reader.read(65536):
        pass
    return CLOSED


async def http_status(reader: Reader) -> str:
    words = (await reader.readline()).decode().split()
    if not words:
        return CLOSED
    return ANSWERED if words[1] == "200" else f"HTTP {words[1]}"


def http_head(*headers: str) -> bytes:
    return "\r\n".join(["POST /v1/score HTTP/1.1", "Host: localhost", *headers, "", ""]).encode()


def grpc_outcome(event: h2.events.Event) -> str | None:
    if isinstance(event, h2.events.ResponseReceived | h2.events.TrailersReceived):
        headers = dict(event.headers)
        if (status := headers.get(b"grpc-status")) is None:
            return None
        code = next(each for each in grpc.StatusCode if each.value[0] == int(status))
        reason = headers.get(b"lookalike-reason", b"").decode()
        return ANSWERED if code == grpc.StatusCode.OK else reason or code.name
    return "stream reset" if isinstance(event, h2.events.StreamReset) else None


class RawCall:
    """One call on a connection of its own. It obeys flow control, and answers pings."""

    STREAM = 1

    def __init__(self, writer: Writer, method: str, encoding: str, size: int) -> None:
        self._writer = writer
        self._unsent = size
        self._heard = asyncio.Event()
        self._state = h2.connection.H2Connection()
        self._state.initiate_connection()
        headers = {
            ":method": "POST",
            ":scheme": "http",
            ":path": method,
            ":authority": "localhost",
            "content-type": "application/grpc",
            "te": "trailers",
            "grpc-encoding": encoding,
        }
        self._state.send_headers(self.STREAM, list(headers.items()))
        self._flush()

    def _flush(self) -> None:
        self._writer.write(self._state.data_to_send())

    async def send(self, piece: bytes | memoryview) -> None:
        while piece:
            window = self._state.local_flow_control_window(self.STREAM)
            size = min(window, self._state.max_outbound_frame_size, len(piece))
            if size <= 0:
                self._heard.clear()
                await self._heard.wait()
                continue
            self._unsent -= size
            self._state.send_data(self.STREAM, bytes(piece[:size]), end_stream=self._unsent == 0)
            piece = piece[size:]
            await self._writer.send(self._state.data_to_send())

    async def ending(self, reader: Reader) -> str:
        while received := await reader.read(65536):
            for event in self._state.receive_data(received):
                if isinstance(event, h2.events.ConnectionTerminated):
                    return CLOSED
                if outcome := grpc_outcome(event):
                    return outcome
            self._flush()
            self._heard.set()
        return CLOSED


def grpc_call(method: str, body: Body, encoding: str = "identity") -> Sender:
    async def sender(reader: Reader, writer: Writer) -> str:
        size = sum(map(len, body.pieces)) + len(body.dripped)
        call = RawCall(writer, method, encoding, size)
        return await converse(call.send, body, call.ending(reader))

    return sender


async def attempt(address: str, sender: Sender, tally: Tally) -> None:
    host, _, port = address.rpartition(":")
    reader, writer = await asyncio.open_connection(host, port)
    try:
        tally.outcomes[await sender(reader, Writer(writer, tally))] += 1
    except ConnectionError:
        tally.outcomes[CLOSED] += 1
    finally:
        writer.transport.abort()
