"""The tables of the accuracy benchmarks."""

from collections.abc import Mapping, Sequence

from ..report import Table, Target, above, at_least, at_most
from .edits import EDITS, EVERYDAY, MILD
from .outcome import BOTH, COPY_FIRST, ORIGINAL_FIRST, FamilyOutcome, Outcome, Tally

TAIL_COUNTS = (1, 10, 100, 1000)


def within(pairs: Tally, threshold: int) -> int:
    return int(pairs[threshold]) if threshold >= 0 else 0


def shares(title: str, outcomes: Sequence[Outcome], thresholds: Sequence[int]) -> Table:
    table = Table(title, ["edit", *(outcome.method.name for outcome in outcomes)])
    columns = list(zip(outcomes, thresholds, strict=True))
    table.rows.append(["threshold", *(str(each) if each >= 0 else "none" for each in thresholds)])
    groups = {edit: [edit] for edit in EDITS}
    groups[f"**the first {len(EVERYDAY)}**"] = list(EVERYDAY)
    groups[f"**all {len(EDITS)}**"] = list(EDITS)
    for name, edits in groups.items():
        found = [
            [
                outcome.found(threshold, edits, direction)
                for direction in (ORIGINAL_FIRST, COPY_FIRST)
            ]
            for outcome, threshold in columns
        ]
        table.rows.append([name, *(f"{first:.3f} / {second:.3f}" for first, second in found)])
        table.data.append({"edit": name, "found": found})
    first = outcomes[0]
    table.rows += [
        [f"wrong, of {first.unlike_originals[-1]:,} pairs of originals"]
        + [f"{within(each.unlike_originals, threshold):,}" for each, threshold in columns],
        [f"wrong, of {first.unlike_copies[-1]:,} pairs of a copy and another original"]
        + [f"{within(each.unlike_copies, threshold):,}" for each, threshold in columns],
    ]
    table.notes.append("Each share is with the original stored first / with the copy stored first.")
    return table


def tail_cells(pairs: Tally, horizon: int) -> str:
    distances = (int(pairs.searchsorted(count)) for count in TAIL_COUNTS)
    return ", ".join(str(each) if each <= horizon else f">{horizon}" for each in distances)


def tails(outcomes: Sequence[Outcome]) -> Table:
    columns = ["method", "default threshold", "two originals", "a copy and another original"]
    table = Table("The 1st, 10th, 100th and 1,000th nearest of the unlike pairs", columns)
    for outcome in outcomes:
        method, kinds = outcome.method, (outcome.unlike_originals, outcome.unlike_copies)
        table.rows.append(
            [method.name, str(method.threshold), *(tail_cells(k, method.horizon) for k in kinds)]
        )
        seen = range(method.horizon + 1)
        table.data.append(
            {
                "method": method.name,
                "originals_within": outcome.unlike_originals[seen].tolist(),
                "copies_within": outcome.unlike_copies[seen].tolist(),
                "found": [outcome.found(threshold, EDITS) for threshold in seen],
            }
        )
    return table


def families(
    title: str, results: Mapping[str, Sequence[FamilyOutcome]], thresholds: Mapping[str, int]
) -> Table:
    table = Table(title, ["family", *thresholds])
    for family, outcomes in results.items():
        cells = [
            f"{within(each.unlike, threshold):,} / {within(each.copies, threshold)}"
            for each, threshold in zip(outcomes, thresholds.values(), strict=True)
        ]
        table.rows.append([family, *cells])
    sample = next(iter(results.values()))[0]
    table.notes.append(
        f"Wrong pairs, of {sample.unlike[-1]:,} / resized and re-encoded copies found, "
        f"of {sample.copies[-1]}."
    )
    return table


class Targets(Table):
    """The robust hash at its default threshold."""

    def __init__(self, title: str, robust: Outcome) -> None:
        super().__init__(title, ["case", "measured", "target", "result"])
        threshold = robust.method.threshold
        self._share = robust.found(threshold, EDITS, BOTH)
        for words, direction in (("original", ORIGINAL_FIRST), ("copy", COPY_FIRST)):
            found = {edit: robust.found(threshold, [edit], direction) for edit in EVERYDAY}
            worst, worst_mild = (min(edits, key=found.__getitem__) for edits in (EVERYDAY, MILD))
            for case, value, bound in (
                (f"mean of the {len(EVERYDAY)} edits", sum(found.values()) / len(found), 0.95),
                (f"the worst of them ({worst})", found[worst], 0.85),
                (f"the worst of {', '.join(MILD)} ({worst_mild})", found[worst_mild], 0.995),
            ):
                target = at_least(bound) if direction == ORIGINAL_FIRST else None
                self.hold(f"{words} stored first: {case}", value, target)
        self.hold(f"mean of all {len(EDITS)} edits, both directions", self._share, at_least(0.88))
        self.hold("wrong pairs of originals", int(robust.unlike_originals[threshold]), at_most(0))
        wrong_copies = int(robust.unlike_copies[threshold])
        self.hold("wrong pairs of a copy and another original", wrong_copies, at_most(0))
        self.notes.append(f"{robust.method.name} at its default threshold, {threshold}.")

    def against(self, peers: Sequence[Outcome]) -> None:
        found = {peer.method.name: peer.found(peer.clean_threshold, EDITS) for peer in peers}
        best = max(found, key=found.__getitem__)
        case = f"mean of all edits, against the best peer with no wrong pair ({best})"
        self.hold(case, self._share, above(found[best]))

    def hold(self, case: str, value: float, target: Target | None) -> None:
        shown = f"{value:,}" if isinstance(value, int) else f"{value:.4f}"
        verdict = [target.words, target.result(value)] if target else ["", ""]
        self.rows.append([case, shown, *verdict])
        self.data.append({"case": case, "value": value})
