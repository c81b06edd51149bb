"""Look at some objects of each class, for their outlines and the way that they face."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from cave.arrays import Floats, unit
from cave.close_ups.engine import CloseUpEngine, allowed_in
from cave.close_ups.finder import WHOLE, Look
from cave.close_ups.viewpoints import azimuth_of, gaps, layout_of
from cave.close_ups.windows import bounds, crop, square
from cave.engine import Recall
from cave.extractor.network import IMAGENET_DEVIATION, IMAGENET_MEAN
from cave.geometry.camera import Pose
from cave.photos.box import Box
from cave.progress import track
from cave_training.data.dataset import ELEVATION, Object, evenly, key_of
from cave_training.data.groups import group_numbers
from cave_training.features.views import plain_view
from cave_training.geometry.directions import Directions
from cave_training.geometry.shaping.cutouts import MARGIN, SIDE, TOKENS, Cutout, likeness, tightened

MOST_DIRECTED = 64  # objects of a class; more add little
OUTLINED, ROOM = 104, 1.16  # pixels along the square that is outlined, which is this much wider
CHANNELS = 96  # A cutout keeps so many random mixes of the tokens' channels, to save memory.
# The weights of a typical layout and outline, and of size, filling the box and clarity.
MERITS = 1, 0.4, 0.5, 0.5, 0.7
LARGE, PEERS = 250, 5  # pixels along a diagonal that suffice; and the most alike photos


class View(NamedTuple):
    item: Object
    layout: Floats
    cutout: Cutout
    box: Box  # around the cutout, in the photo
    whole: bool  # whether the photo's edge leaves it uncut
    clarity: float  # how clearly its colours mark its edge

    @property
    def key(self) -> str:
        return key_of(self.item.photo.sha256, self.item.box)


def chosen(objects: Sequence[Object], given: Mapping[str, Pose], more: int) -> list[Object]:
    """Pick a class's objects that have a direction, and so many `more` that show it well."""
    known = [key_of(item.photo.sha256, item.box) in given for item in objects]
    others = [item for item, on in zip(objects, known, strict=True) if not on]
    others.sort(key=lambda item: (item.truncated, -min(np.hypot(*item.box.size), LARGE)))
    return [
        *evenly([item for item, on in zip(objects, known, strict=True) if on], MOST_DIRECTED),
        *evenly(others[: max(more, sum(not item.truncated for item in others) * 2 // 3)], more),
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


def merits_of(views: Sequence[View], poses: Sequence[Pose]) -> Floats:
    """Rate the views as models for a mesh. A good one is typical, large, whole and clear."""
    turned = [(v, 1 if gaps(p.azimuth, 0) >= 0 else -1) for v, p in zip(views, poses, strict=True)]
    layouts = np.array([view.layout[:, ::side].ravel() for view, side in turned])
    outlines = likeness([view.cutout.mask[:, ::side] for view, side in turned])
    measures = np.array([
        np.sort(layouts @ layouts.T)[:, -PEERS:].mean(axis=1),
        np.sort(outlines)[:, -PEERS:].mean(axis=1),
        [np.log(min(np.hypot(*view.box.size), LARGE) + 1) for view in views],
        [min(_filled(view), 0.9) for view in views],
        [view.clarity for view in views],
    ])  # fmt: skip
    centred = measures - measures.mean(axis=1, keepdims=True)
    scores = centred / (centred.std(axis=1, keepdims=True) + 1e-6)
    return np.asarray(MERITS @ scores + [view.whole for view in views])


def _filled(view: View) -> float:
    """Return the share of the owner's box that the outline spans, or 1 if there is no box."""
    given = view.item.box
    return 1 if given == view.item.photo.whole else view.box.area / given.area


def _view(engine: CloseUpEngine, item: Object, recall: Recall | None) -> View | None:
    frame, image = plain_view(item, engine.framing)
    read, sizes = recall or engine.extractor.read, engine.extractor.ends.sizes
    found = engine.head.finder.find(read, image, allowed_in(frame), sizes)
    whole = found.windows[WHOLE]
    first = square((whole[:2] + whole[2:]) / 2, ROOM * (whole[2] - whole[0]))
    outline = found.outline + (0 if found.marking is None else found.marking)
    if not (loose := crop(outline, first, (OUTLINED, OUTLINED)) > 0.5).any():
        return None
    mask, clarity = tightened(_pixels(image, first, OUTLINED), loose)
    if min(mask.any(axis=0).sum(), mask.any(axis=1).sum()) < 4:
        return None
    cells = bounds(mask * np.float32(1)).reshape(2, 2)
    corners = first[:2] + cells * (first[2] - first[0]) / OUTLINED
    window = square(corners.mean(axis=0), MARGIN * np.linalg.norm(corners[1] - corners[0]))
    shares = crop(mask * np.float32(1), _within(window, first, OUTLINED), (SIDE, SIDE))
    cutout = Cutout(
        shares >= shares.max() / 2,
        (255 * _pixels(image, window, SIDE)).round().astype(np.uint8),
        _tokens(found.looks[-1], window).astype(np.float16),
    )
    box = Box(*frame.to_photo(corners).round().astype(int).ravel().tolist())
    margin = min(*box[:2], *np.subtract(item.photo.size, box[2:]))
    uncut = bool(margin > 0.01 * max(item.photo.size)) and not item.truncated
    return View(item, layout_of(found), cutout, box, uncut, clarity)


def _pixels(image: Floats, window: Floats, side: int) -> Floats:
    pixels = crop(image, window, (side, side)).transpose(1, 2, 0)
    return np.asarray(pixels * IMAGENET_DEVIATION + IMAGENET_MEAN).clip(0, 1)


def _tokens(look: Look, window: Floats) -> Floats:
    mixes = np.random.default_rng(0).standard_normal((look.tokens.shape[1], CHANNELS), np.float32)
    planes = (unit(look.tokens) @ mixes).T.reshape(CHANNELS, look.shot.side, -1)
    return crop(planes, _within(window, look.window, look.shot.side), (TOKENS, TOKENS))


def _within(window: Floats, outer: Floats, side: int) -> Floats:
    """Give a window in the cells of another, which has so many along its `side`."""
    return (window - outer[[0, 1, 0, 1]]) * side / (outer[2] - outer[0])
