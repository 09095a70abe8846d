"""The whole API, across replicas that share a database. test_replica_faults.py has the faults."""

import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from support.images import encode, receipt
from support.pictures import hash_references, near_copy, noise, picture, some_hash
from support.server import wait_until
from support.web import HTTP, Scrape, fetch, http_address
from support.wire import TIMEOUT_SECONDS, Code, fails, graded, pb, succeeds

pytestmark = pytest.mark.racing

HOUR_MS = 3_600_000
NEW, DUPLICATE = pb.VERDICT_NEW, pb.VERDICT_DUPLICATE
# At this threshold the robust hash takes receipts for each other, so each must be verified.
ROBUST = {"algorithm": pb.ALGORITHM_ROBUST, "threshold": 110}
# A slow machine must not look like a fault.
PATIENT = ("--max-lag", "1m")


@pytest.fixture(scope="module")
def servers(module_launcher):
    return module_launcher.replicas(3, *HTTP, *PATIENT)


@pytest.fixture
def clients(servers):
    return [server.client for server in servers]


@pytest.fixture
def name(request):
    """A collection's name that no other test uses."""
    return request.node.name.removeprefix("test_")[-50:].replace("[", ".").replace("]", "")


def agree(clients, read):
    """What `read` gives on the first client, once all the others give it too."""
    expected = read(clients[0])
    for client in clients[1:]:
        wait_until(lambda client=client: read(client) == expected, "the replicas agree")
    return expected


def begin_score(client, **fields):
    return client.scorer.Score.future(pb.ScoreRequest(**fields), timeout=TIMEOUT_SECONDS)


def total(servers, metric):
    return sum(Scrape(server).total(metric) for server in servers)


def test_every_kind_of_write_reaches_the_others_and_a_new_replica(clients, name, module_launcher):
    a, b, c = clients
    a.create(name)
    b.put(hash_references(700), name)
    c.score(collection=name, id="leased", thumbnail=picture(1), remember=True, lease_ms=HOUR_MS)
    a.score(collection=name, id="scoped", thumbnail=picture(1), remember=True, scope="s", owner="o")
    b.put_one(name, id="r1", thumbnail=picture(2), payload=b"replaced", stored_at_ms=1234)
    # One commit inserts this id, and then replaces it.
    c.put([pb.Reference(id="twice", hash=some_hash(n), owner="gone") for n in range(2)], name)
    a.set_payload("r2", noise("large", 100_000), name)
    b.renew("leased", 2 * HOUR_MS, name)
    assert c.delete(["r3", "absent"], name) == 1
    assert a.delete(collection=name, owner="gone") == 1
    assert b.update(name, max_references=600, threshold=3).reference_count == 600

    late = module_launcher.replica(*PATIENT)
    everyone = [b, c, a, late.client]
    references = agree(everyone, lambda client: client.export(name, with_sketches=True))
    assert [one.id for one in references[-3:]] == ["leased", "scoped", "r1"]
    assert agree(everyone, lambda client: client.describe(name)).threshold == 3
    assert agree(everyone, lambda client: client.get("leased", name)).pending
    for client in everyone:
        copy = client.score(collection=name, thumbnail=near_copy(picture(1), 0), scope="s")
        assert graded(copy) == ("duplicate", [("scoped", "same")])
    assert late.client.put_one(name, id="last", hash=some_hash("last")) == 600
    late.stop()
    assert a.get("last", name).hash == some_hash("last")


@pytest.mark.parametrize("form", ["hash", "thumbnail", "image"])
def test_of_simultaneous_copies_exactly_one_is_new(clients, name, form):
    def copies(seed):
        if form == "image":
            page = receipt(seed, faded=True)
            return [encode(page), *(encode(page, "JPEG", quality=q) for q in (90, 95))]
        if form == "thumbnail":
            return [near_copy(picture(seed), n) for n in range(3)]
        return [some_hash(seed)] * 3

    count = 6 if form == "image" else 150
    clients[0].create(name, **(ROBUST | {"accept": pb.GRADE_SAME} if form == "image" else {}))
    pictures = [copies(seed) for seed in range(count)]
    calls = [
        [
            begin_score(client, collection=name, id=f"{seed}.{n}", remember=True, **{form: each[n]})
            for n, client in enumerate(clients)
        ]
        for seed, each in enumerate(pictures)
    ]
    for row in calls:
        responses = [call.result() for call in row]
        assert sorted(response.verdict for response in responses) == [NEW, DUPLICATE, DUPLICATE]
        winner = next(response.id for response in responses if response.remembered)
        assert {one.matches[0].id for one in responses if not one.remembered} == {winner}
        assert not any(response.cut_short for response in responses)
    assert len(agree(clients, lambda client: client.ids(name))) == count


