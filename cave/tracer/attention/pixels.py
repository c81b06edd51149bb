"""Share each patch's relevance among the pixels around it, so that a map follows edges.

A transformer reads a patch as a whole. So detail finer than a patch comes from the photo's
colours, and not from the model.
"""

from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image

from cave.arrays import Floats
from cave.extractor.network import IMAGENET_DEVIATION, IMAGENET_MEAN
from cave.graph.builder import Builder, Graph, Shape
from cave.graph.sessions import Chain

COLOURS = 12  # in the canvas's palette
TOLERANCE = 0.2  # the distance in RGB, from 0 to 1, within which a pixel shares in a colour
REACH = 0.6  # how far a patch's relevance spreads, as a deviation in patches
SURROUNDINGS = 1.5  # over how many patches a colour's usual relevance is judged, likewise
ENOUGH = 0.8  # A colour gets a full share if that is at least this much of all colours' there.
CONTRAST = 3.0  # Below it, the share falls by this power.
TINY = 1e-12
AT_ONCE = 5  # This many maps are spread at once, since each takes a canvas for every colour.


class Pixels:
    """The step that divides a patch's relevance among its colours, and then their nearby pixels.

    It passes over the background's colours, which are little relevant all around the patch. The
    object's count alike, or a map would peak on a rare colour instead of where the patches put it.
    """

    def __init__(
        self, canvas: Sequence[int], patches: Sequence[int], start: Callable[[Graph], Chain]
    ) -> None:
        self._divide, self._spread = (start(each(*canvas, *patches)) for each in (_divide, _spread))

    def __call__(self, image: Floats, whole: Floats, parts: Floats) -> Floats:
        """Return maps (n, H, W) with the sums of `parts` (n, rows, columns) of `whole`."""
        level = whole / max(whole.max(), TINY)
        kept = self._divide.run({"image": image, "palette": _palette(image), "level": level})
        some = (parts[start : start + AT_ONCE, None] for start in range(0, len(parts), AT_ONCE))
        return np.concatenate(
            [self._spread.run(kept | {"parts": p}, ["maps"])["maps"] for p in some]
        )


def _palette(image: Floats) -> Floats:
    pixels = image[:, 1::4, 1::4].transpose(1, 2, 0) * IMAGENET_DEVIATION + IMAGENET_MEAN
    sample = Image.fromarray((pixels.clip(0, 1) * 255).round().astype(np.uint8))
    return np.reshape(sample.quantize(COLOURS).getpalette() or [], (-1, 3)) / 255


def _divide(height: int, width: int, rows: int, columns: int) -> Graph:
    """Build the graph of each pixel's share in each colour, `members`, and patches' `weights`."""
    add = Builder()
    pixels = add("Mul", add.reshape("image", 3, -1), IMAGENET_DEVIATION[:, None])
    pixels = add("Clip", add("Add", pixels, IMAGENET_MEAN[:, None]), 0.0, 1.0)
    scaled = add("Mul", "palette", TOLERANCE**-2)
    lengths = add("Mul", add.total(add("Mul", scaled, "palette"), 1), 0.5)
    closeness = add("Sub", add("MatMul", scaled, pixels), lengths)
    closeness = add("Sub", closeness, add("ReduceMax", closeness, np.array([0])))
    # The tail is cut off, because it would be denormal numbers, which a CPU multiplies slowly.
    members = add("Exp", add("Clip", closeness, -12.0))
    members = add("Div", members, add.total(members, 0))
    members = add("Reshape", members, np.array([-1, height, width]), output="members")

    amounts = _between(add, _pooling(rows, height), members, _pooling(columns, width))
    down, across = _bell(rows, rows, SURROUNDINGS), _bell(columns, columns, SURROUNDINGS)
    around = add("Add", _between(add, down, amounts, across), TINY)
    usual = add("Div", _between(add, down, add("Mul", "level", amounts), across), around)
    overall = _between(add, ENOUGH * _averaging(down), "level", _averaging(across))
    usual = add("Min", add("Div", usual, add("Add", overall, TINY)), 1.0)
    shares = add("Mul", amounts, add("Add", add("Pow", usual, CONTRAST), TINY))
    shares = add("Div", shares, add.total(shares, 0))
    # `room` counts the pixels that a share can go to.
    room = _between(add, _bell(height, rows, REACH).T, members, _bell(width, columns, REACH).T)
    weights = add("Div", shares, add("Max", room, TINY), output="weights")
    inputs: dict[str, Shape] = {"image": (3, height, width), "palette": ("colours", 3)}
    return add.finish(inputs | {"level": (rows, columns)}, [members, weights])


def _spread(height: int, width: int, rows: int, columns: int) -> Graph:
    add, down, across = Builder(), _bell(height, rows, REACH), _bell(width, columns, REACH)
    spread = add("MatMul", add("MatMul", down, add("Mul", "parts", "weights")), across.T)
    add("ReduceSum", add("Mul", spread, "members"), np.array([1]), keepdims=0, output="maps")
    inputs: dict[str, Shape] = {
        "members": ("colours", height, width),
        "weights": ("colours", rows, columns),
        "parts": ("n", 1, rows, columns),
    }
    return add.finish(inputs, ["maps"])


def _between(add: Builder, down: Floats, x: str, across: Floats) -> str:
    return add("MatMul", down, add("MatMul", x, across.T))


def _averaging(weights: Floats) -> Floats:
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def _pooling(patches: int, pixels: int) -> Floats:
    side = pixels // patches
    return np.repeat(np.eye(patches, dtype=np.float32), side, axis=1) / side


def _bell(points: int, patches: int, deviation: float) -> Floats:
    """Return Gaussian weights (points, patches). Mirroring at the ends keeps a flat map flat."""
    places = (np.arange(points)[:, None] + 0.5) * patches / points
    centres = np.arange(patches) + 0.5
    gaps = np.abs([places - centres, places + centres, places + centres - 2 * patches]) / deviation
    return (np.exp(-(gaps**2) / 2) * (gaps < 4)).sum(axis=0).astype(np.float32)
