"""The channel to a server, and all that a client's calls and streams have in common."""

import math
import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import grpc
from google.protobuf.message import DecodeError

from lookalike.client._failures import bad_response, closed, error_of_call
from lookalike.client._retries import Budget, Retries, deadline_in, time_left
from lookalike.client._wire import PATHS
from lookalike.errors import InvalidArgumentError

Pem: TypeAlias = bytes | str | os.PathLike[str]

_CHANNEL_OPTIONS: dict[str, object] = {
    "grpc.use_local_subchannel_pool": 1,
    # Calls fail at once until gRPC next tries to connect, which by default can be two minutes off.
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 1000,
    # Finds a peer that has vanished. gRPC servers hang up on pings less than five minutes apart.
    "grpc.keepalive_time_ms": 6 * 60 * 1000,
}


@dataclass(frozen=True, kw_only=True)
class Tls:
    """How to use TLS. Each of the first three is the path of a PEM file, or its bytes."""

    ca: Pem | None = field(default=None, repr=False)
    """The authorities to trust, in place of gRPC's own list."""
    certificate: Pem | None = field(default=None, repr=False)
    """This client's chain, for a server that asks for one."""
    key: Pem | None = field(default=None, repr=False)
    """The certificate's private key."""
    server_name: str | None = None
    """The name that the server's certificate must have. Default: the host in the address."""


def _bad_option(message: str) -> InvalidArgumentError:
    return InvalidArgumentError(message, "bad_option")


def _read_pem(source: Pem | None, name: str, label: str) -> bytes | None:
    if source is None:
        return None
    if isinstance(source, str) and "-----BEGIN" in source:
        # Opened as a path, it would be quoted in the error.
        source = source.encode()
    pem = source if isinstance(source, bytes) else Path(source).read_bytes()
    if f"{label}-----".encode() not in pem:
        raise _bad_option(f"the TLS {name} holds no {label} in PEM form")
    return pem


def _open_channel(address: str, tls: Tls | bool) -> grpc.Channel:
    options = list(_CHANNEL_OPTIONS.items())
    if tls is False:
        return grpc.insecure_channel(address, options)
    if tls is True:
        tls = Tls()
    if not isinstance(tls, Tls):
        raise TypeError(f"tls is a bool or a Tls, not {type(tls).__name__}")
    if (tls.certificate is None) != (tls.key is None):
        raise _bad_option("a TLS certificate and its key go together; give both or neither")
    credentials = grpc.ssl_channel_credentials(
        _read_pem(tls.ca, "ca", "CERTIFICATE"),
        _read_pem(tls.key, "key", "PRIVATE KEY"),
        _read_pem(tls.certificate, "certificate", "CERTIFICATE"),
    )
    if tls.server_name:
        options.append(("grpc.ssl_target_name_override", tls.server_name))
    return grpc.secure_channel(address, credentials, options)


def _metadata_of(key: str | None) -> tuple[tuple[str, str], ...] | None:
    if key is None:
        return None
    if not isinstance(key, str):
        raise TypeError(f"the key is a str, not {type(key).__name__}")
    if not (key and key.isascii() and key.isprintable()) or " " in key:
        raise _bad_option("the key must be printable ASCII, with no space or line break")
    return (("authorization", f"Bearer {key}"),)


class _Stoppable(Protocol):
    def stop(self) -> None: ...


class Connection:
    def __init__(
        self,
        address: str,
        key: str | None,
        tls: Tls | bool,
        timeout: float | None,
        retries: Retries,
    ) -> None:
        if not address or address.startswith(("http://", "https://")):
            raise _bad_option(f"the address is {address!r}; it must be HOST:PORT or unix:PATH")
        if timeout is not None and not timeout > 0:
            raise _bad_option(f"the timeout is {timeout}; it must be above 0 seconds, or None")
        self.address = address
        self.timeout = None if deadline_in(timeout) == math.inf else timeout
        self.budget = Budget(retries)
        self.closed = threading.Event()
        self._metadata = _metadata_of(key)
        self._lock = threading.Lock()
        self._flows: weakref.WeakSet[_Stoppable] = weakref.WeakSet()
        self._channel = channel = _open_channel(address, tls)
        self._methods: dict[str, Any] = {
            name: channel.unary_unary(path) for name, path in PATHS.items()
        } | {
            "ScoreBatches": channel.stream_stream(PATHS["ScoreBatches"]),
            "ExportReferences": channel.unary_stream(PATHS["ExportReferences"]),
        }

    def deadline_of_call(self, timeout: float | None) -> float:
        return deadline_in(self.timeout if timeout is None else timeout)

    def invoke(self, method: str, request: object, deadline: float) -> Any:
        """A single call's response, or a stream's iterator."""
        return self._methods[method](request, time_left(deadline), self._metadata)

    def start(self, method: str, request: bytes, deadline: float) -> Any:
        """A single call's grpc.Future."""
        return self._methods[method].future(request, time_left(deadline), self._metadata)

    @contextmanager
    def typed_errors(self) -> Iterator[None]:
        try:
            yield
        except DecodeError as error:
            raise bad_response(error) from None
        except (grpc.RpcError, grpc.FutureCancelledError, ValueError) as error:
            # gRPC raises ValueError for a call on a closed channel.
            if self.closed.is_set():
                raise closed("client") from None
            if isinstance(error, grpc.RpcError):
                raise error_of_call(error, self.address) from None
            raise

    def adopt(self, flow: _Stoppable) -> None:
        with self._lock:
            if self.closed.is_set():
                raise closed("client")
            self._flows.add(flow)

    def close(self) -> None:
        with self._lock:
            self.closed.set()
            flows = list(self._flows)
        for flow in flows:
            flow.stop()
        self._channel.close()
