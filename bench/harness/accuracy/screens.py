"""Pages and screenshots: one layout each, filled with seeded content."""

from random import Random

from PIL import Image, ImageDraw

from .lettering import WORDS, colour, font, line, words


def page(random: Random) -> Image.Image:
    picture = Image.new("L", (620, 877), "white")
    draw = ImageDraw.Draw(picture)
    draw.text((70, 64), words(random, 2, 5).title(), "black", font(18))
    rows_left = 0
    for y in range(110, 790, 17):
        if rows_left == 0:
            rows_left = random.randint(3, 11)
            if y > 110:
                continue
        rows_left -= 1
        width = 480 if rows_left else random.uniform(60, 440)
        draw.text((70, y), line(random, 12, width), "black", font(12))
    draw.text((310, 830), str(random.randint(1, 400)), "black", font(11), "mm")
    return picture


def chat(random: Random) -> Image.Image:
    picture = Image.new("RGB", (390, 844), "white")
    draw = ImageDraw.Draw(picture)
    y = 110
    while y < 760:
        rows = [
            line(random, 16, random.uniform(60, 250)) for _ in range(random.choice([1, 1, 2, 3]))
        ]
        width, height = max(map(font(16).getlength, rows)) + 24, len(rows) * 20 + 16
        sent = random.random() < 0.5
        x, ground, ink = (376 - width, "#1f87fb", "white") if sent else (14, "#e8e8ec", "black")
        draw.rounded_rectangle((x, y, x + width, y + height), 16, ground)
        for index, row in enumerate(rows):
            draw.text((x + 12, y + 8 + index * 20), row, ink, font(16))
        y += height + random.choice([4, 12])
    draw.rectangle((0, 0, 390, 98), "#f4f4f6")
    draw.text((28, 14), f"{random.randint(1, 12)}:{random.randint(10, 59)}", "black", font(15))
    draw.rounded_rectangle((338, 16, 364, 28), 3, "black")
    draw.ellipse((173, 30, 217, 74), colour(random))
    draw.text((195, 86), words(random, 1, 2).title(), "black", font(12), "mm")
    draw.rectangle((0, 772, 390, 844), "white")
    draw.rounded_rectangle((52, 780, 376, 814), 17, outline="#c6c6c8")
    draw.text((66, 788), "Message", "#b0b0b4", font(16))
    draw.rounded_rectangle((128, 830, 262, 835), 2, "black")
    return picture


def table(random: Random) -> Image.Image:
    picture = Image.new("RGB", (960, 600), "white")
    draw = ImageDraw.Draw(picture)
    draw.rectangle((0, 0, 960, 30), "#1e7145")
    draw.text((480, 15), words(random, 1, 3), "white", font(13), "mm")
    draw.rectangle((0, 30, 960, 100), "#f1f1f1")
    for index, menu in enumerate(["File", "Home", "Insert", "Layout", "Formulas", "Data", "View"]):
        draw.text((16 + index * 76, 38), menu, "#333333", font(13))
    for x in range(16, 720, 34):
        draw.rounded_rectangle((x, 64, x + 22, 86), 3, "#9aa5ad")
    draw.rectangle((0, 100, 40, 600), "#e6e6e6")
    rows, columns = random.randint(12, 24), random.randint(5, 8)
    numeric = [column > 0 and random.random() < 0.6 for column in range(columns)]
    draw.rectangle((40, 100, 40 + columns * 115, 120), "#cfe3d6")
    for row, y in enumerate(range(100, 600, 20)):
        draw.line((0, y, 960, y), "#d4d4d4")
        draw.text((20, y + 10), str(row + 1), "#555555", font(12), "mm")
        for column in range(columns if row <= rows else 0):
            x = 40 + column * 115
            if row and numeric[column]:
                amount = f"{10 ** random.uniform(0, 6):,.2f}"
                draw.text((x + 110, y + 10), amount, "black", font(12), "rm")
            else:
                text = line(random, 12, random.uniform(30, 105))
                draw.text((x + 5, y + 10), text, "black", font(12), "lm")
    for x in range(40, 960, 115):
        draw.line((x, 100, x, 600), "#d4d4d4")
    return picture


def code(random: Random) -> Image.Image:
    picture = Image.new("RGB", (960, 600), "#1e1e1e")
    draw = ImageDraw.Draw(picture)
    inks = ["#569cd6", "#d4d4d4", "#d4d4d4", "#9cdcfe", "#ce9178", "#dcdcaa", "#6a9955"]
    draw.rectangle((0, 0, 200, 600), "#2b2b2d")
    draw.rectangle((0, 0, 40, 600), "#3a3a3a")
    draw.rectangle((0, 0, 960, 28), "#444444")
    draw.text((480, 14), f"{random.choice(WORDS)}.py", "#cccccc", font(12), "mm")
    for y in range(44, 240, 42):
        draw.rounded_rectangle((9, y, 31, y + 22), 4, outline="#999999", width=2)
    for row in range(random.randint(8, 24)):
        name = words(random, 1, 2).replace(" ", "_")
        draw.text((54, 40 + row * 20), f"{name}.py", "#bbbbbb", font(12))
    depth, first = 0, random.randint(1, 900)
    for row, y in enumerate(range(38, 566, 18)):
        draw.text((240, y), str(first + row), "#777777", font(12), "ra")
        depth = min(4, max(0, depth + random.choice([-1, 0, 0, 1])))
        x = 256.0 + depth * 30
        for _ in range(random.choice([0, 1, 2, 3, 4, 5, 7])):
            token = words(random, 1, 2).replace(" ", "_") + random.choice(["", "(", " =", ",", ")"])
            draw.text((x, y), token, random.choice(inks), font(13))
            x += font(13).getlength(token) + 7
    draw.rectangle((0, 580, 960, 600), "#007acc")
    return picture
