"""Find marks: small things, such as a sticker, that are nearly identical in one class's photos.

A mark is cut out of the other close-ups and read alone, so that it shows as a reason of its own,
and switching that concept off removes all of it.
"""

from collections.abc import Sequence

import numpy as np
from scipy.sparse.csgraph import connected_components

from cave.arrays import Floats, unit
from cave_training.learners.evidence.parts import Sighting

LEAST_PHOTOS, ASKED, COMPARED = 5, 3, 40  # of the class; that offer tokens; and of other classes
# These are the cosines of a mark's middle from photo to photo. An animal's own markings reach 0.85.
ON_OBJECT, ON_PHOTO = 0.89, 0.83
ALIKE = 0.6  # likewise, of its rim
NEAR = 0.3  # of its rim to its middle
LEAD = 0.3  # over the cosine in other classes' photos
PASTED, COPIED = 0.45, 0.95  # A product's own logo seldom has this mean lead, or this cosine.
MOST_OF_OBJECT, MOST_OF_PHOTO = 0.2, 0.1  # What covers more is the class's own look.
MOST_VECTORS = 24


def find_marks(own: Sequence[Sighting], others: Sequence[Sighting], outlined: bool) -> Floats:
    """Return the vectors of one class's marks, scaled so that a token on one scores over 1."""
    photos, rest = ([unit(s.tokens) for s in seen if len(s.tokens)] for seen in (own, others))
    none = own[0].tokens[:0]
    if len(photos) < LEAST_PHOTOS or not rest:
        return none
    tokens = np.concatenate(photos[:ASKED])
    sources = np.repeat(range(ASKED), list(map(len, photos[:ASKED])))
    best = np.array([(tokens @ each.T).max(axis=1) for each in photos])
    best[sources, np.arange(len(tokens))] = np.nan
    identical = ON_OBJECT if outlined else ON_PHOTO
    usual = np.nanquantile(best, 0.6, axis=0)
    if (usual >= identical).sum() < ASKED:
        return none
    rest = rest[:: 1 + len(rest) // COMPARED]
    leads = usual - np.quantile([(tokens @ each.T).max(axis=1) for each in rest], 0.9, axis=0)
    sure = np.flatnonzero((usual >= identical) & (leads >= LEAD))
    chosen = np.zeros(len(tokens), bool)
    near = tokens[sure] @ tokens.T >= NEAR
    # Each thing is judged alone, since the class's own look may be as constant as its sticker.
    count, things = connected_components(tokens[sure] @ tokens[sure].T >= ALIKE)
    most = MOST_OF_OBJECT if outlined else MOST_OF_PHOTO
    for thing in (things == number for number in range(count)):
        telling = near[thing].any(axis=0) & (leads >= leads[sure[thing]].mean() / 2)
        cosines, lead = usual[sure[thing]], leads[sure[thing]].mean()
        pasted = cosines.mean() >= COPIED or (lead >= PASTED and cosines.max() >= ON_OBJECT)
        if pasted and thing.sum() >= ASKED and telling.mean() <= most:
            chosen |= telling & (usual >= ALIKE)
    best = np.flatnonzero(chosen)[np.argsort(-leads[chosen])[:MOST_VECTORS]]
    return np.asarray(tokens[best] / (usual - leads / 2)[best, None], np.float32)
