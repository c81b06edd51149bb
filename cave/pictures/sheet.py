"""An explanation as one picture: the heatmaps on the photo, and the scores on one scale."""

import textwrap
from collections import defaultdict
from collections.abc import Mapping, Sequence
from string import ascii_uppercase
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from cave.answers import Classification, Concept, Contrast, Missing
from cave.arrays import Floats
from cave.photos.box import Box
from cave.pictures.card import LEAST_SHARE, contrasted, draw_card
from cave.pictures.lettering import FAINT_INK, INK, badge, write
from cave.pictures.overlay import draw_findings, draw_overlay
from cave.pictures.palette import colour

MIN_PICTURE_WIDTH, MAX_PICTURE_HEIGHT = 480, 720
FOR, AGAINST = 4, 5  # the palette's blue and vermilion
MOST_OUTLINED = 3
LINE = 76  # letters


class Row(NamedTuple):
    name: str
    value: float | None = None  # its bar's length, on the scale of the logits
    note: str = ""
    tint: int | None = None  # the concept whose colour it has
    mark: str | None = None  # on its badge, if not that number


class Photographed(NamedTuple):
    view: Image.Image  # of the region, at the maps' size
    region: Box
    box: Box | None  # if one was given


def draw_sheet(
    answer: Classification, photo: Photographed, maps: Mapping[int, Floats], name: str
) -> Image.Image:
    """Draw an answer's heatmaps on the photo called `name`, with a legend below."""
    logits, found = answer.logits, answer.recognition
    rows = [Row(each, logits[each], f"score {logits[each]:.3f}") for each in _classes(answer)]
    carded = any(part.close_up for part in answer.parts) and (answer.label or answer.contrast)
    if answer.contrast:
        rows += _contrast_rows(answer, answer.contrast)
    elif answer.findings is not None or (not found.score and answer.target == found.nearest):
        rows, maps = [], {}  # The sentence gives no shares.
    elif groups := namesakes(answer.concepts):
        rows += _concept_rows(answer, groups)
        maps = {own[0].index: np.sum([maps[c.index] for c in own], axis=0) for own in groups}
    if _nearest_place(answer):
        sought = "the most unusual place" if answer.label else f"where {found.nearest} came nearest"
        rows.append(Row(f"The yellow box is {sought}."))
    sure = "over 99%" if answer.confidence > 0.995 else f"{answer.confidence:.0%}"
    title = f"{answer.label} ({sure} sure)" if answer.label else "No label"
    if answer.hidden:
        title = f"What if: {title}"
    elif answer.decision:
        title = f"{answer.decision.outcome.capitalize()}: {title}"
    rows += [Row(f"{n}. {each.in_words()}") for n, each in enumerate(answer.findings or (), 1)]
    rows += [
        Row(f"{_letter(n)}. {o.label} ({o.confidence:.0%} sure)")
        for n, o in enumerate(answer.objects or ())
    ]
    footer = [f"{name or 'Photo'} (SHA-256 {answer.image.sha256[:16]})"]
    footer.append(f"Model {answer.model.name} {answer.model.version}")
    if carded:
        shown = (
            _numbered(answer.contrast, photo) if answer.contrast else _photo(answer, photo, maps)
        )
        return draw_card(answer, shown, title, footer)
    rows += map(Row, footer)
    # Without a label, the best bar falls as short as its recognition does.
    scale = max(*logits.values(), 1e-9) * max(1, found.threshold / max(found.score, 1e-9))
    return _with_legend(
        _photo(answer, photo, maps), title, textwrap.wrap(answer.summary, LINE), rows, scale
    )


def _classes(answer: Classification) -> list[str]:
    best = answer.label or answer.recognition.nearest or answer.target
    rival = [answer.contrast.rival] if answer.contrast else []
    return list(dict.fromkeys([best, answer.target, *rival]))


def namesakes(concepts: Sequence[Concept]) -> list[list[Concept]]:
    """Gather concepts of one name, to share a colour and a row, unless each has an effect."""
    groups = defaultdict(list)
    for concept in (each for each in concepts if each.share >= LEAST_SHARE):
        groups[concept.name if concept.effect is None else concept.id].append(concept)
    return sorted(groups.values(), key=lambda own: -sum(concept.share for concept in own))


def _concept_rows(answer: Classification, groups: Sequence[Sequence[Concept]]) -> list[Row]:
    rows = [Row(f"The strongest concepts of {answer.target} (a part may have more):")]
    logit = answer.logits[answer.target]
    for own in groups:
        first, total = own[0], sum(concept.contribution for concept in own)
        effect = "" if first.effect is None else f"; if hidden, {first.effect / logit:+z.0%}"
        name = first.name + f" ({len(own)} concepts)" * (len(own) > 1)
        rows.append(
            Row(
                name,
                total,
                f"{sum(c.share for c in own):.0%}{effect}",
                first.index,
                str(first.badge),
            )
        )
    return rows


def _nearest_place(answer: Classification) -> Box | None:
    """Return the place that came nearest, if the answer has no evidence of its own to show."""
    if answer.contrast or (answer.label and answer.findings != ()):
        return None
    if answer.findings is not None and (
        not answer.label or (answer.decision and answer.decision.outcome == "pass")
    ):
        return None
    return answer.recognition.box if answer.recognition.score else None