def test_streams_keep_their_order_while_they_contend(clients, name):
    def send(number):
        requests = [
            pb.ScoreRequest(collection=name, id=f"{number}.{n}", hash=some_hash(n), remember=keep)
            for n in range(500)
            for keep in (True, False)
        ]
        return clients[number].score_all("ScoreBatches", requests)

    clients[0].create(name, threshold=0)
    with ThreadPoolExecutor(3) as pool:
        streams = list(pool.map(send, range(3)))
    assert sum(response.remembered for stream in streams for response in stream) == 500
    assert {response.verdict for stream in streams for response in stream[1::2]} == {DUPLICATE}


def test_a_write_that_changes_nothing_does_not_rest_on_an_old_state(servers, name):
    a, b = servers[0].client, servers[1].client
    a.create(name)
    a.put_one(name, id="deleted", hash=some_hash("deleted"))
    assert b.get("deleted", name)
    retried = {"collection": name, "id": "retried", "hash": some_hash("x"), "remember": True}
    with servers[1].paused():
        a.delete(["deleted"], name)
        assert not a.score(**retried).replayed
        again = begin_score(b, collection=name, id="new", hash=some_hash("deleted"), remember=True)
        retry = begin_score(b, **retried)
        clash = begin_score(b, **retried | {"hash": some_hash("y")})
    assert again.result().remembered
    assert retry.result().replayed
    with fails(Code.ALREADY_EXISTS, naming="retried"):
        clash.result()


def test_a_payload_that_is_set_again_is_never_served_from_a_cache(clients, name):
    a, b, _ = clients
    a.create(name)
    a.put_one(name, id="a", hash=some_hash("a"), payload=b"0")
    for number in range(1, 5):
        writer, reader = (a, b) if number % 2 else (b, a)
        assert writer.get("a", name).payload == b"%d" % (number - 1)
        writer.set_payload("a", b"%d" % number, name)
        assert agree([writer, reader], lambda one: one.get("a", name)).payload == b"%d" % number


def test_a_wait_ends_with_what_another_replica_does(servers, clients, name):
    a, b, c = clients
    a.create(name)
    ids = ["set", "deleted", "lapsed", "dropped"]
    with servers[1].paused():
        for id in ids:
            a.score(collection=name, id=id, hash=some_hash(id), remember=True, lease_ms=HOUR_MS)
        calls = {id: b.wait(id, collection=name) for id in ids}
    wait_until(lambda: total(servers, "lookalike_waiting_calls") == 4, "the calls wait")
    c.set_payload("set", b"result", name)
    assert calls["set"].result().payload == b"result"
    c.delete(["deleted"], name)
    c.renew("lapsed", 20, name)
    for id in ("deleted", "lapsed"):
        with fails(Code.NOT_FOUND, naming=id):
            calls[id].result()
    c.drop(name)
    with fails(Code.NOT_FOUND, naming=name):
        calls["dropped"].result()


def test_a_collection_is_usable_everywhere_once_it_is_created(servers, name):
    a, b = servers[0].client, servers[1].client
    with fails(Code.NOT_FOUND, naming=name):
        b.put_one(name, id="a", hash=some_hash("a"))
    with servers[1].paused():
        a.create(name, threshold=2)
        write = begin_score(b, collection=name, id="a", hash=some_hash("a"), remember=True)
        read = begin_score(b, collection=name, hash=some_hash("b"))
    assert write.result().remembered
    assert read.result().verdict == NEW
    assert a.create(name, threshold=2).reference_count == 1
    with fails(Code.ALREADY_EXISTS, naming="threshold"):
        b.create(name, threshold=3)
    b.drop(name)
    assert name not in [one.name for one in b.list_collections()]
    for call in (lambda: a.drop(name), lambda: a.set_payload("a", b"", name)):
        with fails(Code.NOT_FOUND, naming=name):
            call()


