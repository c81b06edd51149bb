"""Predict, from each cell's feature, the box of the object that the cell is on."""

from dataclasses import dataclass

import numpy as np

from cave.arrays import Floats, Weights, unit

PREFIX = "boxes."  # A bundle stores the weights under this, beside the concepts.
GAIN = 8.0  # brings a unit feature's values near 1
FARTHEST = 1.0  # the log of the greatest distance to a side, in canvases


@dataclass(frozen=True)
class Boxes:
    """Two layers that read a cell's feature and place, and give the distance to each side."""

    weights: Weights

    def corners(self, features: Floats) -> Floats:
        """Return boxes (h, w, 4) for `features` (C, h, w), as shares of the canvas's sides."""
        places = cell_places(*features.shape[1:])
        values = np.concatenate([GAIN * unit(features.transpose(1, 2, 0)), places - 0.5], axis=2)
        hidden = (values @ self.weights["0.weight"].T + self.weights["0.bias"]).clip(min=0)
        logs = hidden @ self.weights["2.weight"].T + self.weights["2.bias"]
        return np.tile(places, 2) + np.exp(logs.clip(max=FARTHEST)) * (-1, -1, 1, 1)


def cell_places(rows: int, columns: int) -> Floats:
    """Return each cell's centre (h, w, 2), as shares of the canvas's sides."""
    places = (np.indices((rows, columns))[::-1].transpose(1, 2, 0) + 0.5) / (columns, rows)
    return places.astype(np.float32)
