"""A photo with some of its boxes greyed out."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from cave.photos.box import Box
from cave.photos.decoding import Photo
from cave.photos.depth import Levels

GREY = (124, 116, 104)  # ImageNet's mean, which the backbones read as zero


class Greyed(Photo):
    """A photo with grey boxes. It shares its last crops with its source, to decode them once."""

    def __init__(self, photo: Photo, boxes: Sequence[Box] = ()) -> None:
        vars(self).update(vars(photo))
        earlier = photo if isinstance(photo, Greyed) else None
        self.hidden = [*photo.hidden, *boxes]
        self._crops: dict[tuple[Box, tuple[int, int]], Image.Image] = (
            earlier._crops if earlier else {}
        )

    def crop(self, region: Box, size: tuple[int, int], levels: Levels | None = None) -> Image.Image:
        if (region, size) not in self._crops:
            for stale in list(self._crops)[:-1]:
                del self._crops[stale]
            self._crops[region, size] = super().crop(region, size, levels)
        picture = self._crops[region, size].copy()
        for box in self.hidden:
            if (shown := box.shared_with(region)).area:
                corners = (np.reshape(shown, (2, 2)) - region[:2]) * size / region.size
                picture.paste(GREY, Box(*corners.round().astype(int).ravel().tolist()))
        return picture
