"""Reads vectors/hashes.tsv, and makes its pictures."""

import csv

import numpy as np

from support import ROOT

RECIPE = ("seed", "width", "height", "channels", "cell", "contrast")


def rows():
    with (ROOT / "vectors/hashes.tsv").open(newline="") as file:
        return list(csv.DictReader(file, delimiter="\t"))


def pixels_of(row):
    seed, width, height, channels, cell, contrast = (int(row[name]) for name in RECIPE)

    def byte(n):
        z = np.uint64(seed) + (n + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
        z = (z ^ z >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
        z = (z ^ z >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
        return z >> np.uint64(56)

    y, x, c = np.indices((height, width, channels), np.uint64)
    coarse = byte(2 * ((y // cell * width + x // cell) * channels + c))
    grain = byte(2 * ((y * width + x) * channels + c) + 1)
    samples = ((3 * coarse + grain) * contrast // 1020).astype(np.uint8)
    return samples if channels == 3 else samples[..., 0]
