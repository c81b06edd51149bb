"""A network's tracer. Its graphs are built on first use, so classifying pays for none."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from cave.arrays import Floats
from cave.extractor.network import Network
from cave.extractor.runtime import Extractor
from cave.graph.sessions import release_memory


@dataclass(frozen=True)
class Trail:
    """A forward pass that can be walked back."""

    image: Floats  # 3, H, W
    features: Floats  # C, h, w: the very ones that the extractor gives
    pooled: Floats  # the backbone's summary of the canvas
    hidden: Any  # (n, rows, columns, channels): what the last layer reads; left on the device
    activations: dict[str, Any]  # left on the device
    place: int = 0  # among the n canvases that those two hold


class Rules(Protocol):
    def forward(self, image: Floats) -> Trail: ...

    def trace(self, trail: Trail, directions: Floats, whole: Floats, parts: Floats) -> Floats:
        """Return maps (n, H, W) for payments `parts` (n, h, w), given `directions` (h, w, C).

        `whole` (h, w) is traced through every channel, and sets the routes that the parts follow.
        So they should be parts of it, and `whole`'s own map is exact.
        """


class Tracer:
    """A tracer for many threads, with state in each `Trail`. Transformer calls may share a pass."""

    def __init__(
        self,
        read: Callable[[], Network],
        extractor: Extractor,
        rules: Callable[[Any, Extractor], Rules],
    ) -> None:
        self._rules_for = rules
        self._read: Callable[[], Network] | None = read
        self._extractor, self._building = extractor, threading.Lock()

    def forward(self, image: Floats) -> Trail:
        return self._built().forward(image)

    def trace(self, trail: Trail, directions: Floats, whole: Floats, parts: Floats) -> Floats:
        """Return the maps of `parts`, as `Rules.trace` does."""
        if not len(parts):
            return np.empty((0, *trail.image.shape[1:]), np.float32)
        return self._built().trace(trail, directions, whole, parts)

    def _built(self) -> Rules:
        with self._building:
            if self._read:
                self._rules = self._rules_for(self._read(), self._extractor)
                self._read = None  # it may hold the weights' files
                release_memory()
        return self._rules
