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


class Translator:
    """Of the named parts that fall on one part here, the most alike gives it its name.

    Each of the others becomes a new part, so that no name is lost and none is made false.
    """

    def __init__(self, pointer: Pointer, plan: Plan, decisions: Sequence[Edit]) -> None:
        self._pointer, self._pointed = pointer, dict[str, str]()
        claims = []
        for edit in decisions:
            if isinstance(edit, Name) and (slot := self._slot(plan, edit)) is not None:
                likeness = self._shapes(edit).sum(axis=0) @ plan.head.finder.weights["parts"][slot]
                claims.append((likeness / len(self._spots(edit)), slot, edit.part))
        self._heirs = {slot: part for _, slot, part in sorted(claims)}

    def translated(self, edit: Edit, plan: Plan) -> Edit:
        if not isinstance(edit, Name | Off):
            return edit
        if edit.part in self._pointed:
            return edit.model_copy(update={"part": self._pointed[edit.part]})
        if edit.part in plan.parts and not is_numbered(edit.part):
            return edit
        slot, spots = self._slot(plan, edit), self._spots(edit)
        if slot is not None and (isinstance(edit, Off) or self._heirs.get(slot) == edit.part):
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

    def _slot(self, plan: Plan, edit: Name | Off) -> int | None:
        """Return the slot that most of the edit's places are on, if there is one."""
        finder, spots, present = plan.head.finder, self._spots(edit), self._present(edit)
        cosines = self._shapes(edit) @ finder.weights["parts"].T
        votes = Counter(
            finder.marking if spot.on_marking else int(own.argmax())
            for spot, own in zip(spots.values(), cosines, strict=True)
            if spot.on_marking or own.max() > 0
        )
        return next((slot for slot, count in votes.items() if 2 * count > len(present)), None)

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
