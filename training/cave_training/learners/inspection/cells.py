"""Read photos through the feature cache, tile by tile, as the service would."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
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

    def tokens(self, item: Object) -> tuple[Floats, Floats]:
        """Return the photo's patches (n, the taps side by side) and its tiles' mean summary."""
        patch, tiles = self.network.backbone.patch, list(self._taps(item, mirrored=False))
        grid = Grid(self.framing.frame(item.photo.size, item.box), patch)
        parts = (patches.permute(2, 0, 1).numpy() for patches, _ in tiles)
        whole = self.framing.stitched(parts, np.multiply(grid.counted.shape, patch).tolist(), patch)
        return whole[:, grid.counted].T, np.mean([s.ravel().float().numpy() for _, s in tiles], 0)

    @torch.no_grad()
    def cells(self, item: Object, mirrored: bool = False) -> Floats:
        """Return the counted cells' unit features (n, C), row by row of the unmirrored photo."""
        grid, step = self._grid(item), -1 if mirrored else 1
        parts = (
            self.network.decoder(*(tap.float().permute(2, 0, 1)[None] for tap in taps))[0].numpy()
            for taps in self._taps(item, mirrored)
        )
        canvas = np.multiply(grid.counted.shape, grid.stride).tolist()
        whole = self.framing.stitched(parts, canvas, grid.stride)
        return unit(whole[:, :, ::step][:, grid.counted].T)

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

    def _taps(self, item: Object, mirrored: bool) -> Iterator[tuple[torch.Tensor, ...]]:
        _, image = plain_view(item, self.framing)
        image = image[..., ::-1] if mirrored else image
        for tile in self.framing.tiles(image.shape[1:], 1):
            yield self.features.stored(image[:, *tile.pixels].copy())
