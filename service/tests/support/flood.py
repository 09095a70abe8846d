"""A client for tests to kill: python -m support.flood ADDRESS CALL NAME [remember]

It prints an empty line when it is ready, and waits for its input to end. Then it streams until it
is killed, or for a bounded count, and prints the id of each answered request.
"""

import sys
from random import Random

from support.client import Client
from support.wire import pb


def main(address, call, name, mode=""):
    random = Random(name)
    requests = (
        pb.ScoreRequest(
            id=f"{name}-{n}", thumbnail=random.randbytes(4096), remember=mode == "remember"
        )
        for n in range(200_000)
    )
    print(flush=True)
    sys.stdin.read()
    for response in Client(address).responses(call, requests, per_message=16):
        assert not response.HasField("error"), response
        print(response.id, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
