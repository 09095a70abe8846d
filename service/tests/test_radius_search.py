"""Searches within a radius bring tables about, and get the same answers from them."""

import hashlib
import random

import pytest

from support.wire import pb

# A sanitizer's shadow memory and quarantine swamp the measure.
pytestmark = pytest.mark.plain_only

NAME = "large"
COUNT = 120_000
RADIUS = 15
# Half of what the tables take.
TABLE_BYTES = 64 * COUNT


def hash_of(number, flips=0):
    """Unlike numbers give hashes that are about 128 apart."""
    digits = hashlib.sha256(b"%d" % number).hexdigest()
    bits = random.Random(number).sample(range(256), flips) if flips else []
    return f"{int(digits, 16) ^ sum(1 << bit for bit in bits):064x}" if bits else digits


def fill(client):
    client.create(NAME, algorithm=pb.ALGORITHM_PDQ)
    for first in range(0, COUNT, 2000):
        numbers = range(first, first + 2000)
        client.put([pb.Reference(id=str(each), hash=hash_of(each)) for each in numbers], NAME)


def question(number, flips, **fields):
    return pb.ScoreRequest(
        collection=NAME, hash=hash_of(number, flips), max_distance=RADIUS, **fields
    )


def matches(client, questions):
    answers = client.score_all("ScoreBatches", questions)
    return [[(match.id, match.distance) for match in answer.matches] for answer in answers]


def ask_round(client):
    asked = [(number, number % (RADIUS + 2)) for number in range(0, COUNT, 499)]
    expected = [[(str(number), flips)] * (flips <= RADIUS) for number, flips in asked]
    assert matches(client, [question(*each) for each in asked]) == expected


def ask_until(client, condition):
    for _ in range(100):
        ask_round(client)
        if condition():
            return
    pytest.fail("the searches brought no tables about")


def test_tables_follow_demand_and_then_the_changes(launcher):
    server = launcher.in_memory("--workers", 1, "--network-threads", 1)
    client = server.client
    fill(client)
    ask_round(client)
    before = server.resident_bytes()
    ask_until(client, lambda: server.resident_bytes() > before + TABLE_BYTES)
    # That memory shows a build under way, which these finish.
    for _ in range(8):
        ask_round(client)

    client.delete(["1"], NAME)
    client.put_one(NAME, id="2", hash=hash_of(3))
    client.put_one(NAME, id="near", hash=hash_of(4, 1))
    assert matches(client, [question(number, 0) for number in (1, 2, 3, 4)]) == [
        [],
        [],
        [("3", 0), ("2", 0)],
        [("4", 0), ("near", 1)],
    ]
    again = [question(1, 5, id="new", remember=True), question(1, 5, id="copy", remember=True)]
    assert matches(client, again) == [[], [("new", 0)]]
