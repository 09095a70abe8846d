"""Latency percentiles."""

from collections.abc import Sequence

import numpy as np


def percentile_ms(latencies_ns: Sequence[int], percent: float) -> float:
    """A latency that was really seen, never one between two samples."""
    return float(np.percentile(latencies_ns, percent, method="inverted_cdf")) / 1e6


def is_supported(samples: int, percent: float) -> bool:
    """Whether at least ten samples lie beyond the percentile."""
    return round(samples * (100 - percent), 6) >= 1000
