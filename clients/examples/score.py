"""Stores a few pictures, then asks about an edited copy and about a stranger, with stock grpcio.

`scripts/try [ADDRESS]` generates the stubs and runs this. It works in a collection of its own,
which it deletes.
"""

import random
import sys
import uuid

import grpc

from lookalike.v1 import lookalike_pb2 as pb
from lookalike.v1 import lookalike_pb2_grpc as services

TIMEOUT_SECONDS = 10


def draw(seed: int) -> bytes:
    """A patchwork of greys. From Pillow: image.convert("L").resize((64, 64)).tobytes()."""
    patches = random.Random(seed).randbytes(64)
    return bytes(patches[y // 8 * 8 + x // 8] for y in range(64) for x in range(64))


def edit(thumbnail: bytes) -> bytes:
    """Brightens a thumbnail and adds grain."""
    grain = random.Random(0)
    return bytes(min(255, pixel + grain.randrange(10, 40)) for pixel in thumbnail)


def demonstrate(channel: grpc.Channel) -> None:
    collections = services.CollectionsStub(channel)
    scorer = services.ScorerStub(channel)
    name = f"example-{uuid.uuid4().hex}"
    collections.CreateCollection(pb.Collection(name=name), timeout=TIMEOUT_SECONDS)
    try:
        references = [pb.Reference(id=f"picture-{n}", thumbnail=draw(n)) for n in range(5)]
        stored = collections.PutReferences(
            pb.PutReferencesRequest(collection=name, references=references), timeout=TIMEOUT_SECONDS
        )
        print(f"Stored {stored.reference_count} pictures.")

        queries = {"An edited copy of picture-3": edit(draw(3)), "Another picture": draw(99)}
        for label, thumbnail in queries.items():
            response = scorer.Score(
                pb.ScoreRequest(collection=name, thumbnail=thumbnail), timeout=TIMEOUT_SECONDS
            )
            nearest = response.matches[0]
            print(
                f"{label}: {pb.Verdict.Name(response.verdict)}. Its hash, {response.hash}, "
                f"is {nearest.distance} bits from {nearest.id}."
            )
    finally:
        collections.DeleteCollection(pb.DeleteCollectionRequest(name=name), timeout=TIMEOUT_SECONDS)


def main() -> None:
    address = sys.argv[1] if len(sys.argv) > 1 else "127.0.0.1:50051"
    with grpc.insecure_channel(address) as channel:
        try:
            grpc.channel_ready_future(channel).result(timeout=TIMEOUT_SECONDS)
        except grpc.FutureTimeoutError:
            sys.exit(f"No server answers at {address}. Start one with scripts/run.")
        demonstrate(channel)


if __name__ == "__main__":
    main()
