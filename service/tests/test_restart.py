"""What is stored outlives the process."""

import signal

import pytest

from support import stores
from support.pictures import picture, some_hash
from support.wire import Code, fails, nearest


@pytest.fixture(params=[signal.SIGTERM, signal.SIGKILL], ids=lambda by: by.name)
def restart(request, launcher):
    def restart(server):
        server.stop(request.param)
        return launcher.on_disk()

    return restart


def test_everything_comes_back(launcher, restart):
    server = launcher.on_disk()
    stores.fill(server.client)
    before = stores.contents(server.client)
    assert [len(references) for _, references in before] == [1, 5, 36, 0, 6]
    assert stores.contents(restart(server).client) == before


def test_a_retry_is_still_known(launcher, restart):
    server = launcher.on_disk()
    requests = [{"id": "a", "thumbnail": picture(0)}, {"id": "b", "hash": some_hash(0)}]
    assert not any(server.client.score(remember=True, **one).replayed for one in requests)
    client = restart(server).client
    assert all(client.score(remember=True, **one).replayed for one in requests)
    with fails(Code.ALREADY_EXISTS):
        client.score(id="a", thumbnail=picture(1), remember=True)
    assert client.count() == 2


def test_new_references_are_newest_and_inherit_nothing_from_deleted_ones(launcher, restart):
    hash = some_hash(0)
    server = launcher.on_disk()
    server.client.put_one(id="z", hash=hash)
    server.client.put_one(id="deleted", hash=hash, payload=b"old", sha256=bytes(32))
    server.client.delete(["deleted"])

    server = restart(server)
    server.client.put_one(id="a", hash=hash)

    client = restart(server).client
    assert nearest(client.score(hash=hash)) == [("z", 0), ("a", 0)]
    assert (client.get("a").payload, client.get("a").sha256) == (b"", b"")