@pytest.mark.parametrize("algorithm", [pb.ALGORITHM_PHASH, pb.ALGORITHM_PDQ])
def test_writes_go_to_the_collection_that_now_has_the_name(servers, name, algorithm):
    a, b = servers[0].client, servers[1].client
    a.create(name)
    b.put_one(name, id="old", hash=some_hash("a"))
    hash = some_hash("a") * (4 if algorithm == pb.ALGORITHM_PDQ else 1)
    requests = [pb.ScoreRequest(collection=name, id=id, hash=hash, remember=True) for id in "ab"]
    with servers[1].paused():
        a.drop(name)
        a.create(name, algorithm=algorithm)
        responses = b.responses("ScoreBatches", requests)
        time.sleep(0.05)
    outcomes = [response.error.reason or response.verdict for response in responses]
    # The first cannot start again if the second has overtaken it.
    assert outcomes in ([NEW, DUPLICATE], ["collection_reloaded", NEW])
    assert agree([b, a], lambda client: client.ids(name)) == ["ab"[outcomes.index(NEW)]]


def test_of_simultaneous_creations_and_deletions_one_takes_effect(clients, name):
    with ThreadPoolExecutor(3) as pool:
        made = pool.map(lambda n: succeeds(lambda: clients[n].create(name, threshold=n)), range(3))
        assert sorted(made) == [False, False, True]
        dropped = pool.map(lambda client: succeeds(lambda: client.drop(name)), clients)
        assert sorted(dropped) == [False, False, True]


def test_the_default_collection_is_shared_and_deleting_it_empties_it(clients):
    a, b, c = clients
    a.put_one(id="old", hash=some_hash("a"))
    b.drop("default")
    assert b.count() == 0
    assert c.score(id="new", hash=some_hash("a"), remember=True).remembered
    assert agree([c, a, b], lambda client: client.ids()) == ["new"]


def test_an_owner_with_many_references_is_deleted_everywhere(clients, name):
    clients[0].create(name)
    references = [pb.Reference(id=str(n), hash=some_hash(n), owner="o") for n in range(5000)]
    clients[1].put([*references, pb.Reference(id="kept", hash=some_hash("kept"))], name)
    assert clients[0].delete(collection=name, owner="o") == 5000
    assert agree(clients, lambda client: client.ids(name)) == ["kept"]


def test_what_expires_is_removed_once_and_stays_gone(servers, clients, name):
    a, b, c = clients
    a.create(name, ttl_seconds=1)
    b.put([pb.Reference(id=str(n), hash=some_hash(n), payload=b"x") for n in range(50)], name)
    commits = total(servers, "lookalike_commits_total")

    def stored_bytes(server):
        return Scrape(server).total("lookalike_collection_stored_bytes", collection=name)

    wait_until(lambda: c.count(name) == 0 and not any(map(stored_bytes, servers)), "they expire")
    assert total(servers, "lookalike_commits_total") == commits + 1
    assert c.update(name, "ttl_seconds").reference_count == 0


def test_replicas_wait_for_the_database_and_are_ready_only_while_they_have_it(cluster, launcher):
    flags = ("--store", launcher.database.url, "--max-lag", "500ms", *HTTP)
    cluster.stop()
    servers = [launcher.spawn(*flags, "--transport", each) for each in ("grpc-core", "nghttp2")]
    impatient = launcher.spawn(*flags)
    for server in (*servers, impatient):
        server.wait_for_log("waiting for the database")
    impatient.stop()

    def statuses(path):
        return [fetch(http_address(server), path)[0] for server in servers]

    def await_health(status):
        for watch in watches:
            assert any(update.status == status for update in watch)

    assert (statuses("/healthz"), statuses("/readyz")) == ([200, 200], [503, 503])
    cluster.start()
    for server in servers:
        server.wait_until_ready()
    watches = [
        HealthStub(server.client.channel).Watch(HealthCheckRequest(), timeout=TIMEOUT_SECONDS)
        for server in servers
    ]
    await_health(HealthCheckResponse.SERVING)
    a, b = (server.client for server in servers)
    a.put_one(id="a", hash=some_hash("a"))

    cluster.stop()
    await_health(HealthCheckResponse.NOT_SERVING)
    assert (statuses("/healthz"), statuses("/readyz")) == ([200, 200], [503, 503])
    refusals = [
        ("replica_lagging", lambda: a.score(hash=some_hash("a"))),
        ("replica_lagging", a.list_collections),
        ("database_unavailable", lambda: a.score(id="b", hash=some_hash("a"), remember=True)),
        ("database_unavailable", lambda: a.set_payload("a", b"", "absent")),
        ("database_unavailable", lambda: a.create("new")),
    ]
    for reason, call in refusals:
        with fails(Code.UNAVAILABLE) as failure:
            call()
        assert failure.reason == reason
    scrape = Scrape(servers[0])
    assert scrape.total("lookalike_replica_max_lag_seconds") == 0.5
    assert scrape.total("lookalike_replica_lag_seconds") >= 0.5
    assert scrape.total("lookalike_database_errors_total") > 0

    cluster.start()
    await_health(HealthCheckResponse.SERVING)
    assert b.score(id="b", hash=some_hash("a"), remember=True).matches[0].id == "a"
    assert total(servers, "lookalike_replica_reloads_total") == 0


