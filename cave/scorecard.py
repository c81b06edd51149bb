"""The scorecard of a model of close-ups: each part in words, and beside an example of it."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import NamedTuple, TypeVar

import numpy as np
from PIL import Image

from cave.answers import Contrast, Part, PartMargin
from cave.bundle.reading import Atlas
from cave.close_ups.engine import CloseUpReading
from cave.close_ups.looks import colours_of, picture_of, place_of
from cave.colours import in_words, main_colours
from cave.engine import Reading
from cave.pictures.encoding import data_uri
from cave.verdict import nearest_example

RARE = 0.25  # A colour tells two classes apart if one has it in at most this share of photos,
MORE = 0.35  # and the other in a share that is greater by this much.
ABSENT = 0.05  # of a close-up's pixels
LEAST_LEAD = 0.25  # of the widest; a part with a smaller lead is no reason

Row = TypeVar("Row", Part, PartMargin)


class Difference(NamedTuple):
    """A part on which the target leads, and whose colours are not the rival's."""

    name: str
    place: str
    look: str
    rivals: str


class Scorecard:
    """Adds to the rows of one reading's answer. It leaves any other model's as they are."""

    def __init__(self, reading: Reading, atlas: Atlas, target: int) -> None:
        self._reading = reading if isinstance(reading, CloseUpReading) else None
        self._atlas, self._target = atlas, target

    @cached_property
    def _colours(self) -> list[dict[str, float]]:
        assert self._reading
        return colours_of(self._reading)

    def described(self, rows: Sequence[Row]) -> tuple[Row, ...]:
        if not (reading := self._reading):
            return tuple(rows)
        return tuple(
            replace(
                row,
                look=in_words(main_colours(self._colours[_slot(row)])),
                place=place_of(reading, _slot(row)),
            )
            for row in rows
        )

    def illustrated(self, rows: Sequence[Row]) -> tuple[Row, ...]:
        if not (reading := self._reading):
            return tuple(rows)
        return tuple(
            replace(
                row,
                close_up=data_uri(picture_of(reading, _slot(row)), "JPEG"),
                example=self._example(self._target, _slot(row)),
            )
            for row in rows
        )

    def contrasted(self, contrast: Contrast, rival: int, pictures: bool) -> Contrast:
        """Give the contrast's parts their words, and with `pictures` both classes' examples."""
        if not self._reading:
            return contrast
        rows, theirs = self.described(contrast.parts), self._atlas[rival].concepts
        rows = tuple(replace(row, rival_look=theirs[_slot(row)].look) for row in rows)
        if pictures:
            rows = tuple(
                replace(row, rival_example=self._example(rival, _slot(row)))
                for row in self.illustrated(rows)
            )
        return replace(contrast, parts=rows)

    def differences(self, rival: int) -> Iterator[Difference]:
        """Yield the parts whose colours tell this photo from the rival, the widest lead first."""
        if not (reading := self._reading):
            return
        leads = reading.match.contributions[self._target] - reading.match.contributions[rival]
        for slot in np.argsort(-leads).tolist():
            if leads[slot] <= LEAST_LEAD * max(leads.max(), 0):
                return
            ours, theirs = (self._atlas[n].concepts[slot] for n in (self._target, rival))
            words = main_colours(shares := self._colours[slot])
            has = any(_tells(word, ours.colours, theirs.colours) for word in words)
            lacks = any(
                _tells(word, theirs.colours, ours.colours) and shares.get(word, 0) < ABSENT
                for word in theirs.usual_colours
            )
            look = in_words(words)
            if look and theirs.look and (has or lacks):
                yield Difference(ours.group, place_of(reading, slot), look, theirs.look)

    def _example(self, label: int, slot: int) -> str | None:
        assert self._reading
        number = nearest_example(self._reading, self._atlas[label], label, slot)
        if number is None or not (stored := self._atlas.examples.get((label, slot))):
            return None
        return _cut_from(stored, number)


@lru_cache(maxsize=1024)
def _cut_from(stored: bytes, number: int) -> str:
    strip = Image.open(io.BytesIO(stored))
    side = strip.height
    return data_uri(strip.crop((number * side, 0, (number + 1) * side, side)), "JPEG")


def _tells(word: str, having: dict[str, float], lacking: dict[str, float]) -> bool:
    return (share := lacking.get(word, 0)) <= RARE and having.get(word, 0) >= share + MORE


def _slot(row: Part | PartMargin) -> int:
    """Return the slot of a row's strongest concept, whose id ends with it."""
    return int(row.concepts[0].rpartition("/")[2])
