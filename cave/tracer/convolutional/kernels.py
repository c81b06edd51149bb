"""The weights and matrices that the relevance rules use in place of a layer's own."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cave.arrays import Floats, Ints
from cave.errors import BundleError
from cave.extractor.convolutional import Layer

TRACE = 1e-9  # added to every weight, so that a unit with no positive one spreads evenly


@dataclass(frozen=True)
class Window:
    """The geometry of a convolution or a pooling. Pairs are (rows, columns)."""

    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    pads: tuple[int, ...]  # top, left, bottom, right
    group: int

    @classmethod
    def of(cls, layer: Layer, kernel: Sequence[int]) -> "Window":
        given = layer.attributes
        if given.get("auto_pad", b"NOTSET") != b"NOTSET":
            raise BundleError(f"the relevance rule for {layer.op} needs explicit pads")
        return cls(
            tuple(kernel),
            tuple(given.get("strides", (1, 1))),
            tuple(given.get("dilations", (1, 1))),
            tuple(given.get("pads", (0, 0, 0, 0))),
            given.get("group", 1),
        )

    @property
    def skips_pixels(self) -> bool:
        return self.kernel == (1, 1) and self.strides != (1, 1) and not any(self.pads)

    def widened(self) -> "Window":
        """Return this strided 1×1 window, grown about its centre until it overlaps the next."""
        reach = tuple(stride - 1 for stride in self.strides)
        return replace(self, kernel=tuple(2 * r + 1 for r in reach), pads=reach * 2)

    def links(self, before: Sequence[int], after: Sequence[int]) -> tuple[Ints, Ints]:
        """Return, by tap, the input that each output reads and the output that reads each input.

        Positions are flat. One past the last stands for none, and the first list ends with that.
        """
        inputs, outputs = int(np.prod(before)), int(np.prod(after))
        taps = np.indices(self.kernel).reshape(2, -1, 1) * np.reshape(self.dilations, (2, 1, 1))
        corners = np.indices(after).reshape(2, 1, -1) * np.reshape(self.strides, (2, 1, 1))
        y, x = corners + taps - np.reshape(self.pads[:2], (2, 1, 1))
        inside = (y >= 0) & (y < before[0]) & (x >= 0) & (x < before[1])
        reads = np.where(inside, y * before[1] + x, inputs)
        writes = np.full((len(reads), inputs + 1), outputs)
        np.put_along_axis(writes, reads, np.arange(outputs)[None], axis=1)
        return np.pad(reads, [(0, 0), (0, 1)], constant_values=inputs), writes[:, :-1]

    def left_over(self, size: Sequence[int]) -> list[int]:
        """Count the rows and columns of the padded input that lie past the last window."""
        padded = np.add(size, self.pads[:2]) + self.pads[2:]
        return ((padded - self._reach - 1) % self.strides).tolist()

    def averages(self, before: Sequence[int], after: Sequence[int]) -> tuple[Floats, Floats]:
        """Return matrices (after, before) that average each window, so all pixels count alike.

        Where windows overlap, a pixel is split between them: 3 taps at stride 2 are ½, 1, ½.
        """
        matrices = []
        for axis in range(2):
            taps, stride = np.arange(self.kernel[axis]) * self.dilations[axis], self.strides[axis]
            weights = 1 / np.bincount(taps % stride)[taps % stride]
            pixels = np.arange(after[axis])[:, None] * stride - self.pads[axis] + taps
            hits = pixels[..., None] == np.arange(before[axis])
            matrices.append((hits * weights[:, None]).sum(axis=1))
        return matrices[0], matrices[1]

    @property
    def _reach(self) -> Any:
        return (np.array(self.kernel) - 1) * self.dilations


def balanced(weight: Floats, strides: Sequence[int]) -> Floats:
    """Scale positive weights so that each unit reads every phase of its stride equally.

    At stride 2 a 3×3 kernel reads some pixels once and others four times, which would print
    a grid. z⁺ divides by the same weights that it multiplies by, so it still conserves.
    """
    result = weight / np.maximum(weight.sum(axis=(1, 2, 3), keepdims=True), 1e-30) + TRACE
    if tuple(strides) != (1, 1):
        for row, column in np.ndindex(*strides):
            phase = result[:, :, row :: strides[0], column :: strides[1]]
            phase /= phase.sum(axis=(1, 2, 3), keepdims=True)
    return result


def by_tap(weight: Floats, groups: int) -> Floats:
    """Return a kernel as one (inputs, outputs) matrix for each tap."""
    outputs, inputs = weight.shape[:2]
    taps = weight.reshape(outputs, inputs, -1).T
    if groups == 1:
        return taps
    own = np.arange(inputs * groups)[:, None] // inputs == np.arange(outputs) // (outputs // groups)
    return np.tile(taps, (1, groups, 1)) * own


def interpolations(
    layer: Layer, before: Sequence[int], after: Sequence[int]
) -> tuple[Floats, Floats]:
    """Return a Resize as two matrices (after, before), for the rows and for the columns."""
    mode = layer.attributes.get("mode", b"nearest").decode()
    origin = layer.attributes.get("coordinate_transformation_mode", b"half_pixel").decode()
    rounding = layer.attributes.get("nearest_mode")
    matrices = []
    for old, new in zip(before, after, strict=True):
        steps = np.arange(new, dtype=float)
        if mode == "linear" and origin == "align_corners":
            places = steps * (old - 1) / max(new - 1, 1)
        elif mode == "linear" and origin in ("half_pixel", "pytorch_half_pixel"):
            places = ((steps + 0.5) * old / new - 0.5).clip(0, old - 1)
        elif mode == "nearest" and origin == "asymmetric" and rounding == b"floor":
            places = steps * old // new
        else:
            raise BundleError(f"there is no relevance rule for a {mode}, {origin} Resize")
        matrices.append((1 - np.abs(places[:, None] - np.arange(old))).clip(min=0))
    return matrices[0], matrices[1]
