"""Name concepts by where they land on the mesh. A name gives a position, not a meaning."""

from collections import Counter

import numpy as np

from cave.arrays import Floats
from cave.geometry.mesh import Mesh

# By axis, in the order that they are spoken. Left and right are the object's own.
_WORDS = {2: ("lower", "upper"), 1: ("front", "rear"), 0: ("right", "left")}
MIN_PART_SHARE, MIN_SIDE_SHARE = 0.25, 0.7


def name_concepts(mesh: Mesh, landings: Floats) -> list[str]:
    """A different name for each row of `landings` (D, F), the payments on each face."""
    by_part = np.array([np.bincount(mesh.parts, row, len(mesh.part_names)) for row in landings])
    usual = by_part.sum(axis=0) / max(by_part.sum(), 1e-12)
    names, taken = [], Counter[str]()
    for weights, on_parts in zip(landings, by_part, strict=True):
        name = _describe(mesh, weights, on_parts, usual) if weights.any() else "rarely seen part"
        taken[name] += 1
        names.append(name if taken[name] == 1 else f"{name} ({taken[name]})")
    return names


def _describe(mesh: Mesh, weights: Floats, on_parts: Floats, usual: Floats) -> str:
    shares = on_parts / on_parts.sum()
    # A large part catches some of every concept, so a small one wins with a smaller share.
    claims = (shares >= MIN_PART_SHARE) * shares / np.sqrt(usual + 1e-6)
    part = mesh.part_names[claims.argmax()] if claims.any() else ""
    faces = mesh.parts == claims.argmax() if part else np.ones(len(weights), bool)

    centres, weights = mesh.centres[faces], weights[faces] / weights[faces].sum()
    low, high = centres.min(axis=0), centres.max(axis=0)
    whole = np.ptp(mesh.vertices, axis=0)
    words = []
    if not whole[1]:  # a flat layout's left is the picture's
        centres = (low + high - centres) * (1, 0, 0) + centres * (0, 1, 1)
    for axis, pair in _WORDS.items():
        span = high[axis] - low[axis]
        if span < max(0.4 * whole[axis], 0.15 * whole.max()):  # a roof has no upper and lower
            continue
        place = (centres[:, axis] - low[axis]) / span
        for word, side in zip(pair, (place < 0.42, place > 0.58), strict=True):
            if weights[side].sum() >= MIN_SIDE_SHARE:
                words.append(word)
    if not (words or part):
        return "middle"
    return " ".join([*words, part or "part"])
