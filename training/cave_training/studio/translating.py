"""Carry edits over from another model, whose parts are known only by where they were seen."""

import contextlib
from collections import Counter
from collections.abc import Sequence

import numpy as np

from cave.arrays import Floats, unit
from cave.errors import CaveError, quoted
from cave_training.edits.log import Edit, Name, Off, Place, Point
from cave_training.errors import DataError
from cave_training.learners.evidence.parts import is_numbered
from cave_training.studio.plan import Plan
from cave_training.studio.pointing import Pointer, Spot

SAME_PLACE = 0.2  # of a part's window


class Translator:
    """Of the named parts that fall on one part here, the nearest gives it its name.

    Each of the others becomes a new part, so that no name is lost and none is made false.
    """

    def __init__(self, pointer: Pointer, decisions: Sequence[Edit]) -> None:
        self._pointer, self._pointed = pointer, dict[str, str]()
        named = [(self._nearest(edit), edit.part) for edit in decisions if isinstance(edit, Name)]
        self._heirs = {slot: part for (_, slot), part in sorted(named, reverse=True)}

    def translated(self, edit: Edit, plan: Plan) -> Edit:
        if not isinstance(edit, Name | Off):
            return edit
        if edit.part in self._pointed:
            return edit.model_copy(update={"part": self._pointed[edit.part]})
        if edit.part in plan.parts and not is_numbered(edit.part):
            return edit
        (gap, slot), spots = self._nearest(edit), self._spots(edit)
        if gap < SAME_PLACE and (isinstance(edit, Off) or self._heirs.get(slot) == edit.part):
            classes = {getattr(edit, "only", None)} & {*plan.head.classes}
            classes = classes or {spot.label for spot in spots.values()}
            own = [page for page in plan.pages if page.name in classes] or plan.pages
            part = Counter(page.concepts[slot].group for page in own).most_common(1)[0][0]
            return edit.model_copy(update={"part": part})
        if isinstance(edit, Off) or 2 * len(spots) <= len(self._present(edit)):
            raise DataError(f"no part of this model is where {quoted(edit.part)} was")
        shapes = self._shapes(edit)
        place = list(spots)[(shapes @ unit(shapes.sum(axis=0))).argmax()]
        self._pointed[edit.part] = edit.text
        return Point(do="point", text=edit.text, **dict(place))

    def _nearest(self, edit: Name | Off) -> tuple[float, int]:
        """Return the median gap from the edit's places to the nearest slot, and that slot."""
        spots, marking = self._present(edit).values(), self._pointer.engine.head.finder.marking
        if marking and 2 * sum(spot.on_marking for spot in spots) > len(spots):
            return 0, marking
        gaps = np.median([spot.gaps for spot in spots] or [np.full(1, np.inf)], axis=0)
        return float(gaps.min()), int(gaps.argmin())

    def _present(self, edit: Name | Off) -> dict[Place, Spot]:
        """Look at each place whose photo is still there."""
        found = {}
        for place in edit.seen:
            with contextlib.suppress(CaveError):
                found[place] = self._pointer.spot(place)
        return found

    def _spots(self, edit: Name | Off) -> dict[Place, Spot]:
        return {place: spot for place, spot in self._present(edit).items() if spot.on_object}

    def _shapes(self, edit: Name | Off) -> Floats:
        finder, spots = self._pointer.engine.head.finder, self._spots(edit).values()
        tokens = np.reshape([spot.token for spot in spots], (-1, len(finder.weights["mean"])))
        return finder.shapes(tokens)
