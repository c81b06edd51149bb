"""A scorecard as one picture: the photo, and beside it a row of close-ups for each part."""

import textwrap
from collections.abc import Sequence
from typing import NamedTuple

from PIL import Image, ImageDraw, ImageOps

from cave.answers import Classification, Contrast, Part, PartMargin
from cave.pictures.encoding import picture_in
from cave.pictures.lettering import FAINT_INK, badge, write

WIDTH, MARGIN, PHOTO = 1280, 28, 500
SIDE, GAP, BAR = 104, 10, 200  # of a close-up, between two, and of a whole score
MOST_ROWS, MOST_CONTRASTED = 8, 4
LINE = 132  # letters
LEAST_SHARE = 0.005  # A smaller one would be shown as 0%.


class Row(NamedTuple):
    part: Part | PartMargin
    pictures: Sequence[str | None]
    lines: Sequence[str]  # under its name
    share: float


def draw_card(
    answer: Classification, photo: Image.Image, title: str, footer: Sequence[str]
) -> Image.Image:
    heads, rows = _contrasted(answer, answer.contrast) if answer.contrast else _scored(answer)
    photo = ImageOps.contain(photo, (PHOTO, PHOTO))
    lines = textwrap.wrap(answer.summary, LINE)
    top = 2 * MARGIN + 34 + 25 * len(lines)
    bottom = top + max(photo.height, 40 + len(rows) * (SIDE + GAP))
    card = Image.new("RGB", (WIDTH, bottom + MARGIN + 20 * len(footer)), "white")
    draw, room, left = ImageDraw.Draw(card), WIDTH - 2 * MARGIN, 2 * MARGIN + photo.width
    write(draw, (MARGIN, MARGIN + 10), title, 30, room)
    for number, line in enumerate(lines):
        write(draw, (MARGIN, MARGIN + 50 + 25 * number), line, 19, room)
    card.paste(photo, (MARGIN, top))
    for column, head in enumerate(heads):
        for number, line in enumerate(textwrap.wrap(head, 15, max_lines=2, placeholder="...")):
            place = left + column * (SIDE + GAP), top + 8 + 16 * number
            write(draw, place, line, 14, SIDE + GAP, FAINT_INK)
    for number, row in enumerate(rows):
        _draw_row(card, row, left, top + 40 + number * (SIDE + GAP))
    for number, line in enumerate(footer):
        write(draw, (MARGIN, bottom + 18 + 20 * number), line, 14, room, FAINT_INK)
    return card


def contrasted(contrast: Contrast) -> list[PartMargin]:
    return sorted(contrast.parts, key=lambda part: -abs(part.margin))[:MOST_CONTRASTED]


def _scored(answer: Classification) -> tuple[list[str], list[Row]]:
    rows, logit = [], answer.logits[answer.target]
    examples = any(part.example for part in answer.parts)
    for part in [each for each in answer.parts if each.share >= LEAST_SHARE][:MOST_ROWS]:
        effect = "" if part.effect is None else f"; if hidden, {part.effect / logit:+z.0%}"
        lines = [part.look or "of mixed colours", f"{part.share:.0%} of the score{effect}"]
        rows.append(Row(part, [part.close_up, part.example][: 1 + examples], lines, part.share))
    return ["This photo", "The most alike from training"][: 1 + examples], rows


def _contrasted(answer: Classification, contrast: Contrast) -> tuple[list[str], list[Row]]:
    rows, total = [], sum(abs(part.margin) for part in contrast.parts)
    examples = any(part.example or part.rival_example for part in contrast.parts)
    shown = slice(None) if examples else slice(1, 2)
    for part in contrasted(contrast):
        share = abs(part.margin) / total
        usual = f"; in {contrast.rival}, usually {part.rival_look}" if part.rival_look else ""
        winner = answer.target if part.margin > 0 else contrast.rival
        lines = [(part.look or "of mixed colours") + usual, f"{share:.0%}, for {winner}"]
        pictures = [part.example, part.close_up, part.rival_example][shown]
        rows.append(Row(part, pictures, lines, share))
    return [answer.target, "This photo", contrast.rival][shown], rows


def _draw_row(card: Image.Image, row: Row, x: int, y: int) -> None:
    draw, part = ImageDraw.Draw(card), row.part
    for picture in row.pictures:
        if picture:
            card.paste(picture_in(picture).resize((SIDE, SIDE)), (x, y))
        x += SIDE + GAP
    room = WIDTH - MARGIN - x
    badge(draw, (x + 14, y + 16), part.badge, 13, fill=part.colour)
    write(draw, (x + 34, y + 16), part.title, 20, room - 34)
    lines = [piece for line in row.lines for piece in textwrap.wrap(line, room // 7)]
    for number, line in enumerate(lines[:3]):
        write(draw, (x, y + 42 + 19 * number), line, 17, room, FAINT_INK)
    draw.rectangle((x, y + SIDE - 10, x + BAR * row.share, y + SIDE - 1), part.colour)
