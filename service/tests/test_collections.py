"""Creating, changing, listing and deleting collections."""

from support.pictures import flip, hash_references, some_hash
from support.wire import Code, fails, nearest, pb

HASH = some_hash(0)
DEFAULTS = {"algorithm": pb.ALGORITHM_PHASH, "decoding": pb.DECODING_DISPLAYED, "threshold": 6}


def test_an_empty_name_means_default(client):
    assert client.list_collections() == [pb.Collection(name="default", **DEFAULTS)]
    client.put_one("", id="a", hash=HASH)
    assert client.ids("default") == ["a"]
    assert client.describe("") == pb.Collection(name="default", reference_count=1, **DEFAULTS)


def test_create_fills_in_the_defaults_and_ignores_the_count(client):
    expected = pb.Collection(name="Az09._-", **DEFAULTS)
    assert client.create("Az09._-", reference_count=7) == expected
    assert client.describe("Az09._-") == expected


def test_create_keeps_every_setting(client):
    settings = DEFAULTS | {
        "decoding": pb.DECODING_COMPATIBLE,
        "threshold": 0,
        "ttl_seconds": 86_400,
        "max_references": 1 << 40,
    }
    assert client.create("c", **settings) == pb.Collection(name="c", **settings)


def test_create_can_be_repeated_only_with_the_same_settings(client):
    client.create("c")
    client.put_one("c", id="a", hash=HASH)
    assert client.create("c", **DEFAULTS) == pb.Collection(name="c", reference_count=1, **DEFAULTS)
    for other in (
        {"threshold": 7},
        {"decoding": pb.DECODING_COMPATIBLE},
        {"ttl_seconds": 1},
        {"max_references": 1},
    ):
        with fails(Code.ALREADY_EXISTS):
            client.create("c", **other)
    assert client.describe("c") == pb.Collection(name="c", reference_count=1, **DEFAULTS)


def test_update_replaces_the_threshold_and_the_limits(client):
    client.create("c", ttl_seconds=1000, max_references=10)
    client.put_one("c", id="a", hash=HASH)

    updated = client.update("c", threshold=12)
    assert (updated.threshold, updated.ttl_seconds, updated.max_references) == (12, 0, 0)
    assert client.describe("c") == updated
    assert client.score(collection="c", hash=flip(HASH, 12)).verdict == pb.VERDICT_DUPLICATE

    assert client.update("c").threshold == 6
    assert client.score(collection="c", hash=flip(HASH, 12)).verdict == pb.VERDICT_NEW


def test_update_cannot_change_the_decoding_or_the_algorithm(client):
    before = client.create("c")
    refusals = (Code.INVALID_ARGUMENT, Code.FAILED_PRECONDITION)
    with fails(*refusals, naming="decoding"):
        client.update("c", decoding=pb.DECODING_COMPATIBLE, threshold=1)
    with fails(*refusals, naming="algorithm"):
        client.update("c", algorithm=pb.ALGORITHM_PDQ, threshold=1)
    assert client.describe("c") == before


def test_the_list_is_in_byte_order_with_counts(client):
    for count, name in enumerate(["z", "a.b", "B", "a"]):
        client.create(name)
        client.put(hash_references(count), name)
    listed = [(one.name, one.reference_count) for one in client.list_collections()]
    assert listed == [("B", 2), ("a", 3), ("a.b", 1), ("default", 0), ("z", 0)]


def test_collections_share_nothing(client):
    for name in ("a", "A"):
        client.create(name)
        response = client.score(
            collection=name, id="same", hash=HASH, remember=True, payload=name.encode()
        )
        assert (response.remembered, response.replayed) == (True, False)
    assert nearest(client.score(hash=HASH)) == []
    client.delete(["same"], "a")
    assert client.get("same", "A").payload == b"A"


def test_a_deleted_collection_comes_back_empty(client):
    client.create("c", threshold=1)
    client.put_one("c", id="a", hash=HASH, payload=b"old", sha256=bytes(32))
    client.drop("c")
    with fails(Code.NOT_FOUND):
        client.score(collection="c", hash=HASH)
    assert [one.name for one in client.list_collections()] == ["default"]

    assert client.create("c") == pb.Collection(name="c", **DEFAULTS)
    client.put_one("c", id="b", hash=HASH)
    (only,) = client.export("c")
    assert (only.id, only.payload, only.sha256) == ("b", b"", b"")


def test_a_collection_likely_to_match_wrongly_is_warned_of(server):
    server.client.create("careful")
    server.client.put(hash_references(2000), "careful")
    server.client.create("careless", threshold=20)
    server.client.put(hash_references(2000), "careless")
    server.stop()
    assert "careless" in server.log
    assert "careful" not in server.log
