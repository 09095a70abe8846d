"""Pages on one template, which hash alike."""

import random

from PIL import Image, ImageDraw, ImageFont

FONT = ImageFont.load_default(15)


def receipt(seed, last_digit=0):
    """Another seed has other items and prices. `last_digit` changes one character of the total."""
    draws = random.Random(seed)
    page = Image.new("L", (320, 420), 250)
    draw = ImageDraw.Draw(page)
    draw.ellipse((20, 10, 130, 100), 30)
    draw.rectangle((150, 30, 300, 60), 90)
    draw.polygon([(10, 410), (120, 340), (230, 410)], 60)
    draw.rectangle((250, 345, 310, 380), 140)
    for line in range(9):
        item = "".join(draws.choices("ABCDEFGHKLMNOPRSTUVZ", k=12))
        draw.text((20, 115 + 22 * line), item, 0, FONT)
        draw.text((240, 115 + 22 * line), f"{draws.randrange(1000, 9999) / 100:.2f}", 0, FONT)
    draw.text((170, 318), f"TOTAL {draws.randrange(100, 999)}.5{last_digit}", 0, FONT)
    return page
