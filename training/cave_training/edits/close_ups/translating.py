"""Carry edits over from another model, whose parts are known only by where they were seen."""

import contextlib
from collections import Counter
from collections.abc import Sequence

import numpy as np

from cave.arrays import unit
from cave.close_ups.finder import Finder
from cave.errors import CaveError, quoted
from cave_training.edits.close_ups.operations import part_called
from cave_training.edits.close_ups.plan import CloseUpPlan
from cave_training.edits.close_ups.pointing import Pointer, Spot
from cave_training.edits.log import Edit, Name, Place, Point, Switch
from cave_training.errors import DataError
from cave_training.learners.evidence.parts import is_numbered

SAME_PLACE = 0.2  # of a part's window


class Translator:
    """Of the named parts that fall on one part here, the nearest gives it its name.

    Each of the others becomes a new part, so that no name is lost and none is made false.
    """

    def __init__(self, pointer: Pointer, finder: Finder, foreign: Sequence[Edit]) -> None:
        self._pointer, self._finder, self._pointed = pointer, finder, dict[str, str]()
        named = [e for e in foreign if isinstance(e, Name) and not e.only and is_numbered(e.part)]
        nearest = [(self._nearest(edit), edit.part) for edit in named]
        self._heirs = {slot: part for (_, slot), part in sorted(nearest, reverse=True)}

    def translated(self, edit: Name | Switch, plan: CloseUpPlan) -> Edit:
        edit = edit.model_copy(update={"model": None})
        if edit.part in self._pointed:
            name = self._pointed[edit.part]
            return edit.model_copy(update={"part": part_called(plan, name) or name})
        if edit.part in plan.parts and not is_numbered(edit.part):
            return edit
        (gap, slot), spots = self._nearest(edit), self._present(edit)
        shared = isinstance(edit, Switch) or edit.only
        if gap < SAME_PLACE and (shared or self._heirs.setdefault(slot, edit.part) == edit.part):
            entries = filter(
                None, (plan.entries.get(self._pointer.shelf.know(p.photo)) for p in spots)
            )
            classes = {edit.only} if edit.only else {entry.label for entry in entries}
            own = [page for page in plan.pages if page.name in classes] or plan.pages
            part = Counter(page.concepts[slot].group for page in own).most_common(1)[0][0]
            return edit.model_copy(update={"part": part})
        on_object = {place: spot.token for place, spot in spots.items() if spot.on_object}
        if isinstance(edit, Switch) or edit.only or 2 * len(on_object) <= len(spots):
            raise DataError(f"no part of this model is where {quoted(edit.part)} was")
        shapes = self._finder.shapes(np.array([*on_object.values()]))
        place = list(on_object)[(shapes @ unit(shapes.sum(axis=0))).argmax()]
        self._pointed[edit.part] = edit.text
        return Point(do="point", text=edit.text, **dict(place))

    def _nearest(self, edit: Name | Switch) -> tuple[float, int]:
        """Return the median gap from the edit's places to the nearest slot, and that slot."""
        spots, marking = self._present(edit).values(), self._finder.marking
        if marking and 2 * sum(spot.on_marking for spot in spots) > len(spots):
            return 0, marking
        gaps = np.median([spot.gaps for spot in spots] or [np.full(1, np.inf)], axis=0)
        return float(gaps.min()), int(gaps.argmin())

    def _present(self, edit: Name | Switch) -> dict[Place, Spot]:
        """Look at each place whose photo is still there."""
        found = {}
        for place in edit.seen:
            with contextlib.suppress(CaveError):
                found[place] = self._pointer.spot(self._finder, place)
        return found
