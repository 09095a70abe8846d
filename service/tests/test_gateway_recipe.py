"""The code in docs/gateway.md does what the page says."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import ROOT
from support.client import Client
from support.images import encode, photo

UPLOAD = encode(photo(0))


@pytest.fixture
def infer_once(server):
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/gateway.md").read_text(), re.DOTALL)
    names = {}
    exec(code, names)
    client = Client(server.address)
    client.create("tenant")
    yield lambda *arguments, **options: names["infer_once"](
        client.scorer, client.collections, "tenant", *arguments, **options
    )
    client.close()


def test_copies_that_arrive_together_run_the_model_once(infer_once):
    runs = []

    def upload(number):
        def infer():
            runs.append(number % 3)
            return b"result %d" % (number % 3)

        return infer_once(encode(photo(number % 3), "JPEG", quality=80 + number), infer)

    with ThreadPoolExecutor(6) as uploads:
        results = list(uploads.map(upload, range(12)))
    assert results == [b"result %d" % (number % 3) for number in range(12)]
    assert sorted(runs) == [0, 1, 2]


def test_another_caller_takes_over_from_one_that_died(infer_once):
    def die():
        raise SystemExit

    with pytest.raises(SystemExit):
        infer_once(UPLOAD, die, lease_ms=200)
    assert infer_once(UPLOAD, lambda: b"second") == b"second"
    assert infer_once(UPLOAD, die) == b"second"


def test_it_serves_when_the_server_is_down(server, infer_once):
    server.kill()
    assert infer_once(UPLOAD, lambda: b"computed") == b"computed"