def _contrast_rows(answer: Classification, contrast: Contrast) -> list[Row]:
    rows = []
    for sign, (one, other), index, mark in (
        (1, (answer.target, contrast.rival), FOR, "+"),
        (-1, (contrast.rival, answer.target), AGAINST, "−"),
    ):
        if names := [part.name for part in contrast.parts[::sign] if sign * part.margin > 0]:
            rows.append(
                Row(f"{one} beat {other} on: {', '.join(names[:4])}", None, "", index, mark)
            )
    if contrast.missing:
        rows.append(Row(f"Missing for {contrast.rival}, each boxed where it came nearest:"))
    for each in _missing(contrast):
        usual = "" if each.usual is None else f", where {each.usual:.2f} is usual"
        rows.append(
            Row(
                f"{each.name}: likeness {each.similarity:.2f} of 1{usual}",
                None,
                "",
                each.index,
                str(each.badge),
            )
        )
    return rows


def _missing(contrast: Contrast) -> list[Missing]:
    """List the first few missing parts, each once."""
    firsts = {each.part or each.name: each for each in reversed(contrast.missing)}.values()
    return [each for each in contrast.missing if each in firsts][:MOST_OUTLINED]


def _letter(number: int) -> str:
    return ascii_uppercase[number % len(ascii_uppercase)]


def _numbered(contrast: Contrast, photo: Photographed) -> Image.Image:
    """Put badges on the parts, and no tint, since their own colours may be the reason."""
    picture = enlarged(photo.view, {})[0]
    boxes = {side.id: side.box for side in (*contrast.for_, *contrast.against)}
    for part in contrasted(contrast):
        share = np.subtract(boxes[part.concepts[0]].centre, photo.region[:2]) / photo.region.size
        x, y = (share * picture.size).tolist()
        badge(ImageDraw.Draw(picture), (x, y), part.badge, 10, fill=part.colour)
    return picture


def _photo(answer: Classification, photo: Photographed, maps: Mapping[int, Floats]) -> Image.Image:
    contrast, marks = answer.contrast, {each.index: str(each.badge) for each in answer.concepts}
    if contrast and contrast.heatmaps:
        sides = {FOR: contrast.heatmaps.for_, AGAINST: contrast.heatmaps.against}
        maps = {index: values for index, values in sides.items() if values.any()}
        marks = {FOR: "+", AGAINST: "−"}
    picture = draw_overlay(*enlarged(photo.view, maps), marks=marks, together=bool(contrast))
    draw, size = ImageDraw.Draw(picture), picture.size

    def outline(box: Box, ink: str) -> tuple[float, float]:
        corners = (np.reshape(box, (2, 2)) - photo.region[:2]) * size / photo.region.size
        draw.rectangle(corners.ravel().tolist(), outline="black", width=4)
        draw.rectangle(corners.ravel().tolist(), outline=ink, width=2)
        x, y = corners[0].clip(11).tolist()
        return x, y

    draw_findings(picture, answer.findings or (), photo.region)
    if photo.box:
        outline(photo.box, "white")
    for each in _missing(contrast) if contrast else ():
        badge(draw, outline(each.box, each.colour), each.index, 10, str(each.badge))
    for number, found in enumerate(answer.objects or ()):
        badge(draw, outline(found.box, "white"), 0, 10, _letter(number), "white")
    if place := _nearest_place(answer):
        outline(place, "yellow")
    return picture


def enlarged(
    view: Image.Image, maps: Mapping[int, Floats]
) -> tuple[Image.Image, dict[int, Floats]]:
    """Enlarge a small view and its maps, so that the badges do not bury a small object."""
    grow = max(1.0, min(MIN_PICTURE_WIDTH / view.width, MAX_PICTURE_HEIGHT / view.height))
    size, smooth = (round(view.width * grow), round(view.height * grow)), Image.Resampling.BILINEAR
    grown = {i: np.asarray(Image.fromarray(v).resize(size, smooth)) for i, v in maps.items()}
    return view.resize(size), grown


def _with_legend(
    photo: Image.Image, title: str, lines: Sequence[str], rows: Sequence[Row], scale: float
) -> Image.Image:
    width = max(photo.width, MIN_PICTURE_WIDTH)
    unit = width / 32
    height = photo.height + round(unit * (3.6 + 1.2 * len(lines) + 1.7 * len(rows)))
    picture = Image.new("RGB", (width, height), "white")
    picture.paste(photo, ((width - photo.width) // 2, 0))
    draw, y = ImageDraw.Draw(picture), photo.height + 1.8 * unit
    write(draw, (unit, y - 0.3 * unit), title, 1.4 * unit, 30 * unit)
    for line in lines:
        write(draw, (unit, y := y + 1.2 * unit), line, 0.88 * unit, 30 * unit, FAINT_INK)
    for name, value, note, index, mark in rows:
        y += 1.7 * unit
        left = unit if index is None else 3 * unit
        if index is not None:
            badge(draw, (1.7 * unit, y), index, 0.75 * unit, mark)
        ink = FAINT_INK if value is None and index is None else INK
        write(draw, (left, y), name, unit, (31 if value is None else 14.5) * unit - left, ink)
        if value is not None:
            end = unit * (15 + 10 * value / scale)
            fill = FAINT_INK if index is None else colour(index)
            draw.rectangle((15 * unit, y - 0.4 * unit, end, y + 0.4 * unit), fill)
            write(draw, (end + 0.4 * unit, y), note, unit, width - end - 0.6 * unit)
    return picture
