"""A scoring stream's requests, from when they are made until they are answered."""

from collections import deque
from typing import Any, TypeAlias

from lookalike.client._failures import bad_response, error_of_response
from lookalike.client._records import FailedScore, Score
from lookalike.client._wire import field_number, head
from lookalike.errors import LookalikeError

# A field of a ScoreBatchesRequest, the request's id, and its error if that is known already.
Entry: TypeAlias = tuple[bytes, str, LookalikeError | None]

_REQUESTS_FIELD = field_number("ScoreBatchesRequest", "requests")
_MOST_MESSAGE_REQUESTS = 256
_MOST_MESSAGE_BYTES = 1 << 20
# gRPC itself ends a call for a message that is this far over the server's limit.
_LEAST_FATAL_BYTES = 64 << 20


def entry_of(id: str, request: bytes) -> Entry:
    return head(_REQUESTS_FIELD, len(request)) + request, id, None


def failed_entry(id: str, error: LookalikeError) -> Entry:
    """An empty request, which the server refuses, keeps its place in the order of the answers."""
    return head(_REQUESTS_FIELD, 0), id, error


class MessageTooLargeError(Exception):
    """The server's limit is below our messages. Smaller ones must be sent on a new call."""


class Backlog:
    def __init__(self, *, may_resend: bool) -> None:
        self.unsent: deque[Entry] = deque()
        self.size = 0
        self._may_resend = may_resend
        # The entries that lack answers, by message.
        self._sent: deque[list[Entry]] = deque()
        self._message_bytes = _MOST_MESSAGE_BYTES

    def __bool__(self) -> bool:
        return bool(self._sent or self.unsent)

    @property
    def has_sent(self) -> bool:
        return bool(self._sent)

    def next_message(self) -> bytes:
        """As many of the unsent as fit, and at least one."""
        unsent, room = self.unsent, self._message_bytes
        entries = [unsent.popleft()]
        room -= len(entries[0][0])
        for _ in range(min(len(unsent), _MOST_MESSAGE_REQUESTS - 1)):
            room -= len(unsent[0][0])
            if room < 0:
                break
            entries.append(unsent.popleft())
        self._sent.append(entries)
        return b"".join([entry[0] for entry in entries])

    def rewind(self) -> None:
        while self._sent:
            self.unsent.extendleft(reversed(self._sent.pop()))

    def answer(self, responses: list[Any]) -> list[Score]:
        """Pairs a reply's responses with the oldest message, which may get more replies."""
        if not self._sent or len(responses) > len(self._sent[0]):
            raise bad_response("there are more responses than requests")
        entries = self._sent[0]
        if len(responses) == 1 < len(entries) and responses[0].error.reason == "request_too_large":
            # The message was not read, and this stands for all of it.
            self._message_bytes = sum(len(entry[0]) for entry in entries) // 2
            if self._may_resend:
                raise MessageTooLargeError
            responses *= len(entries)
        scores = [
            FailedScore(id, error or error_of_response(response.error))
            if error or response.HasField("error")
            else Score(response)
            for response, (_, id, error) in zip(responses, entries, strict=False)
        ]
        self.size -= sum([len(entry[0]) for entry in entries[: len(scores)]])
        del entries[: len(scores)]
        if not entries:
            self._sent.popleft()
        return scores

    def blame_oversized(self, error: LookalikeError) -> bool:
        """Gives the error that ended a call to the request that must have caused it, if any."""
        if error.reason != "request_too_large" or not self._sent:
            return False
        # A large request has a message to itself.
        entries = max(self._sent, key=lambda entries: len(entries[0][0]))
        request, id, _ = entries[0]
        if len(request) < _LEAST_FATAL_BYTES or not (self._may_resend or len(self._sent) == 1):
            return False
        entries[0] = failed_entry(id, error)
        self.size -= len(request) - len(entries[0][0])
        return True
