"""Remembering, retries, details, exact matches and featureless pictures."""

import pytest

from support.pictures import BLANK, distance, flip, near_copy, phash, picture, some_hash
from support.wire import Code, fails, nearest, pb

HASH = some_hash(0)
ORIGINAL = picture(0)
COPY = near_copy(ORIGINAL, 0)
# One pixel apart, so that only the digest tells it from the original.
TWIN = bytes([ORIGINAL[0] ^ 1]) + ORIGINAL[1:]

STORED = (pb.VERDICT_NEW, True, False)
REPLAYED = (pb.VERDICT_NEW, True, True)
DUPLICATE = (pb.VERDICT_DUPLICATE, False, False)
FEATURELESS = (pb.VERDICT_FEATURELESS, False, False)


def remember(client, id, **fields):
    response = client.score(id=id, remember=True, **fields)
    return response.verdict, response.remembered, response.replayed


def test_only_the_first_of_its_kind_is_stored(client):
    assert not client.score(id="look", thumbnail=ORIGINAL).remembered
    assert remember(client, "first", thumbnail=ORIGINAL) == STORED
    assert remember(client, "copy", thumbnail=COPY) == DUPLICATE
    assert remember(client, "same bytes", thumbnail=ORIGINAL) == DUPLICATE
    assert remember(client, "other", thumbnail=picture(1)) == STORED
    assert client.ids() == ["first", "other"]


def test_remember_lists_only_matches_within_the_threshold(client):
    client.put_one(id="near", hash=flip(HASH, 6))
    client.put_one(id="far", hash=flip(HASH, 7))
    assert nearest(client.score(id="a", hash=HASH, remember=True)) == [("near", 6)]
    assert nearest(client.score(id="b", hash=some_hash(1), remember=True)) == []


def test_max_distance_decides_what_is_remembered(client):
    client.put_one(id="a", hash=HASH)
    assert remember(client, "b", hash=flip(HASH, 9), max_distance=9) == DUPLICATE
    assert remember(client, "c", hash=flip(HASH, 1), max_distance=0) == STORED


@pytest.mark.parametrize("form", [{"thumbnail": ORIGINAL}, {"hash": HASH}], ids=["pixels", "hash"])
def test_a_retry_is_new_again_and_stores_nothing(client, form):
    assert remember(client, "a", payload=b"first", **form) == STORED
    before = client.export()
    assert remember(client, "a", payload=b"second", **form) == REPLAYED
    assert client.export() == before


def test_a_retry_is_new_even_beside_an_older_lookalike(client):
    client.put_one(id="older", thumbnail=TWIN)
    assert remember(client, "a", thumbnail=ORIGINAL, exact=True) == STORED
    assert remember(client, "a", thumbnail=ORIGINAL) == REPLAYED


def test_a_stored_id_with_other_bytes_already_exists(client):
    assert phash(TWIN) == phash(ORIGINAL)
    remember(client, "pixels", thumbnail=ORIGINAL)
    remember(client, "hash", hash=HASH)
    before = client.export()
    for id, form in (
        ("pixels", {"thumbnail": TWIN}),
        ("pixels", {"thumbnail": picture(1)}),
        ("hash", {"hash": flip(HASH, 1)}),
    ):
        with fails(Code.ALREADY_EXISTS, naming=id):
            remember(client, id, **form)
    assert client.export() == before


def test_a_deleted_id_and_picture_are_new_again(client):
    remember(client, "a", thumbnail=ORIGINAL)
    client.delete(["a"])
    assert remember(client, "a", thumbnail=COPY) == STORED


def same(**fields):
    return pb.Match(grade=pb.GRADE_SAME, **fields)


def test_details_come_only_on_request_and_only_within_the_threshold(client):
    remember(client, "a", thumbnail=ORIGINAL, payload=b"a cat")
    remember(client, "b", thumbnail=picture(1), payload=b"a dog")
    far = pb.Match(id="b", distance=distance(phash(ORIGINAL), phash(picture(1))))

    def matches(**fields):
        return list(client.score(**fields).matches)

    assert matches(thumbnail=ORIGINAL) == [same(id="a"), far]
    assert matches(thumbnail=ORIGINAL, with_details=True) == [
        same(id="a", payload=b"a cat", identical=True),
        far,
    ]
    assert matches(thumbnail=TWIN, with_details=True) == [same(id="a", payload=b"a cat"), far]
    assert matches(hash=phash(ORIGINAL), with_details=True)[0] == pb.Match(
        id="a", payload=b"a cat", grade=pb.GRADE_UNVERIFIED
    )
    widely = {"thumbnail": ORIGINAL, "with_details": True, "max_distance": 64}
    assert matches(**widely)[1].payload == b""
    assert matches(**widely, accept=pb.GRADE_SIMILAR)[1].payload == b"a dog"


def test_a_duplicate_gets_the_first_payload_and_does_not_change_it(client):
    remember(client, "a", thumbnail=ORIGINAL, payload=b"first")
    response = client.score(
        id="b", thumbnail=COPY, remember=True, payload=b"second", with_details=True
    )
    assert [(match.id, match.payload) for match in response.matches] == [("a", b"first")]
    assert client.get("a").payload == b"first"


def test_exact_tells_apart_pictures_with_one_hash(client):
    assert remember(client, "a", thumbnail=ORIGINAL, exact=True) == STORED
    assert remember(client, "b", thumbnail=TWIN, exact=True) == STORED
    assert remember(client, "c", thumbnail=TWIN, exact=True) == DUPLICATE
    assert nearest(client.score(thumbnail=TWIN, exact=True)) == [("b", 0)]
    response = client.score(thumbnail=COPY, exact=True)
    assert (response.verdict, nearest(response)) == (pb.VERDICT_NEW, [])


def test_exact_looks_past_any_number_of_references_with_the_same_hash(client):
    hash = phash(ORIGINAL)
    client.put([pb.Reference(id=str(n), hash=hash, sha256=n.to_bytes(32)) for n in range(1500)])
    client.put_one(id="the one", thumbnail=ORIGINAL)
    assert nearest(client.score(thumbnail=ORIGINAL, exact=True, top_k=1)) == [("the one", 0)]
    assert remember(client, "again", thumbnail=ORIGINAL, exact=True) == DUPLICATE


def test_a_featureless_picture_is_not_remembered_and_gets_no_details(client):
    assert remember(client, "a", thumbnail=BLANK) == FEATURELESS
    assert client.count() == 0

    client.put_one(id="blank", thumbnail=BLANK, payload=b"private")
    response = client.score(thumbnail=BLANK, with_details=True)
    assert response.verdict == pb.VERDICT_FEATURELESS
    assert list(response.matches) == [same(id="blank")]


def test_exact_matches_and_remembers_featureless_pictures(client):
    assert remember(client, "a", thumbnail=BLANK, exact=True, payload=b"a page") == STORED
    assert remember(client, "b", thumbnail=bytes([201]) * 4096, exact=True) == STORED
    assert remember(client, "c", thumbnail=BLANK, exact=True) == DUPLICATE
    response = client.score(thumbnail=BLANK, exact=True, with_details=True)
    assert list(response.matches) == [same(id="a", payload=b"a page", identical=True)]
