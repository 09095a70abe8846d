"""What the black-box tests share."""

import os
from pathlib import Path

import pytest

pytest.register_assert_rewrite(
    *(f"support.{module.stem}" for module in Path(__file__).parent.glob("[a-z]*.py"))
)

ROOT = Path(__file__).resolve().parents[3]

# Tests start programs while calls are running, and grpcio's fork handlers can hang or log then.
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
# The tests provoke errors that the client library would otherwise log.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
