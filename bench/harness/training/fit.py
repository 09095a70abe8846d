"""Fits the verifier's gradient-boosted trees to labelled pairs, and writes them as C."""

import json
import zlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
from numpy.typing import NDArray

from ..report import Table
from ..session import Session
from ..system import PROGRAMS, RESULTS, output_of
from .pairs import Pair, labelled_pairs
from .strangers import strangers

GROUPS = 16_000
# These two are as in core/verify/classifier.c.
DEPTH, TREES = 5, 800
# Of a leaf, for one unit of log odds.
LEAF_SCALE = 256
# The log odds that a copy needs. A wrong match costs a user more than a missed one.
MARGIN = 2.2
FOLDS = 4
# A copy under which less agrees was not registered, and shows nothing of what copies look like.
LEAST_AGREEMENT = 0.2

Flags = NDArray[np.bool_]
Scores = NDArray[np.float64]


@dataclass(frozen=True)
class Registrations:
    """A row for each, as measure_pairs prints them."""

    pairs: NDArray[np.int64]
    agreements: Scores
    measures: Scores

    def best(self, values: Scores, count: int) -> Scores:
        """For each of so many pairs, the greatest value of its registrations."""
        greatest = np.full(count, -np.inf)
        np.maximum.at(greatest, self.pairs, values)
        return greatest


def register(session: Session, folder: Path, pairs: Sequence[Pair]) -> Registrations:
    def measure(numbers: NDArray[np.int64]) -> Scores:
        listed = session.scratch / f"pairs-{numbers[0]}.tsv"
        listed.write_text("".join(f"{pairs[at].query}\t{pairs[at].reference}\n" for at in numbers))
        text = output_of(session.all_cpus, PROGRAMS / "measure_pairs", folder, listed)[0]
        rows = np.loadtxt(text.splitlines(), ndmin=2)
        rows[:, 0] += numbers[0]
        return rows

    with ThreadPoolExecutor(len(session.all_cpus)) as pool:
        rows = np.concatenate(list(pool.map(measure, np.array_split(np.arange(len(pairs)), 32))))
    return Registrations(rows[:, 0].astype(np.int64), rows[:, 1], rows[:, 2:])


def fit(measures: Scores, are_copies: Flags) -> lightgbm.Booster:
    parameters = {
        "objective": "binary",
        "max_depth": DEPTH,
        "num_leaves": 2**DEPTH,
        "learning_rate": 0.14,
        "feature_fraction": 0.5,
        "lambda_l2": 10,
        "deterministic": True,
        "force_col_wise": True,
        "verbose": -1,
    }
    return lightgbm.train(parameters, lightgbm.Dataset(measures, are_copies), TREES)


def tree_row(root: dict[str, Any], offset: float) -> str:
    """A branch that ends early is filled out with tests that lead to the same leaf."""
    level, measures, limits = [root], [], []
    for _ in range(DEPTH):
        measures += [node.get("split_feature", 0) for node in level]
        limits += [int(np.floor(node.get("threshold", 0))) for node in level]
        level = [node.get(side, node) for node in level for side in ("left_child", "right_child")]
    leaves = [round((node["leaf_value"] + offset) * LEAF_SCALE) for node in level]
    compact = json.dumps([measures, limits, leaves], separators=(",", ":"))
    return compact.replace("[", "{").replace("]", "}")


def source_lines(model: lightgbm.Booster) -> Iterator[str]:
    yield "/* Written by `bench/run fit-verifier`. Each line is a tree of classifier.c. */\n"
    for number, tree in enumerate(model.dump_model()["tree_info"]):
        yield tree_row(tree["tree_structure"], -MARGIN if number == 0 else 0) + ",\n"


def run(session: Session) -> list[Table]:
    """Fits the verifier's classifier to the tuning half, and cross-validates it"""
    folder, pairs = labelled_pairs(replace(session, half="tune"), session.size(GROUPS, 100))
    pairs += strangers(session, folder, pairs)
    found = register(session, folder, pairs)
    is_copy, kinds = np.array([p.is_copy for p in pairs]), np.array([p.kind for p in pairs])
    labels = is_copy[found.pairs]
    # A wrong registration of a copy is no example of either class.
    is_best = found.agreements >= found.best(found.agreements, len(pairs))[found.pairs]
    is_example = ~labels | (is_best & (found.agreements > LEAST_AGREEMENT))

    folds = np.array([zlib.crc32(pair.source.encode()) % FOLDS for pair in pairs])[found.pairs]
    scores = np.zeros(len(labels))
    for fold in range(FOLDS):
        chosen = is_example & (folds != fold)
        model = fit(found.measures[chosen], labels[chosen])
        scores[folds == fold] = model.predict(found.measures[folds == fold], raw_score=True)
    is_accepted = found.best(scores, len(pairs)) > MARGIN
    is_counted = found.best(is_example.astype(np.float64), len(pairs)) > 0

    columns = ["kind", "copies", "accepted, %", "lookalikes", "accepted, %"]
    table = Table("Pairs left to the classifier, with their source held out", columns)
    for kind in sorted(set(kinds)):
        groups = (is_accepted[is_counted & (kinds == kind) & (is_copy == v)] for v in (True, False))
        cells = (
            (f"{len(each):,}", f"{100 * each.sum() / max(len(each), 1):.1f}") for each in groups
        )
        table.rows.append([kind, *(cell for both in cells for cell in both)])
    output = RESULTS / "classifier_trees.inc"
    output.write_text("".join(source_lines(fit(found.measures[is_example], labels[is_example]))))
    table.notes.append(f"To use the trees, copy {output} to core/verify.")
    return [table]
