"""What the tests of lookalike.spark share."""

import functools
import importlib.util
import os
import pickle
import random
import shutil

import pytest


def require_spark(java):
    """Call it before importing PySpark."""
    if importlib.util.find_spec("pyspark") is None or (java and shutil.which("java") is None):
        reason = "it needs a JDK, with which scripts/test installs PySpark"
        if os.environ.get("LOOKALIKE_REQUIRE_TOOLS"):
            pytest.fail(reason)
        pytest.skip(reason, allow_module_level=True)


class Partitions:
    """As much of an RDD as a job uses, in this process. As in Spark, what is shuffled is pickled,
    and arrives in any order."""

    def __init__(self, partitions, is_keyed=False):
        self.partitions = [list(partition) for partition in partitions]
        self.is_keyed = is_keyed

    @property
    def context(self):
        return self

    def union(self, others):
        if isinstance(others, list):
            return Partitions(part for other in others for part in other.partitions)
        assert self.is_keyed
        assert others.is_keyed
        pairs = zip(self.partitions, others.partitions, strict=True)
        return Partitions((left + right for left, right in pairs), True)

    def partitionBy(self, count, task_of):
        if self.is_keyed:
            assert count == len(self.partitions)
            return self
        partitions = [[] for _ in range(count)]
        items = self.collect()
        random.Random(len(items)).shuffle(items)
        for key, value in items:
            partitions[task_of(key)].append(pickle.loads(pickle.dumps((key, value))))
        return Partitions(partitions, True)

    def mapPartitionsWithIndex(self, function, keeps_keys=False):
        results = (function(at, iter(part)) for at, part in enumerate(self.partitions))
        return Partitions(results, self.is_keyed and keeps_keys)

    def mapPartitions(self, function, keeps_keys=False):
        return self.mapPartitionsWithIndex(lambda _, items: function(items), keeps_keys)

    def map(self, function):
        return self.mapPartitions(functools.partial(map, function))

    def flatMap(self, function):
        return self.mapPartitions(lambda items: (one for item in items for one in function(item)))

    def collect(self):
        return [item for partition in self.partitions for item in partition]

    def treeAggregate(self, zero, add, _):
        return functools.reduce(add, self.collect(), zero)

    def getNumPartitions(self):
        return len(self.partitions)

    def persist(self, _):
        return self

    def unpersist(self):
        pass
