"""A published JSON workload: parse 200 orders and total their revenue, in C, Rust and Go."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from .. import peer_builds
from ..errors import require
from ..machine import output_of, running_on
from ..report import Figure, Table, interleave
from ..session import PROGRAMS, TEST_DATA, Session

ORDERS = 200
SEED = 42
CATEGORIES = ("electronics", "home", "toys", "books")
HUNDRED_RUNS = "5058491.00"
THREADS = 8
PUBLISHED = {"Rust": "121,256 a second, 7.9 KB", "Go": "29,528 a second, 61.7 KB"}
# What a program prints, the column for it, and how many of its units make one of the column's.
FIGURES = (
    ("runs_per_second", "runs a second", 1),
    ("p50_us", "p50, µs", 1),
    ("p95_us", "p95, µs", 1),
    ("bytes_per_run", "KB allocated a run", 1000),
)


def programs(session: Session, name: str) -> dict[str, Path]:
    """One workload's program, by language."""
    with running_on(session.all_cpus):
        return {
            "C": PROGRAMS / name,
            "Rust": peer_builds.build("rust") / name,
            "Go": peer_builds.build("go") / name,
        }


def splitmix64(state: int) -> Iterator[int]:
    while True:
        state = (state + 0x9E3779B97F4A7C15) % 2**64
        mixed = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        mixed = (mixed ^ mixed >> 27) * 0x94D049BB133111EB % 2**64
        yield mixed ^ mixed >> 31


def generate_orders() -> bytes:
    draws = splitmix64(SEED)
    orders = []
    for number in range(ORDERS):
        category, quantity, price, customer = (next(draws) for _ in range(4))
        # json.dumps would write 34.0 where the published file has 34.00.
        orders.append(
            f'{{"id":"ord-{number:06}","customer":"cust-{customer % 10000:04}",'
            f'"category":"{CATEGORIES[category % len(CATEGORIES)]}",'
            f'"qty":{1 + quantity % 9},"unit_price":{(99 + price % 9900) / 100:.2f}}}'
        )
    return f"[{','.join(orders)}]".encode()


def run(session: Session) -> list[Table]:
    """Parsing and totalling 200 orders, against Rust and Go"""
    file = session.scratch / "orders-200.json"
    file.write_bytes(generate_orders())
    if (original := TEST_DATA / file.name).is_file():
        require(file.read_bytes() == original.read_bytes(), f"the orders differ from {original}")

    def measure(program: Path, runs: int) -> dict[str, float]:
        flags = ("--orders", file, "--threads", THREADS, "--runs", runs)
        figures = json.loads(output_of(session.all_cpus, program, *flags)[0])
        total = figures["hundred_runs"]
        require(total == HUNDRED_RUNS, f"{program} sums to {total}, not {HUNDRED_RUNS}")
        return {name: figures[name] / scale for name, _, scale in FIGURES}

    sides = programs(session, "revenue")
    for program in sides.values():
        measure(program, 1)
    runs = session.size(250, 25)
    turns = {language: partial(measure, program, runs) for language, program in sides.items()}
    table = Table(
        f"The revenue of {ORDERS} orders: {THREADS} threads of {runs} runs, "
        f"on {len(session.all_cpus)} cores",
        ["language", *(column for _, column, _ in FIGURES), "published, on other hardware"],
    )
    for language, results in interleave(session.size(5, 1), turns).items():
        figures = [Figure(name, [each[name] for each in results], "") for name, _, _ in FIGURES]
        cells = [figure.unlabelled for figure in figures]
        table.rows.append([language, *cells, PUBLISHED.get(language, "")])
        table.data.append({"language": language, "figures": figures})
    table.notes.append(f"In each language, a hundred runs sum to {HUNDRED_RUNS}.")
    table.notes.append("C builds jansson's tree of every value; Rust and Go fill typed records.")
    return [table]
