"""Order and atomicity survive batching."""

import random
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import pictures
from support.client import SCORING_CALLS, STREAMING_CALLS
from support.pictures import BLANK, flip, near_copy, picture, some_hash
from support.wire import nearest, pb

pytestmark = pytest.mark.racing


def mixed_requests(seed):
    """Few pictures and ids, so that copies, retries and clashes of id share batches."""
    chance = random.Random(seed)
    originals = [picture(n) for n in range(25)]
    forms = [{"thumbnail": one} for one in [*originals, BLANK]]
    forms += [{"thumbnail": near_copy(one, n)} for one in originals for n in range(2)]
    forms += [{"hash": flip(some_hash(n), bits)} for n in range(5) for bits in (0, 4, 8, 12)]
    forms.append({"hash": "bad"})
    requests = []
    for n in range(600):
        if requests and chance.random() < 0.15:
            requests.append(chance.choice(requests[-10:]))
            continue
        form = chance.choice(forms)
        request = pb.ScoreRequest(
            collection=chance.choice(["roomy", "tight"]),
            id=str(n if chance.random() < 0.9 else chance.randrange(n + 1)),
            top_k=chance.choice([0, 1, 20]),
            with_details=chance.random() < 0.5,
            exact="thumbnail" in form and chance.random() < 0.2,
            **form,
        )
        if chance.random() < 0.2:
            request.max_distance = chance.choice([0, 10, 28])
        if chance.random() < 0.6:
            request.remember = True
            request.payload = chance.choice([b"", f"payload {n}".encode()])
            request.lease_ms = chance.choice([0, 0, 3_600_000])
        requests.append(request)
    return requests


@pytest.mark.parametrize("seed", range(2))
def test_a_stream_gets_the_results_of_one_call_after_another(client, seed):
    requests = mixed_requests(seed)

    def from_empty(send):
        client.create("roomy")
        client.create("tight", max_references=6)
        responses = send()
        stored = [(one.id, one.hash, one.payload) for one in client.export("roomy")]
        stored += client.ids("tight")
        client.drop("roomy")
        client.drop("tight")
        return responses, stored

    def one_at_a_time():
        # A stream of one each, so that errors take the same form.
        return [client.score_all("ScoreStream", [request])[0] for request in requests]

    expected, expected_stored = from_empty(one_at_a_time)
    assert any(response.replayed for response in expected)
    assert len({response.error.code for response in expected}) == 3
    for call, per_message in [("ScoreStream", 1), ("ScoreBatches", 9), ("ScoreBatches", 600)]:
        responses, stored = from_empty(
            lambda call=call, size=per_message: client.score_all(call, requests, size)
        )
        for request, response, wanted in zip(requests, responses, expected, strict=True):
            assert response == wanted, (call, per_message, request.id)
        assert stored == expected_stored


def test_a_read_sees_the_write_before_it_in_the_batch_and_not_the_one_after(client):
    read = pb.ScoreRequest(hash=some_hash(0), with_details=True)
    write = pb.ScoreRequest(id="a", hash=some_hash(0), remember=True, payload=b"result")
    before, _, after = client.score_all("ScoreBatches", [read, write, read])
    assert nearest(before) == []
    assert list(after.matches) == [pb.Match(id="a", payload=b"result", grade=pb.GRADE_UNVERIFIED)]


@pytest.fixture(scope="module")
def copies():
    """For each of 16 clients, its own near-copy of each of 200 pictures."""
    originals = [picture(n) for n in range(200)]
    return [[near_copy(one, client) for one in originals] for client in range(16)]


@pytest.mark.parametrize("storage", ["in_memory", "on_disk"])
def test_of_16_simultaneous_copies_exactly_one_is_new(launcher, copies, storage):
    server = getattr(launcher, storage)("--workers", 4, "--network-threads", 2)
    clients = [server.connect() for _ in copies]
    together = threading.Barrier(len(clients))

    def send(number):
        requests = [
            pb.ScoreRequest(id=f"{n}/{number}", thumbnail=thumbnail, remember=True)
            for n, thumbnail in enumerate(copies[number])
        ]
        # Most race for the same picture at the same moment, and some come the other way.
        if number % 4 == 3:
            requests.reverse()
        clients[number].count()
        together.wait()
        return clients[number].score_all(SCORING_CALLS[number % 3], requests, per_message=8)

    with ThreadPoolExecutor(len(clients)) as pool:
        responses = [one for sent in pool.map(send, range(len(clients))) for one in sent]

    def kind(id):
        return int(id.split("/")[0])

    winners = [one.id for one in responses if one.verdict == pb.VERDICT_NEW]
    assert Counter(map(kind, winners)) == Counter(range(200))
    assert sorted(server.client.ids()) == sorted(winners)
    winner_of = {kind(id): id for id in winners}
    losers = [one for one in responses if one.verdict == pb.VERDICT_DUPLICATE]
    assert len(losers) == 15 * 200
    assert all([match.id for match in one.matches] == [winner_of[kind(one.id)]] for one in losers)


def test_readers_see_all_of_a_put_or_none(client):
    def write():
        for generation in range(60):
            hash = f"{generation:016x}"
            client.put([pb.Reference(id=str(n), hash=hash) for n in range(300)])

    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(write)
        while not writing.done():
            matches = client.score(hash="0" * 16, top_k=1000).matches
            assert len(matches) in (0, 300)
            assert len({match.distance for match in matches}) <= 1
        writing.result()


@pytest.mark.parametrize("call", STREAMING_CALLS)
def test_one_remembering_stream_uses_every_worker_and_shares_commits(launcher, large, call):
    server = launcher.on_disk("--workers", 3)
    large.load(server.client)
    requests = [
        pb.ScoreRequest(
            collection="large", id=f"new-{n}", thumbnail=pictures.noise(n, 4096), remember=True
        )
        for n in range(2000)
    ]
    before = server.counters()

    assert all(response.remembered for response in server.client.score_all(call, requests))

    after = server.counters()
    writes, commits = (after[name] - before[name] for name in ("writes", "commits"))
    assert writes == 2000
    # A fast disk can keep up with a client that sends one picture a message.
    assert commits <= (writes / 8 if call == "ScoreBatches" else writes - 1)
    assert all(b < a for b, a in zip(before["worker_jobs"], after["worker_jobs"], strict=True))
