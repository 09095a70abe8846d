"""A collection on a server, filled and searched with files or with opaque hashes."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from lookalike.v1 import lookalike_pb2 as pb

from . import messages
from .client import Client
from .errors import require
from .messages import SCORE_BATCHES

ALGORITHMS = {"phash": pb.ALGORITHM_PHASH, "pdq": pb.ALGORITHM_PDQ, "robust": pb.ALGORITHM_ROBUST}
# Of the longest hashes, this many stay under the limit on a request.
PUT_AT_ONCE = 16384
FILES_AT_ONCE = 5

# Ids and distances, nearest first.
Matches = list[tuple[str, int]]


def matches_of(method: str, replies: Sequence[bytes], count: int) -> list[Matches]:
    responses = messages.responses(method, replies)
    require(len(responses) == count, f"{count} queries got {len(responses)} answers")
    for response in responses:
        require(not response.HasField("error"), f"a request failed: {response.error.message}")
    return [[(match.id, match.distance) for match in each.matches] for each in responses]


class Collection:
    def __init__(self, client: Client, name: str, algorithm: str) -> None:
        self.client = client
        self.name = name
        self.algorithm = algorithm
        request = pb.Collection(name=name, algorithm=ALGORITHMS[algorithm])
        created = client.call(messages.CREATE_COLLECTION, request.SerializeToString())
        self.threshold = pb.Collection.FromString(created).threshold

    def put(self, hashes: Mapping[str, str]) -> int:
        """Returns how many references it then holds."""
        references = [pb.Reference(id=name, hash=digits) for name, digits in hashes.items()]
        reply = b""
        for first in range(0, max(len(references), 1), PUT_AT_ONCE):
            part = references[first : first + PUT_AT_ONCE]
            request = pb.PutReferencesRequest(collection=self.name, references=part)
            reply = self.client.call(messages.PUT_REFERENCES, request.SerializeToString())
        return pb.PutReferencesResponse.FromString(reply).reference_count

    def put_files(self, files: Sequence[Path]) -> None:
        """Each under its path."""
        for first in range(0, len(files), FILES_AT_ONCE):
            part = files[first : first + FILES_AT_ONCE]
            references = [pb.Reference(id=str(file), image=file.read_bytes()) for file in part]
            request = pb.PutReferencesRequest(collection=self.name, references=references)
            self.client.call(messages.PUT_REFERENCES, request.SerializeToString())

    def score_file(self, file: Path, max_distance: int | None = None) -> pb.ScoreResponse:
        request = pb.ScoreRequest(collection=self.name, image=file.read_bytes())
        if max_distance is not None:
            request.max_distance = max_distance
        reply = self.client.call(messages.SCORE, request.SerializeToString())
        return pb.ScoreResponse.FromString(reply)

    def export_with_sketches(self) -> list[pb.Reference]:
        request = pb.ExportReferencesRequest(collection=self.name, with_sketches=True)
        replies = self.client.open(messages.EXPORT_REFERENCES, iter([request.SerializeToString()]))
        pages = map(pb.ExportReferencesResponse.FromString, replies)
        return [reference for page in pages for reference in page.references]

    def delete(self, ids: Sequence[str]) -> None:
        request = pb.DeleteReferencesRequest(collection=self.name, ids=ids)
        reply = self.client.call(messages.DELETE_REFERENCES, request.SerializeToString())
        deleted = pb.DeleteReferencesResponse.FromString(reply).deleted_count
        require(deleted == len(ids), f"{deleted} of {len(ids)} references were deleted")

    def queries(
        self, hashes: Sequence[str], top_k: int = 0, max_distance: int | None = None
    ) -> list[pb.ScoreRequest]:
        requests = [
            pb.ScoreRequest(collection=self.name, hash=each, top_k=top_k) for each in hashes
        ]
        if max_distance is not None:
            for request in requests:
                request.max_distance = max_distance
        return requests

    def search(
        self, hashes: Sequence[str], top_k: int = 0, max_distance: int | None = None
    ) -> list[Matches]:
        requests = messages.batches(self.queries(hashes, top_k, max_distance))
        return matches_of(SCORE_BATCHES, self.client.score(SCORE_BATCHES, requests), len(hashes))
