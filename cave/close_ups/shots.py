"""What the backbone reads: a square image, of which only some patches become tokens."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from cave.arrays import Floats

GLANCE, LOOK, PART = 12, 16, 11  # the `Sizes` for a canvas of 32 patches
LEAST_GLANCE, LEAST_PART = 8, 4
TINY = 1e-9


class Shot(NamedTuple):
    """An image that is read alone: one of the finder's looks, or a close-up."""

    image: Floats  # 3, S, S
    kept: Floats  # n × n: 1 for a patch that becomes a token, and else 0
    focus: Floats | None = None  # n × n: how much each patch counts; only a close-up has it

    @property
    def side(self) -> int:
        """The number of patches along its side."""
        return math.isqrt(self.kept.shape[0])

    def pooling(self, first: int) -> Floats:
        """Return each token's weight (3, first + n × n) in the close-up's three features.

        They are the class token, and the focused means of the last tokens and of the early ones.
        """
        assert self.focus is not None
        focused = self.kept * self.focus
        rows = np.array([[0], [1], [1]], np.float32) * focused / (focused.sum() + TINY)
        firsts = np.zeros((3, first), np.float32)
        firsts[0, 0] = 1
        return np.concatenate([firsts, rows], axis=1)

    def summary(self, early: Floats, last: Floats) -> Floats:
        """Return a close-up's features (3, C), or a look's class token and patches."""
        first = last.shape[0] - self.kept.shape[0]
        if self.focus is None:
            return np.concatenate([last[:1], last[first:] * self.kept.reshape(-1, 1)])
        weights = self.pooling(first)
        return np.concatenate([weights[:2] @ last, weights[2:] @ early])


Read = Callable[[Sequence[Shot]], list[Floats]]  # gives each shot's `summary`


class Sizes(NamedTuple):
    """The sizes at which a canvas is read."""

    patch: int  # pixels along a patch's side
    glance: int  # patches along the side of the look that only has to find the object
    look: int  # likewise, of any other look, and of the whole object's close-up
    part: int  # likewise, of any other close-up

    @classmethod
    def of(cls, canvas: Sequence[int], patch: int) -> "Sizes":
        """Size the shots. A canvas holds more detail than one look, so that a zoom has some."""
        patches = max(canvas) // patch
        look = max(patches // 2, min(patches, LOOK))
        glance = max(look * GLANCE // LOOK, min(look, LEAST_GLANCE))
        return cls(patch, glance, look, max(look * PART // LOOK, LEAST_PART))

    def shape(self, patches: int) -> tuple[int, int]:
        return patches * self.patch, patches * self.patch
