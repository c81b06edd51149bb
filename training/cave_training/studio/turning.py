"""The tab on which the owner says which way some objects face, and sees the meshes form."""

from dataclasses import replace
from typing import Any

import numpy as np

from cave.bundle.atlas import ClassAtlas, MeasuredOn
from cave.close_ups.engine import CloseUpEngine
from cave.geometry.camera import Pose
from cave.model import Model
from cave.pictures.encoding import data_uri
from cave.pictures.render import MeshView
from cave_training.data.dataset import Object
from cave_training.edits.close_ups.plan import CloseUpPlan
from cave_training.edits.session import Session
from cave_training.errors import DataError
from cave_training.geometry.directions import Directions
from cave_training.learners.entries import directions_in
from cave_training.packaging.atlas.solids import VIEWED, solid_of
from cave_training.packaging.atlas.viewing import View, chosen, directions_of, poses_of, views_of

OFFERED, SIDE = 20, 240  # photos; and pixels along a picture of the mesh
IN_ALL, FEWEST = 300, 12  # objects that are viewed, and of each class
SHOWN = 90, 40  # azimuths


class Turning:
    def __init__(self, model: Model, session: Session) -> None:
        self._model, self._session, self._views = model, session, dict[Object, View | None]()

    def state(self) -> dict[str, Any]:
        """Return the photos to ask about, and each class's standing."""
        classes, (given, views, directions) = self._session.plan.classes, self._learnt()
        present = [c for c in classes if any(view.item.label == c for view in views)]
        open_ = [n for n, view in enumerate(views) if view.key not in given]
        picked = [views[n] for n in directions.most_telling(open_, OFFERED)]
        return {
            "given": len(given),
            "offered": [{"photo": view.key, "label": view.item.label} for view in picked],
            "classes": {c: directions.verdict(classes.index(c))._asdict() for c in present},
        }

    def posed(self, name: str) -> tuple[list[View], list[Pose]]:
        """Return a class's views and their viewpoints, or none if it has no 3D yet."""
        classes, (given, views, directions) = self._session.plan.classes, self._learnt()
        own = [view for view in views if view.item.label == name]
        if not own or directions.verdict(classes.index(name)).fault:
            return [], []
        return own, poses_of(own, given, directions.compass(classes.index(name)))

    def _learnt(self) -> tuple[dict[str, Pose], list[View], Directions]:
        plan = self._session.plan
        given = directions_in(plan.entries.values())
        views = self._viewed(given)
        return given, views, directions_of(views, given, plan.classes)

    def _viewed(self, given: dict[str, Any]) -> list[View]:
        session, plan, engine = self._session, self._session.plan, self._model.engine
        if not (isinstance(plan, CloseUpPlan) and plan.finder.outlines):
            raise DataError("this model outlines no object, so it can have no 3D")
        assert isinstance(engine, CloseUpEngine)
        objects, each = list[Object](), min(VIEWED, max(FEWEST, IN_ALL // len(plan.classes)))
        for name in plan.classes:
            keys = [key for key, e in plan.entries.items() if e.label == name and e.fitted]
            own = [replace(o, label=name) for o in filter(None, map(session.shelf.find, keys))]
            # The choice must not move with each direction, or new photos would have to be read.
            objects += dict.fromkeys([*chosen(own, {}, each), *chosen(own, given, 0)])
        new = [item for item in objects if item not in self._views]
        self._views |= dict.fromkeys(new)
        self._views |= {view.item: view for view in views_of(engine, new, session.editor.recall)}
        if not (views := list(filter(None, map(self._views.get, objects)))):
            raise DataError("no object could be outlined, so there can be no 3D")
        return views


def pictures_of(views: list[View], poses: list[Pose]) -> list[str]:
    """Draw the mesh that the views give, without any paint."""
    if not views:
        return []
    mesh, colours, _ = solid_of(views, poses)
    unpainted, nothing = np.zeros((1, len(mesh.faces))), MeasuredOn(mesh="", split="", photos=0)
    page = ClassAtlas("", mesh, unpainted, [], nothing, colours=colours)
    return [data_uri(MeshView(page, azimuth, 15, SIDE).picture(), "PNG") for azimuth in SHOWN]
