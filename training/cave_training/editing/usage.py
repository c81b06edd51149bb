"""One pass over the photos: how each concept behaves, and what switching it off would change."""

from dataclasses import dataclass, field

import numpy as np
from PIL import Image

from cave.arrays import Floats, unit
from cave.engine import Engine, Reading
from cave.photos.decoding import Photo
from cave.progress import track
from cave_training.data.dataset import Object
from cave_training.export.atlas.examples import Examples

SIDE = 16  # a concept's place in a photo is kept as SIDE × SIDE shares
FIRM = 0.5  # of a concept's best lead in a photo; weaker cells are strays


@dataclass
class Usage:
    """One concept, in the photos of its own class."""

    places: list[Floats] = field(default_factory=list)  # in each photo in which it wins firmly
    shares: list[float] = field(default_factory=list)  # of the class's score, in every photo
    leads: list[float] = field(default_factory=list)  # the best in each photo in which it wins
    outside: list[float] = field(default_factory=list)  # of its leads, where a box can tell
    examples: Examples = field(default_factory=Examples)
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


def observe(engine: Engine, objects: list[Object], studied: set[Object]) -> Observations:
    head = engine.head
    seen = Observations([[Usage() for _ in rows] for rows in head.rows], objects)
    for item in track(objects, "Reading the photos"):
        reading = engine.read(Photo(item.scene.path), item.box)
        assert reading.trail
        logits, counted = reading.match.logits, reading.grid.counted
        top = int(logits.argmax())
        seen.best.append(head.classes[top] if logits.any() else "")
        seen.summaries.append(unit(reading.trail.pooled))
        paid = reading.match.payments[counted] + 1e-9
        seen.means.append(unit(paid @ unit(reading.features[:, counted].T)))
        if item not in studied:
            continue
        label = head.classes.index(item.label)
        _note(seen.usages[label], engine, item, reading, label)
        others = np.where(np.arange(len(logits)) == top, 0, logits)
        for usage, left in zip(seen.usages[top], logits_without(engine, reading, top), strict=True):
            if left <= others.max() and logits.any():
                usage.broken += top == label
                usage.fixed += top != label and others[label] == others.max() > 0
    return seen


def logits_without(engine: Engine, reading: Reading, label: int) -> Floats:
    """The class's logit, with each of its concepts in turn made background. No other changes."""
    head, match = engine.head, reading.match
    won = match.won_by(label)
    if not won.any():
        return np.zeros(len(head.rows[label]))
    cosines = head.cosines(reading.features[:, won])[:, head.rows[label]]
    rivals = np.maximum(match.nearest.rival_cosines[won, None], cosines)
    prices = head.price(match.nearest.cosines[won, None] + 0 * rivals, rivals)
    kept = match.concepts[won, None] != np.arange(cosines.shape[1])
    return (prices * kept).sum(axis=0) / match.counted.sum()


def _note(usages: list[Usage], engine: Engine, item: Object, reading: Reading, label: int) -> None:
    match, grid = reading.match, reading.grid
    logit, left = max(match.logits[label], 1e-12), logits_without(engine, reading, label)
    in_photo = grid.cells_in(reading.frame.region)
    rows, columns = in_photo.any(axis=1), in_photo.any(axis=0)
    for index, usage in enumerate(usages):
        usage.shares.append(float(match.contributions[label][index] / logit))
        usage.drops.append(float(1 - left[index] / logit) if match.logits[label] else 0)
        leads = match.nearest.leads * (match.nearest.best == engine.head.rows[label][index])
        if not (leads := leads * in_photo).any():
            continue
        usage.examples.offer(item, reading, label, index)
        usage.leads.append(float(leads.max()))
        firm = (leads * (leads >= FIRM * leads.max()))[rows][:, columns].astype(np.float32)
        place = np.asarray(Image.fromarray(firm).resize((SIDE, SIDE), Image.Resampling.BOX))
        usage.places.append(place / max(place.sum(), 1e-12))
        if item.box != item.scene.whole:
            usage.outside.append(float(leads[~grid.counted].sum() / leads.sum()))
