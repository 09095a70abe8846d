"""Real image files get what the data folder's README says."""

import pytest

from support.client import SCORING_CALLS
from support.wire import Code, assert_error, graded, pb

ALGORITHMS = pytest.mark.parametrize("algorithm", ["ALGORITHM_PHASH", "ALGORITHM_PDQ"])


def requests_for(paths, **fields):
    return [
        pb.ScoreRequest(collection="c", id=path.name, image=path.read_bytes(), **fields)
        for path in paths
    ]


def test_compatible_decoding_gives_the_expected_hash_of_every_photograph(server, test_data):
    rows = (test_data / "photos-phash.tsv").read_text().splitlines()[1:]
    expected = dict(row.split("\t") for row in rows)
    server.client.create("c", decoding=pb.DECODING_COMPATIBLE)
    requests = requests_for(test_data / "photos" / name for name in expected)
    responses = server.client.score_all("ScoreBatches", requests, per_message=16)
    assert len(expected) == 488
    assert {one.id: one.hash for one in responses} == expected


@ALGORITHMS
def test_awkward_files(server, test_data, algorithm):
    folder = test_data / "awkward"
    client = server.client
    client.create("c", algorithm=algorithm, accept=pb.GRADE_EDITED)
    client.put_one("c", id="plain.png", image=(folder / "plain.png").read_bytes())
    paths = sorted(set(folder.iterdir()) - {folder / "plain.png"})
    responses = client.score_all("ScoreStream", requests_for(paths, remember=True))

    assert [one.id for one in responses] == [path.name for path in paths]
    causes = {"cut-short": "cut short", "empty": "empty", "web-page": "HTML"}
    for response in responses:
        kind, _, detail = response.id.split(".")[0].partition("-")
        found = (response.verdict, [match.id for match in response.matches])
        if kind == "broken":
            assert_error(response, Code.INVALID_ARGUMENT, causes[detail])
        else:
            expected = {
                "same": (pb.VERDICT_DUPLICATE, ["plain.png"]),
                "distinct": (pb.VERDICT_NEW, []),
                "featureless": (pb.VERDICT_FEATURELESS, []),
            }
            assert found == expected[kind], response.id
    edited = {one.id for one in responses if one.matches and one.matches[0].grade != pb.GRADE_SAME}
    assert edited == {
        "same-16-bit-grey.png",
        "same-grey-alpha.png",
        "same.pgm",
        "same-animated.gif",
    }


@ALGORITHMS
def test_the_eight_orientations_are_one_picture(server, test_data, algorithm):
    """Each has its own number printed on it."""
    server.client.create("c", algorithm=algorithm, accept=pb.GRADE_EDITED)
    requests = requests_for(sorted((test_data / "orientation").glob("*.jpg")), remember=True)
    outcomes = list(map(graded, server.client.score_all("ScoreBatches", requests)))
    assert outcomes == [("new", [])] + [("duplicate", [(requests[0].id, "edited")])] * 7


@pytest.mark.parametrize("decoding", ["DECODING_DISPLAYED", "DECODING_COMPATIBLE"])
def test_every_file_of_pngsuite_decodes_alike_in_every_call(server, test_data, decoding):
    server.client.create("c", decoding=decoding)
    requests = requests_for(sorted((test_data / "pngsuite").glob("*.png")))
    assert server.client.put([pb.Reference(id=r.id, image=r.image) for r in requests], "c") == 161
    stored = [one.hash for one in server.client.export("c")]
    for call in SCORING_CALLS:
        assert [one.hash for one in server.client.score_all(call, requests)] == stored, call
