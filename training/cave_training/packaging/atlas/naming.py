"""Name concepts by their part, and by where on it they lie.

The training photos' cells propose each claim, and the held-out photos' heatmaps must bear it out.
The class then takes the set of true names that tells most, with as few repeats as it can.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import linear_sum_assignment

from cave.arrays import Bools, Floats
from cave.bundle.atlas import NamedBy
from cave_training.packaging.atlas import phrases
from cave_training.packaging.atlas.sightings import Sightings

ON_PART = 0.5  # This share of a concept's sightings must be on the part that it is named after.
MOSTLY = 0.72  # This share of those must lie where a word of position says.
FRONTAL = 0.7  # If more of a part's sightings are at its front, "front" says nothing of a concept.
PRIOR = 3  # The training photos count as this many held-out ones.
WORD_COST, REPEAT_COST = 0.25, 2.0


@dataclass(frozen=True)
class Name:
    text: str
    by: NamedBy
    part: str | None = None
    plural: str | None = None
    faces: Bools | None = None  # the faces that it describes, if the mesh has its part


def find_parts(fitted: Sightings, held: Sightings) -> dict[int, int]:
    """Return the part of each concept that has one."""
    rates = fitted.on / np.maximum(fitted.judged, 1e-9)
    true = np.minimum(rates, _blend(rates, held.on, held.judged)) >= ON_PART
    votes = fitted.votes * true
    # A part that a concept only brushes is not its part, however near it lies.
    enough = votes.max(axis=1, initial=0) > 0.25 * fitted.votes.sum(axis=1)
    return {int(index): int(votes[index].argmax()) for index in np.flatnonzero(enough)}


def name_concepts(fitted: Sightings, held: Sightings) -> list[Name]:
    """Name each concept after its part, or after its position if it is on no known part."""
    parts, concepts = find_parts(fitted, held), range(len(fitted.votes))
    return _chosen([_offers(fitted, held, n, parts.get(n), None, "position") for n in concepts])


def name_taught(
    fitted: Sightings, held: Sightings, parts: Sequence[str], by: NamedBy
) -> list[Name]:
    """Name each concept after the part that it was taught.

    Marks are for classes that the mesh fits badly, so it cannot tell a place within a part. It
    may still pick one of several labelled ones, such as the front wheel.
    """
    anatomy, offers = fitted.anatomy, []
    for index, word in enumerate(parts):
        part = anatomy.names.index(word) if word in anatomy.names else None
        source = "labels" if part is not None and anatomy.thorough[part] else by
        own = _offers(fitted, held, index, part, word, source)
        picked = (f"{which} {word}" for which in ("front", "rear", "side") if source == "labels")
        kept = (text for text in (word, *picked) if text in own)
        offers.append({text: (own[text][0], replace(own[text][1], by=source)) for text in kept})
    return _chosen(offers)


def _chosen(offers: Sequence[Mapping[str, tuple[float, Name]]]) -> list[Name]:
    count = len(offers)
    texts = [(text, n) for text in sorted({t for own in offers for t in own}) for n in range(count)]
    scores = [
        [own[text][0] - REPEAT_COST * n if text in own else -1e6 for text, n in texts]
        for own in offers
    ]
    chosen = linear_sum_assignment(scores, maximize=True)[1]
    names = [own[texts[column][0]][1] for own, column in zip(offers, chosen, strict=True)]
    # Two concepts on one part share its name. A mere position needs a number to tell them apart.
    seen = Counter[str]()
    for index, name in enumerate(names):
        seen[name.text] += 1
        if seen[name.text] > 1 and not name.part:
            names[index] = replace(name, text=f"{name.text} {seen[name.text]}")
    return names


def _offers(
    fitted: Sightings,
    held: Sightings,
    index: int,
    part: int | None,
    given: str | None,
    by: NamedBy,
) -> dict[str, tuple[float, Name]]:
    anatomy, mesh = fitted.anatomy, fitted.anatomy.mesh
    word = given if part is None else anatomy.names[part]
    own = anatomy.face_parts == part
    if drawn := bool(own.any()):
        faces, seen, checked = own, fitted.on_parts * own, held.on_parts[index] * own
    else:
        faces, seen, checked = np.ones_like(own), fitted.anywhere, held.anywhere[index]
    if part is not None:
        by = "labels" if anatomy.thorough[part] or not drawn else "mesh"
    usual = seen.sum(axis=0) / max(seen.sum(), 1e-9) + mesh.areas * faces / mesh.areas[faces].sum()
    offers, places = {}, list(phrases.places(mesh, faces))
    frontal = any(w == ["front"] and seen[:, at].sum() > FRONTAL * seen.sum() for w, at in places)
    for words, region in places:
        if word and drawn and not phrases.is_plain(words, word, frontal):
            continue
        share = seen[index, region].sum() / max(seen[index].sum(), 1e-9)
        if words and min(share, _blend(share, checked[region].sum(), checked.sum())) < MOSTLY:
            continue
        if word and drawn:
            text = phrases.on_part(words, word)
        elif words:
            text = f"{word}, {' '.join(words)}" if word else phrases.position(words)
        else:
            text = word or ("scattered" if seen[index].any() else "rarely seen part")
        told = -np.log(usual[region].sum() / usual.sum()) * share**2
        plural = word and phrases.plural(word, mesh, own)
        name = Name(text, by, word, plural, region if drawn else None)
        offers[text] = float(told) - WORD_COST * len(words), name
    return offers


def _blend(rate: Floats | float, hits: Floats | float, cases: Floats | float) -> Floats:
    return np.asarray((hits + PRIOR * rate) / (cases + PRIOR))
