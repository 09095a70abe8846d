"""Seeded words and colours, and a font that every machine has: the one inside Pillow."""

import colorsys
from functools import cache
from random import Random

from PIL import ImageFont

Colour = tuple[int, int, int]

VOCABULARY = """
    a the the the of of and and to to in is it on for with as at by we you they not but from when
    that this all more will can one new time people year way day thing world life hand part child
    place week case point number group problem fact morning coffee meeting weekend question answer
    river garden window station market letter picture kitchen mountain evening library customer
    report order price change result service project account message delivery agreement experience
    make know take see come think look want give use find tell ask work feel try leave call finish
    good first last long great little other right high different small large early important finally
"""
WORDS = VOCABULARY.split()


@cache
def font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(max(size, 6))


def words(random: Random, least: int, most: int) -> str:
    return " ".join(random.choices(WORDS, k=random.randint(least, most)))


def line(random: Random, size: int, width: float) -> str:
    """As many words as fit the width, and at least one."""
    text = random.choice(WORDS)
    while font(size).getlength(longer := f"{text} {random.choice(WORDS)}") <= width:
        text = longer
    return text


def colour(random: Random, darkest: float = 0.3, lightest: float = 0.95) -> Colour:
    hue, saturation = random.random(), random.uniform(0.4, 1)
    red, green, blue = colorsys.hsv_to_rgb(hue, saturation, random.uniform(darkest, lightest))
    return round(red * 255), round(green * 255), round(blue * 255)
