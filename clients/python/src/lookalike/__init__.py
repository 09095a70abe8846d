"""Perceptual hashes, near-duplicate search, and a client for the Lookalike server."""

from importlib import import_module
from pkgutil import extend_path
from typing import TYPE_CHECKING

# Code that protoc generates from the contract is in lookalike.v1, which this package must not hide.
__path__ = extend_path(__path__, __name__)

# Each name is imported when it is first used, so that nobody waits for gRPC or NumPy without need.
_NAMES_BY_MODULE = {
    "client": ["AsyncClient", "Client"],
    "errors": ["LookalikeError"],
    "results": ["Match", "Verdict"],
}
_MODULES = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}

__all__ = ["AsyncClient", "Client", "LookalikeError", "Match", "Verdict"]

if TYPE_CHECKING:
    from lookalike.client import AsyncClient, Client
    from lookalike.errors import LookalikeError
    from lookalike.results import Match, Verdict
else:

    def __getattr__(name: str) -> object:
        if name in _NAMES_BY_MODULE:
            return import_module(f"lookalike.{name}")
        if name not in _MODULES:
            raise AttributeError(f"module 'lookalike' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"lookalike.{_MODULES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