def test_after_a_restore_nothing_of_the_lost_state_is_served(cluster, launcher):
    servers = launcher.replicas(2, *HTTP, *PATIENT)
    a, b = (server.client for server in servers)
    a.put_one(id="kept", hash=some_hash("kept"))
    cluster.snapshot()
    wait_until(lambda: succeeds(lambda: a.create("lost")), "the database is back")
    a.put_one(id="lost", thumbnail=picture("lost"), payload=b"lost")

    def payload_on_b(id):
        """Until it has reconnected, it answers from its own index."""
        wait_until(lambda: succeeds(lambda: b.get(id)), "the other replica follows")
        return b.get(id).payload

    assert payload_on_b("lost") == b"lost"
    with servers[1].paused():
        cluster.restore()
        # It gets the same position, and its commit the same number.
        again = {"id": "again", "thumbnail": picture("again"), "payload": b"again"}
        wait_until(lambda: succeeds(lambda: a.put_one(**again)), "the database is back")
    assert payload_on_b("again") == b"again"
    assert a.ids() == b.ids() == ["kept", "again"]
    assert agree([a, b], lambda client: len(client.list_collections())) == 1
    response = b.score(thumbnail=near_copy(picture("again"), 0), with_details=True)
    assert graded(response)[1][0] == ("again", "same")
    assert response.matches[0].payload == b"again"
    assert total(servers, "lookalike_replica_reloads_total") == 2


def test_a_replica_that_the_log_has_left_behind_loads_afresh(
    servers, clients, name, module_launcher
):
    a, b, _ = clients
    a.create(name)
    b.put_one(name, id="a", hash=some_hash("a"))
    with servers[1].paused():
        a.delete(["a"], name)
        a.put_one(name, id="b", hash=some_hash("b"))
        module_launcher.database.sql("DELETE FROM change")
        call = begin_score(b, collection=name, id="c", hash=some_hash("b"), remember=True)
    assert graded(call.result()) == ("duplicate", [("b", "unverified")])
    servers[1].wait_for_log(f'collection "{name}" is being loaded afresh')
    assert b.ids(name) == ["b"]


def test_the_store_flag_overrides_variables_and_hides_its_password(launcher):
    url = f"{launcher.database.url}&password=not-for-ps"
    server = launcher.start("--store", url, env={"LOOKALIKE_DATA": launcher.data})
    assert b"not-for-ps" not in Path(f"/proc/{server.process.pid}/cmdline").read_bytes()
    server.client.put_one(id="a", hash=some_hash("a"))
    variables = {"LOOKALIKE_STORE": url, "LOOKALIKE_DATA": launcher.data}
    assert launcher.start(env=variables).client.ids() == ["a"]
    assert launcher.in_memory(env=variables).client.ids() == []
    assert not launcher.data.exists()
    assert "not-for-ps" not in server.log


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--store", "URL", "--memory"], "--store and --memory contradict"),
        (["--store", "URL", "--data", "folder"], "--store and --data contradict"),
        (["--store", "URL", "--backup", "folder"], "--backup copies a data folder"),
        (["--store", "URL", "--max-lag", "0"], "--max-lag"),
        (["--store", "password=secret"], "begins with postgresql://"),
        (["--data", "URL"], "give a database's URL to --store"),
        (["--data", " URL"], "give a database's URL to --store"),
        (["URL"], "is not a known flag"),
        (["--stor=URL"], '"--stor=postgresql://*'),
        (["--stor=URL" + "x" * 2000], '"--stor=postgresql://*'),
        (["--max-lag", "URL"], "it must be a time"),
    ],
)
def test_flags_that_do_not_go_with_a_database_are_refused(launcher, flags, complaint):
    url = f"postgresql://user:secret@/absent?host={launcher.folder}"
    result = launcher.run(*(flag.replace("URL", url) for flag in flags))
    assert result.returncode == 2
    assert complaint in result.stderr
    assert "secret" not in result.stderr
