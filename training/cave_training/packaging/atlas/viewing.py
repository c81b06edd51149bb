"""Look at some objects of each class, for their outlines and the way that they face."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.ndimage import binary_fill_holes, binary_opening, label

from cave.arrays import Floats
from cave.close_ups.engine import CloseUpEngine, allowed_in
from cave.close_ups.looks import SAMPLES, background
from cave.close_ups.viewpoints import azimuth_of, layout_of
from cave.engine import Recall
from cave.extractor.network import IMAGENET_DEVIATION, IMAGENET_MEAN
from cave.geometry.camera import Pose
from cave.photos.box import Box
from cave.progress import track
from cave_training.data.dataset import ELEVATION, Object, evenly, key_of
from cave_training.data.groups import group_numbers
from cave_training.features.views import plain_view
from cave_training.geometry.directions import Directions
from cave_training.geometry.inflating import Cutout

MOST_DIRECTED = 64  # objects of a class; more add little


class View(NamedTuple):
    item: Object
    layout: Floats
    cutout: Cutout
    box: Box  # around the cutout, in the photo
    whole: bool  # whether the photo's edge leaves it uncut

    @property
    def key(self) -> str:
        return key_of(self.item.photo.sha256, self.item.box)


def chosen(objects: Sequence[Object], given: Mapping[str, Pose], more: int) -> list[Object]:
    """Pick a class's objects that have a direction, and up to so many `more`."""
    known = [key_of(item.photo.sha256, item.box) in given for item in objects]
    return [
        *evenly([item for item, on in zip(objects, known, strict=True) if on], MOST_DIRECTED),
        *evenly([item for item, on in zip(objects, known, strict=True) if not on], more),
    ]


def views_of(engine: CloseUpEngine, objects: Sequence[Object], recall: Recall | None) -> list[View]:
    """View the objects, but for any in which the finder outlines next to nothing."""
    found = (_view(engine, item, recall) for item in track(objects, "Outlining the objects"))
    return list(filter(None, found))


def directions_of(
    views: Sequence[View], given: Mapping[str, Pose], classes: list[str]
) -> Directions:
    return Directions(
        np.array([view.layout for view in views]),
        np.array([classes.index(view.item.label) for view in views]),
        np.array([given[view.key].azimuth if view.key in given else np.nan for view in views]),
        group_numbers([view.item for view in views]),
    )


def poses_of(views: Sequence[View], given: Mapping[str, Pose], compass: Floats) -> list[Pose]:
    """Return each object's given viewpoint, or else the compass's, at the usual elevation."""
    usual = np.median([given[v.key].elevation for v in views if v.key in given] or [ELEVATION])
    return [
        given.get(view.key) or Pose(azimuth_of(compass @ view.layout.ravel()), float(usual))
        for view in views
    ]


def _view(engine: CloseUpEngine, item: Object, recall: Recall | None) -> View | None:
    frame, image = plain_view(item, engine.framing)
    read, sizes = recall or engine.extractor.read, engine.extractor.ends.sizes
    found = engine.head.finder.find(read, image, allowed_in(frame), sizes)
    step = max(1, int((found.windows[0, 2] - found.windows[0, 0]) / SAMPLES))
    pixels = image[:, ::step, ::step].transpose(1, 2, 0) * IMAGENET_DEVIATION + IMAGENET_MEAN
    loose = (found.outline + (0 if found.marking is None else found.marking))[::step, ::step] > 0.5
    tight = binary_opening(binary_fill_holes(~background(pixels, ~loose)))
    pieces = label(tight if tight.sum() > loose.sum() / 2 else loose)[0]
    mask = pieces == 1 + np.bincount(pieces.ravel(), minlength=2)[1:].argmax()
    rows, columns = (np.flatnonzero(mask.any(axis=axis)) for axis in (1, 0))
    if min(len(rows), len(columns)) < 4:
        return None
    within = np.ix_(rows, columns)
    corners = np.array([(columns[0], rows[0]), (columns[-1] + 1, rows[-1] + 1)]) * step
    box = Box(*frame.to_photo(corners).round().astype(int).ravel().tolist())
    margin = min(*box[:2], *np.subtract(item.photo.size, box[2:]))
    whole = bool(margin > 0.01 * max(item.photo.size)) and not item.truncated
    return View(item, layout_of(found), Cutout(mask[within], pixels[within]), box, whole)
