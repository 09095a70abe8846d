"""Robust collections: files, thumbnails and hashes, through every call and the store."""

import pytest
from PIL import Image, ImageOps

from support.client import SCORING_CALLS
from support.images import encode, photo
from support.pictures import some_hash
from support.wire import Code, fails, nearest, pb

PICTURES = 40


def thumbnail(image):
    return image.convert("L").resize((64, 64), Image.Resampling.LANCZOS).tobytes()


def fill(client, name="c"):
    created = client.create(name, algorithm=pb.ALGORITHM_ROBUST)
    files = [encode(photo(n), "BMP") for n in range(PICTURES)]
    client.put([pb.Reference(id=str(n), image=file) for n, file in enumerate(files)], name)
    return created


def copies():
    """Each is of the picture with its own number."""
    return [
        (photo(0).resize((150, 100)), []),
        (ImageOps.mirror(photo(1)), [pb.DIFFERENCE_MIRRORED]),
        (photo(2).rotate(90, expand=True), [pb.DIFFERENCE_TURNED]),
        (photo(3).crop((30, 0, 300, 200)), [pb.DIFFERENCE_CROPPED]),
        (ImageOps.expand(photo(4), 25, "white"), [pb.DIFFERENCE_BORDERED]),
        (
            ImageOps.mirror(photo(5).crop((50, 0, 250, 200))),
            [pb.DIFFERENCE_MIRRORED, pb.DIFFERENCE_CROPPED],
        ),
    ]


def assert_copies_are_found(answers):
    found = [(one.verdict, one.matches[0].id, list(one.matches[0].differences)) for one in answers]
    assert found == [(pb.VERDICT_DUPLICATE, str(n), how) for n, (_, how) in enumerate(copies())]


def as_files(name="c"):
    return [pb.ScoreRequest(collection=name, image=encode(copy, "JPEG")) for copy, _ in copies()]


def test_an_approximate_search_lists_only_the_copies_even_beside_a_scan(server):
    client = server.client
    fill(client)
    requests = as_files() + as_files()
    for request in requests[len(copies()) :]:
        request.approximate = True
    answers = client.score_all("ScoreBatches", requests)
    scanned, probed = answers[: len(copies())], answers[len(copies()) :]
    assert_copies_are_found(probed)
    assert {len(one.matches) for one in scanned} == {5}
    assert [list(one.matches) for one in probed] == [one.matches[:1] for one in scanned]


def test_an_approximate_search_can_remember_and_be_exact(server):
    client = server.client
    client.create("c", algorithm=pb.ALGORITHM_ROBUST)
    original, mirrored = thumbnail(photo(1)), thumbnail(ImageOps.mirror(photo(1)))

    def request(id, pixels, **fields):
        return pb.ScoreRequest(collection="c", id=id, thumbnail=pixels, approximate=True, **fields)

    requests = [
        request("a", original, remember=True),
        request("b", mirrored, remember=True),
        request("c", mirrored, remember=True, exact=True),
        request("d", mirrored, remember=True, exact=True),
    ]
    answers = client.score_all("ScoreBatches", requests)
    assert [[match.id for match in one.matches] for one in answers] == [[], ["a"], [], ["c"]]
    assert [one.remembered for one in answers] == [True, False, True, False]


@pytest.mark.parametrize("call", SCORING_CALLS)
def test_copies_are_found_and_described_in_every_form(server, call):
    client = server.client
    assert fill(client).threshold == 44
    answers = client.score_all(call, as_files())
    assert_copies_are_found(answers)

    hashes = [pb.ScoreRequest(collection="c", hash=one.hash) for one in answers]
    unverified = client.score_all(call, hashes)
    assert_copies_are_found(unverified)
    assert list(map(nearest, unverified)) == list(map(nearest, answers))

    thumbnails = [pb.ScoreRequest(collection="c", thumbnail=thumbnail(c)) for c, _ in copies()]
    assert_copies_are_found(client.score_all(call, thumbnails))


def test_an_unlike_picture_is_new_and_still_gets_its_top_k(server):
    fill(server.client)
    answer = server.client.score(collection="c", image=encode(photo("stranger")))
    assert answer.verdict == pb.VERDICT_NEW
    assert [distance > 128 for _, distance in nearest(answer)] == [True] * 5
    with fails(Code.INVALID_ARGUMENT, naming="1088 hex digits"):
        server.client.score(collection="c", hash=some_hash(0))


def test_hashes_survive_a_crash_and_an_export(launcher):
    server = launcher.on_disk()
    fill(server.client)
    before = server.client.score_all("Score", as_files())
    server.kill()

    client = launcher.on_disk().client
    assert client.score_all("Score", as_files()) == before
    client.create("other", algorithm=pb.ALGORITHM_ROBUST)
    client.put(client.export("c", with_sketches=True), "other")
    assert client.score_all("Score", as_files("other")) == before

    same = client.score(collection="other", image=encode(photo(7), "BMP"), exact=True)
    assert nearest(same) == [("7", 0)]
    assert not client.score(collection="other", image=encode(photo(7)), exact=True).matches

    client.delete(["1"], "other")
    assert client.score_all("Score", as_files("other"))[1].verdict == pb.VERDICT_NEW


def test_of_copies_that_arrive_together_the_first_is_kept(server):
    server.client.create("c", algorithm=pb.ALGORITHM_ROBUST)
    pictures = [photo(n // 3) for n in range(150)]
    pictures[1::3] = map(ImageOps.mirror, pictures[1::3])
    pictures[2::3] = map(ImageOps.flip, pictures[2::3])
    requests = [
        pb.ScoreRequest(collection="c", id=str(n), thumbnail=thumbnail(image), remember=True)
        for n, image in enumerate(pictures)
    ]
    answers = server.client.score_all("ScoreBatches", requests)
    named = [one.id if one.remembered else one.matches[0].id for one in answers]
    assert named == [str(n // 3 * 3) for n in range(150)]
