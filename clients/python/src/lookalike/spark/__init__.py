"""Dedupe on Apache Spark, with the verdicts of `lookalike dedupe`."""

try:
    from lookalike.spark._frames import dedupe
except ModuleNotFoundError as error:
    if error.name in ("pyarrow", "pyspark"):
        error.add_note("lookalike.spark needs the extra `spark`: pip install '.[spark]'")
    raise

__all__ = ["dedupe"]
