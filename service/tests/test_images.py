"""Generated image files, through every call that takes one."""

import hashlib

import imagehash
import pytest
from PIL import Image

from support.client import SCORING_CALLS, STREAMING_CALLS
from support.images import decode, encode, photo
from support.pictures import distance, picture, some_hash
from support.wire import MIB, Code, assert_error, fails, nearest, pb

FORMATS = ["JPEG", "PNG", "WEBP", "GIF", "TIFF", "BMP", "PPM"]


def test_compatible_decoding_equals_imagehash_in_every_call(server):
    client = server.client
    client.create("c", decoding=pb.DECODING_COMPATIBLE)
    files = {format: encode(photo(format), format) for format in FORMATS}
    expected = [(format, str(imagehash.phash(decode(file)))) for format, file in files.items()]

    client.put([pb.Reference(id=format, image=file) for format, file in files.items()], "c")
    assert [(one.id, one.hash) for one in client.export("c")] == expected
    requests = [pb.ScoreRequest(collection="c", image=file) for file in files.values()]
    for call in SCORING_CALLS:
        responses = client.score_all(call, requests)
        assert [(one.matches[0].id, one.hash) for one in responses] == expected, call
    assert server.counters()["inline_jobs"] == 0


def test_a_copy_in_any_format_and_size_is_a_duplicate(server):
    server.client.put_one(id="original", image=encode(photo(0, 1200, 800), "JPEG"))
    for format in FORMATS:
        # 256 colours move these gradients as far as a changed digit would.
        accept = pb.GRADE_EDITED if format == "GIF" else pb.GRADE_UNSPECIFIED
        response = server.client.score(image=encode(photo(0), format), accept=accept)
        assert response.verdict == pb.VERDICT_DUPLICATE, format
    assert server.client.score(image=encode(photo(1))).verdict == pb.VERDICT_NEW


def test_the_collection_decides_whether_orientation_applies(launcher):
    upright = photo(0)
    exif = Image.Exif()
    exif[0x0112] = 6
    sideways = encode(upright.transpose(Image.Transpose.ROTATE_90), "JPEG", exif=exif)
    server = launcher.on_disk()
    server.client.create("compatible", decoding=pb.DECODING_COMPATIBLE)
    server.stop()

    client = launcher.on_disk().client
    assert distance(client.score(image=sideways).hash, str(imagehash.phash(upright))) <= 4
    stored_way = client.score(collection="compatible", image=sideways).hash
    assert stored_way == str(imagehash.phash(decode(sideways)))
    assert distance(stored_way, str(imagehash.phash(upright))) > 16


def test_retries_and_exact_matches_go_by_the_files_bytes(client):
    file, same_pixels = (encode(photo(0), compress_level=level) for level in (1, 9))
    assert client.score(id="a", image=file, remember=True).remembered
    assert client.get("a").sha256 == hashlib.sha256(file).digest()
    assert client.score(id="a", image=file, remember=True).replayed
    with fails(Code.ALREADY_EXISTS):
        client.score(id="a", image=same_pixels, remember=True)
    for sent, identical in ((file, True), (same_pixels, False)):
        (match,) = client.score(image=sent, with_details=True).matches
        assert (match.distance, match.identical) == (0, identical)
        assert len(client.score(image=sent, exact=True).matches) == identical


@pytest.mark.parametrize("call", STREAMING_CALLS)
def test_files_of_every_size_keep_their_place_among_other_requests(client, call):
    requests = []
    for n in range(6):
        large = encode(photo(n, 720, 500), "BMP")
        assert len(large) > MIB
        first, second = (large, encode(photo(n)))[:: 1 if n % 2 else -1]
        requests += [
            pb.ScoreRequest(id=f"new {n}", image=first, remember=True),
            pb.ScoreRequest(id=f"broken {n}", image=large[:-9000], remember=True),
            pb.ScoreRequest(id=f"thumbnail {n}", thumbnail=picture(n), remember=True),
            pb.ScoreRequest(id=f"copy {n}", image=second, remember=True),
        ]
    responses = client.score_all(call, requests, per_message=3)
    assert [one.id for one in responses] == [one.id for one in requests]
    for n in range(6):
        new, broken, thumbnail, copy = responses[4 * n : 4 * n + 4]
        assert (new.remembered, thumbnail.remembered) == (True, True)
        assert_error(broken, Code.INVALID_ARGUMENT)
        assert [id for id, _ in nearest(copy)] == [f"new {n}"]


def test_a_put_mixes_files_with_other_forms_and_stores_all_or_none(client):
    references = []
    for n in range(3):
        references += [
            pb.Reference(id=f"hash {n}", hash=some_hash(n)),
            pb.Reference(id=f"file {n}", image=encode(photo(n))),
            pb.Reference(id=f"thumbnail {n}", thumbnail=picture(n)),
        ]
    broken = pb.Reference(id="broken", image=encode(photo(9), "JPEG")[:-2000])
    with fails(Code.INVALID_ARGUMENT, naming="references[9]"):
        client.put([*references, broken])
    assert client.count() == 0

    client.put(references)
    for given, stored in zip(references, client.export(), strict=True):
        form = given.WhichOneof("picture")
        alone = client.score(**{form: getattr(given, form)})
        assert (stored.id, stored.hash) == (given.id, alone.hash)


@pytest.mark.parametrize("call", SCORING_CALLS)
def test_a_large_file_is_read_whole_with_or_without_unknown_fields(client, call):
    file = encode(photo(0, 900, 600), "BMP")
    assert len(file) > MIB
    client.put_one(id="a", image=file)
    plain = pb.ScoreRequest(id="plain", image=file, exact=True)
    newer = pb.ScoreRequest(id="newer", image=file, exact=True)
    newer.MergeFromString(b"\xf8\x07\x01")
    responses = client.score_all(call, [plain, newer, plain], per_message=1)
    assert [(one.id, one.verdict) for one in responses] == [
        (id, pb.VERDICT_DUPLICATE) for id in ("plain", "newer", "plain")
    ]
