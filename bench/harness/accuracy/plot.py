"""Draws the share found against the wrong pairs, over thresholds, as SVG."""

import math
from collections.abc import Sequence
from html import escape

from .edits import EDITS
from .outcome import Outcome

WIDTH, HEIGHT = 900, 500
LEFT, RIGHT, TOP, BOTTOM = 64, 640, 44, 440
DECADES = 6
# Okabe and Ito's colours, which the colour-blind can tell apart.
COLOURS = ("#d55e00", "#0072b2", "#009e73", "#56b4e9", "#e69f00", "#cc79a7", "#777777", "#000000")


def place(wrong: int, found: float) -> tuple[float, float]:
    """Logarithmic, with no wrong pair half a decade to the left of one."""
    decades = 0.5 + math.log10(wrong) if wrong else 0
    x = LEFT + (RIGHT - LEFT) * decades / (DECADES + 0.5)
    return round(x, 1), round(BOTTOM - (BOTTOM - TOP) * found, 1)


def label(x: float, y: float, words: str, anchor: str = "middle") -> str:
    return f'<text x="{x}" y="{y}" dy="0.35em" text-anchor="{anchor}">{escape(words)}</text>'


def axes(pairs: int) -> list[str]:
    parts = [
        label(LEFT, 20, f"Share of copies found: {len(EDITS)} edits, both directions", "start"),
        label((LEFT + RIGHT) / 2, BOTTOM + 40, f"Wrong pairs, of {pairs:,}"),
    ]
    for wrong in (0, *(10**power for power in range(DECADES + 1))):
        x, _ = place(wrong, 0)
        parts.append(f'<path d="M{x} {TOP}V{BOTTOM}" stroke="#ddd"/>')
        parts.append(label(x, BOTTOM + 16, f"{wrong:,}"))
    for tenths in range(11):
        _, y = place(0, tenths / 10)
        parts.append(f'<path d="M{LEFT} {y}H{RIGHT}" stroke="#ddd"/>')
        parts.append(label(LEFT - 12, y, f"{tenths / 10:.1f}", "end"))
    return parts


def curve(outcome: Outcome, colour: str, legend_y: int, dashed: bool) -> list[str]:
    method = outcome.method
    points = [
        place(int(outcome.wrong[threshold]), outcome.found(threshold, EDITS))
        for threshold in range(method.horizon + 1)
    ]
    stroke = f'fill="none" stroke="{colour}" stroke-width="2"' + ' stroke-dasharray="6 3"' * dashed
    shown = " ".join(f"{x},{y}" for x, y in points[max(outcome.clean_threshold, 0) :])
    parts = [
        f'<polyline points="{shown}" {stroke} clip-path="url(#plot)"/>',
        f'<path d="M{RIGHT + 16} {legend_y}h26" {stroke}/>',
        label(RIGHT + 48, legend_y, method.name, "start"),
    ]
    x, y = points[method.threshold]
    if x <= RIGHT:
        parts.append(f'<circle cx="{x}" cy="{y}" r="4.5" fill="{colour}"/>')
    return parts


def plot(ours: Sequence[Outcome], peers: Sequence[Outcome]) -> str:
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" '
        'font-family="sans-serif" font-size="13">',
        f'<clipPath id="plot"><rect width="{RIGHT}" height="{HEIGHT}"/></clipPath>',
        f'<rect width="{WIDTH}" height="{HEIGHT}" fill="white"/>',
        *axes(int(ours[0].unlike_originals[-1] + ours[0].unlike_copies[-1])),
    ]
    for index, (outcome, colour) in enumerate(zip([*ours, *peers], COLOURS, strict=False)):
        parts += curve(outcome, colour, TOP + 8 + 24 * index, dashed=index >= len(ours))
    parts.append(label(RIGHT + 16, BOTTOM - 8, "A dot marks the default threshold.", "start"))
    return "\n".join([*parts, "</svg>\n"])
