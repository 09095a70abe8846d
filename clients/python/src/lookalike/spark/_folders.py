"""Reads a folder through Spark, taking the files that `lookalike dedupe` would."""

import os
import re
import stat
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from lookalike import _core
from lookalike.spark._frames import ANY_FILES

_MOST_FILE_BYTES = 1 << 30
# Spark reads a file whole into its heap, so the driver first looks at the start of a larger one.
_MOST_UNSEEN_BYTES = 1 << 24
_START_BYTES = 512
_FILE_SYSTEM = {
    # The usual one looks for checksum files, and fails at a name with a colon.
    "fs.file.impl": "org.apache.hadoop.fs.RawLocalFileSystem",
    "fs.file.impl.disable.cache": "true",
}
_LISTING = {
    "recursiveFileLookup": "true",
    # Spark would pass over names that start with a dot or an underscore.
    "ignoredPathSegmentRegex": "",
}
# It lists these all the same, but does not read them.
_RESERVED_NAMES = "_metadata", "_common_metadata"
_BAD_NAME = "Spark cannot read a file of this name"


def _locate(spark: SparkSession, path: str) -> tuple[Any, Any]:
    """Hadoop's file system, and its whole path."""
    hadoop = spark._jvm.org.apache.hadoop
    settings = hadoop.conf.Configuration(spark._jsc.hadoopConfiguration())
    for name, value in _FILE_SYSTEM.items():
        settings.set(name, value)
    located = hadoop.fs.Path(path)
    system = located.getFileSystem(settings)
    return system, system.makeQualified(located)


def exists(spark: SparkSession, path: str) -> bool:
    """Trying to read it would log a stack trace."""
    system, located = _locate(spark, path)
    return bool(system.exists(located))


def as_pattern(spark: SparkSession, path: str) -> str:
    """Spark takes every path for a glob. One that exists is meant as it stands."""
    escaped = re.sub(r"[][{}*?\\]", r"\\\g<0>", path)
    return escaped if escaped != path and exists(spark, path) else path


def list_files(spark: SparkSession, path: str) -> DataFrame:
    reader = spark.read.format("binaryFile").options(**_FILE_SYSTEM, **_LISTING)
    return reader.load(as_pattern(spark, path))


def _is_picture(path: str, start: bytes = b"") -> bool:
    return _core.is_picture_file(os.fsencode(path), memoryview(start))


def _start_of(spark: SparkSession, path: str) -> bytes:
    system, located = _locate(spark, path)
    stream = system.open(located)
    try:
        return bytes(stream.readNBytes(_START_BYTES))
    finally:
        stream.close()


def _local_fault(path: str) -> str | None:
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            return "this is a pipe, a socket or a device, not a plain file"
        os.close(os.open(path, os.O_RDONLY))
    except OSError as error:
        return f"cannot be read: {error.strerror}"
    return None


def _walk(spark: SparkSession, folder: str) -> dict[str, str | None] | None:
    """The files of a local folder, and why each cannot be read. Spark's own listing follows links
    to folders, and says nothing of what it cannot name or reach."""
    url = _locate(spark, folder)[1].toString()
    if not url.startswith("file:") or not os.path.isdir(root := url.removeprefix("file:")):
        return None
    paths = (os.path.join(parent, name) for parent, _, names in os.walk(root) for name in names)
    return {f"file:{path}": _local_fault(path) for path in paths}


def _fault(path: str, size: int) -> str | None:
    if os.path.basename(path).startswith(_RESERVED_NAMES) and size == 0:
        return _BAD_NAME
    if size > _MOST_FILE_BYTES:
        return "the file is over 1 GiB"
    return "the file is empty (0 bytes)" if size == 0 else None


def read_files(files: DataFrame, folder: str) -> tuple[DataFrame, DataFrame]:
    """The files that may be pictures; and the verdicts of the pictures that cannot be read."""
    spark = files.sparkSession
    urls = {unquote(url): url for url in (u.replace(":///", ":/", 1) for u in files.inputFiles())}
    # An empty file has no row.
    sizes = dict(files.select("path", "length").collect())
    walked = _walk(spark, folder)
    faults = dict.fromkeys(urls) if walked is None else walked
    for path, fault in faults.items():
        faults[path] = fault or (_fault(path, sizes.get(path, 0)) if path in urls else _BAD_NAME)

    def is_read(path: str, size: int) -> bool:
        if path not in faults or faults[path]:
            return False
        is_cheap = size <= _MOST_UNSEEN_BYTES
        return is_cheap or _is_picture(path) or _is_picture(path, _start_of(spark, path))

    # Unlike a condition on `path`, this one is applied before a file is opened.
    if skipped := [urls[path] for path, size in sizes.items() if not is_read(path, size)]:
        files = files.where(~files["_metadata.file_path"].isin(skipped))
    image = files["content"].alias("image", metadata={ANY_FILES: True})
    errors = [
        {"id": os.fsencode(path).decode(errors="replace"), "verdict": "error", "error": fault}
        for path, fault in faults.items()
        if fault and _is_picture(path)
    ]
    schema = pa.schema(dict.fromkeys(("id", "verdict", "error"), pa.string()))
    unread = spark.createDataFrame(pa.Table.from_pylist(errors, schema))
    return files.select(files["path"].alias("id"), image), unread
