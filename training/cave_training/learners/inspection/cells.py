"""Read photos through the feature cache, tile by tile, as the service would."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from scipy.ndimage import binary_dilation

from cave.arrays import Bools, Floats, unit
from cave.photos.grid import Grid
from cave.photos.tiling import TiledFraming
from cave_training.data.dataset import Object
from cave_training.data.masks import read_masks
from cave_training.features.backbones.base import PatchNetwork
from cave_training.features.reader import FeatureReader
from cave_training.features.views import plain_view

CLEAR = 3  # A cell more than this many cells from a mask is surely not on the defect.


class Marks(NamedTuple):
    """Whether each counted cell is on the defect's mask, and whether it is well clear of it."""

    on: Bools
    off: Bools


@dataclass(frozen=True)
class CellReader:
    network: PatchNetwork
    features: FeatureReader
    framing: TiledFraming

    @property
    def turns(self) -> int:
        """The number of ways to mirror and turn a canvas that keep its tiles' shape."""
        return 8 if self.framing.width == self.framing.height else 4

    def tokens(self, item: Object, turn: int = 0) -> tuple[Floats, Floats]:
        """Return the photo's patches (n, the taps side by side) and its tiles' mean summary."""
        patch, tiles = self.network.backbone.patch, list(self._taps(item, turn))
        counted = Grid(self.framing.frame(item.photo.size, item.box), patch).counted
        parts = (patches.permute(2, 0, 1).numpy() for patches, _ in tiles)
        summary = np.mean([own.ravel().float().numpy() for _, own in tiles], axis=0)
        return self._counted(parts, counted, patch, turn), summary

    @torch.no_grad()
    def cells(self, item: Object, turn: int = 0) -> Floats:
        """Return the counted cells' unit features (n, C), row by row of the unturned photo."""
        parts = (
            self.network.decoder(*(tap.float().permute(2, 0, 1)[None] for tap in taps))[0].numpy()
            for taps in self._taps(item, turn)
        )
        grid = self._grid(item)
        return unit(self._counted(parts, grid.counted, grid.stride, turn))

    def _counted(self, parts: Iterator[Floats], counted: Bools, stride: int, turn: int) -> Floats:
        numbers = _turned(np.arange(counted.size).reshape(counted.shape), turn)
        whole = self.framing.stitched(parts, np.multiply(numbers.shape, stride).tolist(), stride)
        return whole.reshape(len(whole), -1).T[np.argsort(numbers.ravel())[counted.ravel()]]

    def inland(self, item: Object) -> Bools:
        """Mark the counted cells that lie clear of the padding and the ignored regions, or all."""
        counted = self._grid(item).counted
        clear = ~binary_dilation(~counted, iterations=CLEAR)[counted]
        return clear if clear.any() else ~clear

    def marks(self, item: Object) -> Marks | None:
        """Return which cells are on and off the defect, or None if the photo has no mask."""
        if not (item.outlined and (masks := read_masks(item)).source != "box"):
            return None
        grid = self._grid(item)
        frame = grid.frame
        canvas = Image.new("F", (frame.framing.width, frame.framing.height))
        mask = Image.fromarray(masks.whole.astype(np.float32)).crop(frame.region)
        canvas.paste(mask.resize(frame.placed.size, Image.Resampling.BOX), frame.placed[:2])
        cover = np.asarray(canvas.reduce(grid.stride))
        near = binary_dilation(cover > 0, iterations=CLEAR)[grid.counted]
        cover = cover[grid.counted]
        return Marks(cover >= cover.max() / 2, ~near) if cover.any() else None

    def _grid(self, item: Object) -> Grid:
        return Grid(self.framing.frame(item.photo.size, item.box), self.network.stride)

    def _taps(self, item: Object, turn: int) -> Iterator[tuple[torch.Tensor, ...]]:
        _, image = plain_view(item, self.framing)
        image = _turned(image, turn)
        for tile in self.framing.tiles(image.shape[1:], 1):
            yield self.features.stored(image[:, *tile.pixels].copy())


def _turned(planes: NDArray[Any], turn: int) -> NDArray[Any]:
    """Mirror or swap the last two axes, by the bits of `turn`. 1 is the usual mirror image."""
    planes = planes[..., :: -1 if turn & 2 else 1, :: -1 if turn & 1 else 1]
    return planes.swapaxes(-1, -2) if turn & 4 else planes
