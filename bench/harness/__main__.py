"""The command line of bench/run."""

import argparse
import dataclasses
import itertools
import json
import os
import platform
import shlex
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

import grpc

from .benchmarks import (
    accuracy,
    dedupe,
    dedupe_scale,
    formats,
    gateway,
    ghz,
    hashing,
    json_workloads,
    outside,
    outside_scale,
    overload,
    replicas,
    report_page,
    robust_scale,
    sandbox,
    scopes,
    search,
    soak,
    spark,
    store,
    tables,
    targets,
    verify_accuracy,
    verify_cost,
    versus,
    versus_sql,
    wrong_matches,
)
from .benchmarks.versus_runs import SERVERS, describe_peers
from .library import kernel_level
from .pictures import HALVES
from .report import Table
from .session import Session
from .system import (
    BUILD,
    PROGRAMS,
    RESULTS,
    ROOT,
    BenchError,
    Skipped,
    cpu_list,
    field,
    file_system,
    first_line,
    running_on,
)
from .training import fit

BENCHMARKS: dict[str, Callable[[Session], list[Table]]] = {
    **versus.BENCHMARKS,
    "versus-bulk": overload.run_bulk,
    **json_workloads.BENCHMARKS,
    "versus-targets": targets.run_summary,
    **ghz.BENCHMARKS,
    "overload": overload.run,
    **hashing.BENCHMARKS,
    **formats.BENCHMARKS,
    "sandbox": sandbox.run,
    **search.BENCHMARKS,
    **dedupe.BENCHMARKS,
    **dedupe_scale.BENCHMARKS,
    "report": report_page.run,
    **tables.BENCHMARKS,
    "spark": spark.run,
    **store.BENCHMARKS,
    "soak": soak.run,
    **replicas.BENCHMARKS,
    "replica-remember": versus_sql.run,
    **gateway.BENCHMARKS,
    **scopes.BENCHMARKS,
    **verify_accuracy.BENCHMARKS,
    **verify_cost.BENCHMARKS,
    **outside.BENCHMARKS,
    "outside-scale": outside_scale.run,
    "fit-verifier": fit.run,
    "accuracy": accuracy.run,
    "robust-scale": robust_scale.run,
    "wrong-matches": wrong_matches.run,
}
VERSUS = [*versus.BENCHMARKS, "versus-bulk", *json_workloads.BENCHMARKS, "versus-targets"]
# These take the longest, or have no headline target.
SECONDARY = (
    "versus-open-streams",
    "versus-steady",
    "versus-ladder",
    "versus-million-tail",
    "versus-small",
)


def describe(session: Session, kernels: str) -> dict[str, str]:
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    compiler = field(BUILD / "CMakeCache.txt", "CMAKE_C_COMPILER:")
    packages = ("ImageHash", "pillow", "pdqhash", "faiss-cpu", "numpy", "scipy", "grpcio")
    commit = first_line("git", "-C", ROOT, "describe", "--always", "--dirty")
    return {
        "CPU": f"{field(Path('/proc/cpuinfo'), 'model name')}, {os.cpu_count()} cores",
        "memory": f"{memory:.0f} GiB",
        "system": f"Linux {platform.release()}, stores on {file_system(session.scratch)}",
        "load average before the run": f"{os.getloadavg()[0]:.2f}",
        "cores": f"server on {cpu_list(session.server_cpus)}, "
        f"load on {cpu_list(session.load_cpus)}",
        "server": f"{first_line(PROGRAMS / 'lookaliked', '--version')}, commit {commit}",
        **({"its flags": " ".join(session.server_flags)} if session.server_flags else {}),
        "kernels": kernels,
        "compiler": first_line(compiler, "--version"),
        "gRPC C interface (29 is gRPC 1.51)": first_line("pkg-config", "--modversion", "grpc"),
        "SQLite": first_line("pkg-config", "--modversion", "sqlite3"),
        "Python": ", ".join(
            [platform.python_version(), *(f"{name} {version(name)}" for name in packages)]
        ),
        "thumbnails": session.pictures.source,
    }


def numbers(argument: str) -> tuple[int, ...]:
    return tuple(map(int, argument.split(",")))


