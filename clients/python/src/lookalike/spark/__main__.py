"""Dedupes Parquet files or a folder of pictures on Spark, and writes the verdicts as Parquet."""

import argparse
import logging
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from py4j.protocol import Py4JJavaError  # type: ignore[import-not-found]
from pyspark.errors import AnalysisException, IllegalArgumentException
from pyspark.sql import DataFrame, Observation, SparkSession, functions

from lookalike.spark import dedupe
from lookalike.spark._folders import as_pattern, exists, list_files, read_files

_FORMATS = "files", "parquet"
_VERDICTS = "new", "duplicate", "featureless", "error"


def parse_arguments(words: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m lookalike.spark",
        description=__doc__,
        allow_abbrev=False,
        # Another would break the line that --script prints.
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("input", metavar="INPUT", help="a path or a URL that Spark can read")
    add("output", metavar="OUTPUT", help="a folder that does not exist yet")
    add("--input-format", choices=_FORMATS, help="default: parquet if INPUT has *.parquet files")
    add("--against", metavar="PATH", help="compare only with this set")
    add("--against-format", choices=_FORMATS)
    add(
        "--algorithm",
        choices=("phash", "pdq", "robust"),
        help="default: pdq for images without --threshold, and otherwise phash",
    )
    add(
        "--accept",
        choices=("same", "edited", "similar"),
        help="the loosest grade of a duplicate; default: edited",
    )
    add("--threshold", type=int, metavar="N", help="the greatest distance of a candidate")
    add("--decoding", choices=("displayed", "compatible"))
    add("--compatible", action="store_const", dest="decoding", const="compatible")
    add("--max-pixels", type=int, metavar="N")
    add("--id-column", metavar="NAME", help="of Parquet files; default: id")
    columns = parser.add_mutually_exclusive_group()
    columns.add_argument("--image-column", metavar="NAME", help="default: image")
    columns.add_argument("--hash-column", metavar="NAME", help="default: hash")
    add("--quality-column", metavar="NAME", help="beside hashes: below 10 is featureless")
    add("--notation", choices=("hex", "decimal"), default="hex", help="of hashes; default: hex")
    add("--partitions", type=int, metavar="N", help="the least number of tasks in a stage")
    add(
        "--script",
        action="version",
        version=str(Path(__file__).resolve()).replace("%", "%%"),
        help="print the file to give to spark-submit",
    )
    return parser.parse_args(words)


@contextmanager
def opening(path: str) -> Iterator[None]:
    """A path that the JVM refuses is a wrong argument."""
    try:
        yield
    except Py4JJavaError as error:
        raise ValueError(f"cannot open {path!r}: {error.java_exception.toString()}") from error
    except IllegalArgumentException as error:
        raise ValueError(f"cannot open {path!r}: {error}") from error


def read_parquet(spark: SparkSession, path: str, arguments: argparse.Namespace) -> DataFrame:
    frame = spark.read.parquet(as_pattern(spark, path))
    given = {name: getattr(arguments, f"{name}_column") for name in ("id", "image", "hash")}
    renamed = {column: name for name, column in given.items() if column}
    for column in renamed:
        if column not in frame.columns:
            raise ValueError(f"{path} has no column {column}: only {', '.join(frame.columns)}")
    taken = {*renamed.values(), *(("image", "hash") if given["image"] or given["hash"] else ())}
    # All at once, since one flag may name the column that is another's default.
    others = {column: "unused" for column in frame.columns if column.lower() in taken}
    return frame.toDF(*((others | renamed).get(column, column) for column in frame.columns))


def read(
    spark: SparkSession, path: str, form: str | None, arguments: argparse.Namespace
) -> tuple[DataFrame, DataFrame | None]:
    with opening(path):
        if form != "parquet":
            files = list_files(spark, path)
            if form == "files" or not any(url.endswith(".parquet") for url in files.inputFiles()):
                return read_files(files, path)
        return read_parquet(spark, path, arguments), None


def run(spark: SparkSession, arguments: argparse.Namespace) -> None:
    with opening(arguments.output):
        if exists(spark, arguments.output):
            raise ValueError(f"{arguments.output} exists already; name a new folder")
    frame, unread = read(spark, arguments.input, arguments.input_format, arguments)
    against = None
    if arguments.against is not None:
        against, _ = read(spark, arguments.against, arguments.against_format, arguments)
    names = "accept", "decoding", "max_pixels", "notation", "quality_column", "partitions"
    options = {name: getattr(arguments, name) for name in names}
    verdicts = dedupe(frame, arguments.algorithm, arguments.threshold, against=against, **options)
    if unread is not None:
        unread = unread.withColumn("cut_short", functions.lit(False))
        verdicts = verdicts.unionByName(unread, allowMissingColumns=True)
    observation = Observation()
    counts = (functions.count_if(verdicts["verdict"] == name).alias(name) for name in _VERDICTS)
    cut_short = functions.count_if("cut_short").alias("cut_short")
    verdicts.observe(observation, cut_short, *counts).write.parquet(arguments.output)
    summary = ", ".join(f"{observation.get[name]:,} {name}" for name in _VERDICTS)
    if count := observation.get["cut_short"]:
        summary += f"; {count:,} of the new ones were not fully verified: see the column cut_short"
    print(f"Wrote {arguments.output}: {summary}", file=sys.stderr)


def main(words: Sequence[str]) -> int:
    """A picture that cannot be read is a row of the output, and does not fail the job."""
    arguments = parse_arguments(words)
    # Spark would start whichever Python is first on the path, which may lack this package.
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    # Local Spark's 1 GB does not hold two files of 100 MB. Its own settings come before this.
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    os.environ.setdefault("SPARK_DRIVER_MEMORY", f"{max(1024, memory // 4 >> 20)}m")
    try:
        run(SparkSession.builder.appName("lookalike dedupe").getOrCreate(), arguments)
    except (AnalysisException, TypeError, ValueError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    logging.getLogger("lookalike.spark").addHandler(logging.StreamHandler())
    logging.getLogger("lookalike.spark").setLevel(logging.INFO)
    sys.exit(main(sys.argv[1:]))
