"""The words for places on a mesh, and the faces that each is true of."""

import itertools
from collections.abc import Iterator

import numpy as np

from cave.arrays import Bools
from cave.geometry.mesh import Mesh

MOST_WORDS = 2
# An object has several of these along its length, so "front" picks one, and not a part of one.
IN_A_ROW = frozenset({"bumper", "door", "leg", "licence plate", "wheel", "window"})
_NOUNS = {"upper": "top", "lower": "bottom", "side": "sides", "centre": "middle"}
_PAIRED = {
    "arm",
    "armrest",
    "cushion",
    "ear",
    "engine",
    "eye",
    "headlight",
    "mirror",
    "tail light",
    "wing",
}


def places(mesh: Mesh, faces: Bools) -> Iterator[tuple[list[str], Bools]]:
    """Yield each set of words that picks out some of `faces`, the empty set too, with its faces."""
    axes = [[("", faces), *words.items()] for words in _words(mesh, faces)]
    for choice in itertools.product(*axes):
        words = [word for word, _ in choice if word]
        region = np.all([faces, *(at for _, at in choice)], axis=0)
        if len(words) <= MOST_WORDS and region.any():
            yield words, region


def position(words: list[str]) -> str:
    bare = words[-1] in ("lower", "upper", "left", "right")
    return " ".join([*words, "part"] if bare else words)


def on_part(words: list[str], part: str) -> str:
    """Phrase a place on a part, as in "front wheel", "top of front wheel" or "rear of hull"."""
    picking = {"left", "right"} if part in IN_A_ROW | _PAIRED else set()
    picking |= {"front", "rear", "side"} if part in IN_A_ROW else set()
    if part == "wing":
        words = [{"side": "outer", "centre": "inner"}.get(word, word) for word in words]
        picking |= {"outer", "inner"}
    noun = " ".join([*(word for word in words if word in picking), part])
    if not (within := [word for word in words if word not in picking]):
        return noun
    *first, last = within
    if within == ["middle", "centre"]:
        first = []
    return " ".join([*first, _NOUNS.get(last, last), "of", noun])


def is_plain(words: list[str], part: str, frontal: bool) -> bool:
    """Return whether people would describe a place on the part with these words.

    Nobody says "front sides of hull", or "front of label" if no other side is ever seen.
    """
    if part in IN_A_ROW:
        return not {"middle", "centre"} & set(words)  # These could mean the row or one part.
    if frontal and "front" in words:
        return False
    return len(words) < 2 or words[0] in ("lower", "upper")


def plural(part: str, mesh: Mesh, faces: Bools) -> str | None:
    """Return a part's plural if the object has several. A motorbike's central engine has none."""
    if part not in IN_A_ROW | _PAIRED:
        return None
    x = (
        mesh.vertices[mesh.faces[faces], 0]
        - (mesh.vertices[:, 0].min() + mesh.vertices[:, 0].max()) / 2
    )
    central = (x.min(axis=1) * x.max(axis=1) <= 0).any()
    return None if central and part in _PAIRED else f"{part}s"


def _words(mesh: Mesh, faces: Bools) -> list[dict[str, Bools]]:
    """Map each axis's words to faces, in spoken order. Left and right are the object's own."""
    corners, whole = mesh.vertices[mesh.faces[faces]].reshape(-1, 3), np.ptp(mesh.vertices, axis=0)
    span = np.ptp(corners, axis=0)
    x, y, z = ((mesh.centres - corners.min(axis=0)) / np.maximum(span, 1e-12)).T
    heights = {"lower": z < 0.5, "upper": z > 0.5}
    lengths = {"front": y < 0.42, "rear": y > 0.58, "middle": np.abs(y - 0.5) < 0.25}
    if not whole[1]:  # A flat layout's left is the picture's left.
        x = 1 - x
    widths = {"right": x < 0.42, "left": x > 0.58, "centre": np.abs(x - 0.5) < 0.25}
    if np.abs(x[faces] - 0.5).min() < 0.2:  # If all faces are at the sides, "side" adds nothing.
        widths["side"] = np.abs(x - 0.5) > 0.27
    return [
        {word: at & faces for word, at in words.items()}
        for axis, words in ((2, heights), (1, lengths), (0, widths))
        if span[axis] >= 0.12 * whole.max()  # A thin part, such as a roof, has no top and bottom.
    ]
