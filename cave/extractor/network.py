"""What the extractor needs of an architecture."""

from typing import Literal, Protocol

import numpy as np
from PIL import Image

from cave.arrays import Floats
from cave.graph.builder import Graph

Precision = Literal["fp32", "fp16", "int8"]  # of the products with the backbone's weights

IMAGE, FEATURES = "image", "features"
POOLED = "cave/pooled"  # (n, C): the backbone's summary of the canvas, for a plain classifier
IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
IMAGENET_DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)


class Network(Protocol):
    """A backbone and its decoder, with their weights."""

    @property
    def canvas(self) -> tuple[int, ...]:
        """The canvas's height and width, in pixels."""

    @property
    def projection(self) -> tuple[Floats, Floats]:
        """The last layer's weight (C, hidden) and bias."""

    def stages(self, precision: Precision = "fp32") -> list[Graph]:
        """Return the graphs that lead from IMAGE (n, 3, H, W) to FEATURES (n, C, h, w)."""


def network_input(canvas: Image.Image) -> Floats:
    pixels = np.asarray(canvas).transpose(2, 0, 1).astype(np.float32, order="C") / 255  # 3, H, W
    return (pixels - IMAGENET_MEAN[:, None, None]) / IMAGENET_DEVIATION[:, None, None]
