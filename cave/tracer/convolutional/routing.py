"""The routing graph, which carries concepts to the pixels as maps of one channel.

The relevance graph traces a whole class, and notes at each layer which share of each position's
relevance goes where. Concepts follow those routes. The shares add up to 1, so nothing is lost.
"""

from collections.abc import Sequence

import numpy as np

from cave.arrays import Floats
from cave.graph.builder import Builder, Graph, Shape
from cave.tracer.convolutional.kernels import Window

PAYMENTS, MAPS = "cave/payments", "cave/maps"
TINY = 1e-35  # only for positions that no relevance reaches


class Router:
    """A builder whose `maps` name its own (n, 1, h, w) tensors, and `amounts` `relevance`'s."""

    def __init__(self, relevance: Builder) -> None:
        self.add, self._relevance = Builder(), relevance
        self.routes: dict[str, Shape] = {}

    def split(self, maps: str, amounts: Sequence[str], size: Sequence[int]) -> list[str]:
        """Split `maps` between branches, in the ratio of their `amounts`, each (h·w, 1)."""
        other = self._relevance
        whole = other("Clip", other("Sum", *amounts), TINY)
        routes = [self._route(other("Div", part, whole), (1, 1, *size)) for part in amounts]
        return [self.add("Mul", maps, route) for route in routes]

    def spread(
        self, maps: str, amounts: str, window: Window, before: Sequence[int], after: Sequence[int]
    ) -> str:
        """Spread `maps` over the pixels of each window, in the ratio of `amounts` (taps, h·w)."""
        taps = int(np.prod(window.kernel))
        parts = self.add("Mul", maps, self._route(self._shares(amounts, 0), (1, taps, *after)))
        return self.add(
            "ConvTranspose",
            parts,
            np.eye(taps).reshape(taps, 1, *window.kernel),
            output_padding=window.left_over(before),
            strides=window.strides,
            dilations=window.dilations,
            pads=window.pads,
        )

    def slide(self, maps: str, down: str, across: str, rows: Floats, columns: Floats) -> str:
        """Move `maps` along columns by `down` (w, h, H), then along rows by `across` (H, w, W)."""
        (h, height), (w, width) = rows.shape, columns.shape
        lines = self.add("Transpose", self.add.reshape(maps, -1, h, w), perm=(2, 0, 1))  # w, n, h
        lines = self.add("MatMul", lines, self._route(self._shares(down, 2), (w, h, height)))
        lines = self.add("Transpose", lines, perm=(2, 1, 0))  # H, n, w
        lines = self.add("MatMul", lines, self._route(self._shares(across, 2), (height, w, width)))
        return self.add.reshape(self.add("Transpose", lines, perm=(1, 0, 2)), -1, 1, height, width)

    def move(self, maps: str, rows: Floats, columns: Floats) -> str:
        """Move `maps` by fixed matrices (after, before)."""
        return self.add("MatMul", rows.T, self.add("MatMul", maps, columns))

    def merge(self, maps: Sequence[str]) -> str:
        return self.add("Sum", *maps) if len(maps) > 1 else maps[0]

    def finish(self, maps: str, cells: Sequence[int]) -> Graph:
        """Finish the graph from PAYMENTS (n, 1, h, w) and the routes to MAPS (n, 1, H, W)."""
        self.add("Identity", maps, output=MAPS)
        return self.add.finish({PAYMENTS: ("n", 1, *cells), **self.routes}, [MAPS])

    def _shares(self, amounts: str, axis: int) -> str:
        other = self._relevance
        return other("Div", amounts, other("Clip", other.total(amounts, axis), TINY))

    def _route(self, shares: str, shape: tuple[int, ...]) -> str:
        name = f"cave/route/{len(self.routes)}"
        self.routes[name] = shape
        return self._relevance("Reshape", shares, np.array(shape), output=name)