def parse_arguments() -> argparse.Namespace:
    cpus = sorted(os.sched_getaffinity(0))
    listing = "\n".join(f"  {name:21}{run.__doc__}" for name, run in BENCHMARKS.items())
    parser = argparse.ArgumentParser(
        prog="bench/run",
        description="Runs benchmarks, and prints Markdown. docs/performance.md gives the methods.",
        epilog=f"benchmarks:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add(
        "names",
        nargs="*",
        metavar="NAME",
        help="or all, verify, cost, gateway, replicas, headline or versus (default)",
    )
    add("--quick", action="store_true", help="small sizes: checks the harness, not the targets")
    add(
        "--references",
        type=Path,
        metavar="FILE",
        help="4096-byte thumbnails; default: the test data's, or seeded",
    )
    add("--queries", type=Path, metavar="FILE", help="the same, to score")
    add("--photos", type=Path, metavar="DIR", help="no two alike; default: the test data's")
    add("--seed", type=int, default=1, metavar="N", help="of the edits and the hard cases")
    add("--half", choices=HALVES, default="report", help="of the pictures; default: report")
    add("--rates", type=numbers, default=(1000, 2000, 4000), metavar="N,N", help="for latency")
    add("--soak-seconds", type=int, metavar="N", help="default: 600, or 30 with --quick")
    add("--soak-cgroup", type=Path, metavar="DIR", help="a memory cgroup to run its server in")
    add("--server-cpus", type=numbers, default=cpus[-1:], metavar="N,N", help="default: the last")
    add("--load-cpus", type=numbers, metavar="N,N", help="default: the others")
    add("--server-flags", type=shlex.split, default=[], metavar="TEXT", help="more for lookaliked")
    add(
        "--servers",
        type=lambda text: tuple(text.split(",")),
        default=tuple(SERVERS),
        metavar="A,B",
        help=f"to compare; default: {','.join(SERVERS)}",
    )
    # The machine's speed can change by a third between two turns, and the margins are less.
    add("--turns", type=int, default=8, metavar="N", help="in each run of a throughput; default: 8")
    add("--scratch", type=Path, default=BUILD, metavar="DIR", help="where temporary stores go")
    arguments = parser.parse_args()

    groups = {
        "all": list(BENCHMARKS),
        "versus": [name for name in VERSUS if name != "versus-short-ladder"],
        "headline": [name for name in VERSUS if name not in SECONDARY],
        "verify": list(verify_accuracy.BENCHMARKS),
        "cost": list(verify_cost.BENCHMARKS),
        "replicas": [name for name in BENCHMARKS if name.startswith("replica-")],
        "gateway": [*gateway.BENCHMARKS, *scopes.BENCHMARKS],
    }
    choices = [*groups, *BENCHMARKS]
    for name in set(arguments.names) - set(choices):
        parser.error(f"there is no benchmark {name}; choose from {', '.join(choices)}")
    names = (groups.get(name, [name]) for name in arguments.names or ["versus"])
    arguments.names = list(dict.fromkeys(itertools.chain(*names)))
    if "rust" not in arguments.servers or not set(arguments.servers) <= set(SERVERS):
        parser.error(f"--servers takes rust, and any others of {', '.join(SERVERS)}")
    if arguments.turns <= 0:
        parser.error("--turns must be positive")
    if min(arguments.rates) <= 0:
        parser.error("rates must be positive")
    if arguments.soak_seconds is not None and arguments.soak_seconds < soak.MIN_SECONDS:
        parser.error(f"a soak takes at least {soak.MIN_SECONDS} seconds")
    others = set(cpus) - set(arguments.server_cpus)
    arguments.load_cpus = arguments.load_cpus or others or cpus
    if not {*arguments.server_cpus, *arguments.load_cpus} <= set(cpus):
        parser.error(f"the usable CPUs are {cpu_list(cpus)}")
    return arguments


def run_benchmark(session: Session, name: str, show: Callable[[str], None]) -> dict[str, object]:
    print(f"==> Running {name}", file=sys.stderr)
    start = time.perf_counter()
    try:
        tables = BENCHMARKS[name](session)
    except Skipped as reason:
        show(f"{name} was skipped: {reason}\n")
        return {"skipped": str(reason)}
    except Exception as error:
        # Even a fault in the harness must not cost a long run its other benchmarks.
        if not isinstance(error, BenchError | OSError | grpc.RpcError):
            traceback.print_exc()
        show(f"**{name} failed:** {error}\n")
        return {"failed": str(error)}
    seconds = time.perf_counter() - start
    for table in tables:
        show(table.markdown())
    print(f"==> {name} took {seconds:.0f} s", file=sys.stderr)
    return {"seconds": seconds, "tables": tables}


def strict_json(record: object) -> str:
    """With null for what is infinite or not a number, which JSON cannot hold."""
    loose = json.dumps(record, default=dataclasses.asdict)
    return json.dumps(json.loads(loose, parse_constant=lambda _: None), indent=1)


def run_session(session: Session, names: list[str]) -> bool:
    file = RESULTS / time.strftime("%Y%m%d-%H%M%S.json")
    file.parent.mkdir(exist_ok=True)

    def show(markdown: str) -> None:
        print(markdown, flush=True)
        with file.with_suffix(".md").open("a") as copy:
            print(markdown, file=copy)

    setting = describe(session, kernel_level())
    if set(names) & set(VERSUS):
        setting |= describe_peers(session)
    table = Table("Setting", ["what", "value"], [list(row) for row in setting.items()])
    if session.quick:
        table.notes.append("**A quick run: its sizes are not those that the targets are for.**")
    show(table.markdown())

    results: dict[str, dict[str, object]] = {}
    for name in names:
        results[name] = run_benchmark(session, name, show)
        record = {"quick": session.quick, "setting": setting, "results": results}
        file.write_text(strict_json(record))
    print(f"==> Saved {file}, and its tables beside it", file=sys.stderr)
    return not any("failed" in result for result in results.values())


def main() -> int:
    arguments = parse_arguments()
    # Unwinding is what stops the servers and removes their stores.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with (
            tempfile.TemporaryDirectory(prefix="scratch-", dir=arguments.scratch) as scratch,
            running_on(arguments.load_cpus),
        ):
            session = Session(
                quick=arguments.quick,
                scratch=Path(scratch).resolve(),
                server_cpus=frozenset(arguments.server_cpus),
                load_cpus=frozenset(arguments.load_cpus),
                server_flags=tuple(arguments.server_flags),
                servers=arguments.servers,
                turns=arguments.turns,
                references_file=arguments.references,
                queries_file=arguments.queries,
                rates=arguments.rates,
                soak_seconds=arguments.soak_seconds,
                soak_cgroup=arguments.soak_cgroup,
                photos_folder=arguments.photos,
                seed=arguments.seed,
                half=arguments.half,
            )
            return 0 if run_session(session, arguments.names) else 1
    except (BenchError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
