"""How the harness refuses to give a figure."""


class BenchError(Exception):
    """A benchmark could not run, or got a wrong answer."""


class Skipped(Exception):
    """A benchmark needs data that was not given."""


def require(condition: bool, problem: str) -> None:
    if not condition:
        raise BenchError(problem)
