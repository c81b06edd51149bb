"""How each concept behaves over the photos, and which of them look like shortcuts."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from PIL import Image

from cave.arrays import Floats, unit
from cave.engine import Engine, Reading, Recall
from cave.photos.tiling import TiledFraming
from cave.progress import track
from cave_training.auditing.surroundings import Surroundings, corner_colours
from cave_training.data.dataset import Object
from cave_training.features.views import read_object
from cave_training.packaging.atlas.examples import Examples

SIDE = 16  # A concept's place in a photo is kept as SIDE × SIDE shares.
FIRM = 0.5  # A cell with less than this share of its concept's best lead in a photo is a stray.
LEAST_PHOTOS = 3
MOST_CELLS = 8000  # About this many cells are sampled from the middles, and as many from the rims.
LEAST_SHARE = 0.01  # of the class's score
ON_OBJECT = 0.55  # A part of the object has a `Usage.astray` of at most this.
_OFFSETS = np.abs((np.arange(SIDE) + 0.5) / SIDE - 0.5)
RIM = np.maximum.outer(_OFFSETS, _OFFSETS) > 0.375  # the outer eighth on each side
CORNERS = np.minimum.outer(_OFFSETS, _OFFSETS) > 0.25


@dataclass
class Usage:
    """The behaviour of one concept in the photos of its own class."""

    places: list[Floats] = field(default_factory=list)  # in each photo in which it wins firmly
    shares: list[float] = field(default_factory=list)  # of the class's score, in every photo
    leads: list[float] = field(default_factory=list)  # the best in each photo in which it wins
    outside: list[float] = field(default_factory=list)  # of its leads, where a box can tell
    examples: Examples = field(default_factory=Examples)
    features: list[Floats] = field(default_factory=list)  # its firm cells' mean, in each photo
    astray: float | None = None  # from `Surroundings.scale`: 0 on the object, and 1 off it
    drops: list[float] = field(default_factory=list)  # the share of the score lost without it
    broken: int = 0  # right answers that would be lost without it, in any class's photos
    fixed: int = 0


@dataclass
class Observations:
    usages: list[list[Usage]]
    objects: list[Object]
    best: list[str] = field(default_factory=list)  # each object's highest-scoring class
    summaries: list[Floats] = field(default_factory=list)  # by the backbone, which no label shaped
    means: list[Floats] = field(default_factory=list)  # of its cells' features, by what they pay
    corners: list[Floats] = field(default_factory=list)


def observe(
    engine: Engine, objects: list[Object], studied: set[Object], recall: Recall | None = None
) -> Observations:
    head = engine.head
    seen = Observations([[Usage() for _ in rows] for rows in head.rows], objects)
    surroundings, each = Surroundings(), -(-MOST_CELLS // max(len(studied), 1))
    for item in track(objects, "Looking for shortcuts"):
        reading = read_object(engine, item, not recall, recall)
        logits, counted = reading.match.logits, reading.grid.counted
        top = int(logits.argmax())
        seen.best.append(head.classes[top] if logits.any() else "")
        # Only some of a tiled model's photos have a trail, and all must be summarised alike.
        pooled = None if isinstance(engine.framing, TiledFraming) else reading.pooled
        seen.summaries.append(
            unit(reading.features.mean(axis=(1, 2)) if pooled is None else pooled)
        )
        paid = reading.match.payments[counted] + 1e-9
        seen.means.append(unit(paid @ unit(reading.features[:, counted].T)))
        seen.corners.append(corner_colours(reading))
        if item not in studied:
            continue
        if item.box == item.photo.whole:
            surroundings.add(reading, each)
        label = head.classes.index(item.label)
        _note(seen.usages[label], engine, item, reading, label)
        others = np.where(np.arange(len(logits)) == top, 0, logits)
        without = head.logits_without(reading.features, reading.match, top)
        for usage, left in zip(seen.usages[top], without, strict=True):
            if left <= others.max() and logits.any():
                usage.broken += top == label
                usage.fixed += top != label and others[label] == others.max() > 0
    if scale := surroundings.scale():
        for usage in (usage for own in seen.usages for usage in own if usage.features):
            usage.astray = float(np.mean(usage.features, axis=0) @ scale[0] + scale[1])
    return seen


def _note(usages: list[Usage], engine: Engine, item: Object, reading: Reading, label: int) -> None:
    match, grid = reading.match, reading.grid
    logit = max(match.logits[label], 1e-12)
    left = engine.head.logits_without(reading.features, match, label)
    in_photo = grid.cells_in(reading.frame.region)
    rows, columns = in_photo.any(axis=1), in_photo.any(axis=0)
    for index, usage in enumerate(usages):
        usage.shares.append(float(match.contributions[label][index] / logit))
        usage.drops.append(float(1 - left[index] / logit) if match.logits[label] else 0)
        usage.examples.offer(item, reading, label, index)
        leads = match.support(label, index, engine.head.rows[label][index]) * in_photo
        if not leads.any():
            continue
        usage.leads.append(float(leads.max()))
        cells = reading.features[:, leads >= FIRM * leads.max()]
        usage.features.append(unit(cells.T).mean(axis=0))
        firm = (leads * (leads >= FIRM * leads.max()))[rows][:, columns].astype(np.float32)
        place = np.asarray(Image.fromarray(firm).resize((SIDE, SIDE), Image.Resampling.BOX))
        usage.places.append(place / max(place.sum(), 1e-12))
        if item.box != item.photo.whole:
            usage.outside.append(float(leads[~grid.counted].sum() / leads.sum()))


class Suspicion(NamedTuple):
    score: float
    reason: str


def suspicion(usage: Usage, usual: float, spread: float) -> Suspicion | None:
    """Rate a concept as a shortcut. `usual` and `spread` are `likeness`'s median and deviation."""
    share = float(np.mean(usage.shares or 0))
    if len(usage.places) < LEAST_PHOTOS or share < LEAST_SHARE:
        return None
    places, found = np.array(usage.places), len(usage.places)
    mean, alike = places.mean(axis=0), likeness(usage)
    rim, corners, fixed = mean[RIM].sum(), mean[CORNERS].sum(), _fixedness(places)
    outside, astray = float(np.mean(usage.outside or 0)), usage.astray
    # A real marking, such as a shoulder patch, is alike in every photo too.
    excuse = spread if astray is not None and astray < ON_OBJECT else 0
    # Each sign runs from 0, where an ordinary part would be, to 1 or more.
    signs = {
        f"is nearly identical from photo to photo (likeness {alike:.2f}, where {usual:.2f} is "
        "usual)": (alike - usual - spread - excuse) / (2 * (spread + excuse)),
        "looks like the photos' surroundings, and not like their subject": (
            ((astray or 0) - ON_OBJECT) / 0.3
        ),
        f"keeps to {_corner(mean)} ({corners:.0%} of it)": (corners - 0.5) / 0.4,
        f"keeps to the photo's edge ({rim:.0%} of it)": (rim - 0.65) / 0.3 * (corners < 0.7),
        "stays in one place while the object moves": (fixed - 0.3) / 0.3 * (1 - _central(mean)),
        f"lies outside the object's box ({outside:.0%} of it)": (outside - 0.4) / 0.4,
    }
    signs = {words: min(float(value), 1.5) for words, value in signs.items() if value > 0.25}
    if not signs:
        return None
    *first, last = sorted(signs, key=lambda words: -signs[words])
    reason = (
        f"It {', '.join(first)}{', and ' if first else ''}{last}. It is found in {found} of "
        f"{len(usage.shares)} photos, and pays {share:.0%} of their score."
    )
    return Suspicion(sum(signs.values()) * (share * found / len(usage.shares)) ** 0.33, reason)


