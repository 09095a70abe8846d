"""ExportReferences."""

from lookalike.client._calls import serialised
from lookalike.client._connection import Connection
from lookalike.client._flow import Flow
from lookalike.client._records import Reference, reference_of
from lookalike.client._wire import pb
from lookalike.errors import LookalikeError


class ExportFlow(Flow[Reference]):
    def __init__(
        self, connection: Connection, collection: str, with_sketches: bool, timeout: float | None
    ) -> None:
        super().__init__(connection, timeout)
        self._request = serialised(
            pb.ExportReferencesRequest, collection=collection, with_sketches=with_sketches
        )

    def _awaits_server(self) -> bool:
        return True

    def _run(self) -> None:
        has_answers = False
        while not self._ended.is_set():
            try:
                with self._connection.typed_errors():
                    for message in self._open("ExportReferences", self._request):
                        has_answers = True
                        references = pb.ExportReferencesResponse.FromString(message).references
                        self._deliver(list(map(reference_of, references)), len(message))
                return
            except LookalikeError as error:
                # The contract has no way to go on from the middle.
                if has_answers:
                    raise
                self._pause_after(error)