def likeness(usage: Usage) -> float:
    """Return the median cosine between a concept's best cells, in the better half of its photos."""
    vectors = np.array(usage.examples.vectors(max(LEAST_PHOTOS, len(usage.shares) // 2)))
    if len(vectors) < 2:
        return 0.0
    return float(np.median((vectors @ vectors.T)[np.triu_indices(len(vectors), 1)]))


def _fixedness(places: Floats) -> float:
    """Return the mean overlap between a concept's places in two photos."""
    flat = places[:60].reshape(len(places[:60]), -1)
    shared = np.minimum(flat[:, None], flat).sum(axis=2)
    return float(shared[np.triu_indices(len(flat), 1)].mean())


def _central(mean: Floats) -> float:
    """Return the share in the middle, where subjects usually are, so a fixed place is no sign."""
    return float(mean[SIDE // 4 : -SIDE // 4, SIDE // 4 : -SIDE // 4].sum())


def _corner(mean: Floats) -> str:
    quarters = (mean * CORNERS).reshape(2, SIDE // 2, 2, SIDE // 2).sum(axis=(1, 3)).ravel()
    if quarters.max() < 0.7 * quarters.sum():
        return "the corners"
    return (
        f"the {('top left', 'top right', 'bottom left', 'bottom right')[quarters.argmax()]} corner"
    )
