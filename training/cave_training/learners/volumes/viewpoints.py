"""A loss on the viewpoint that `cave.geometry.pose` would find.

The losses on single cells are content with features that tell only the height on an object.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from cave.geometry import pose
from cave.geometry.camera import rotations
from cave.geometry.volume import Volume
from cave_training.learners.volumes.losses import sample_features
from cave_training.learners.volumes.views import View

CONCENTRATION = 30  # spreads the target about 10° around the label


class ViewpointLoss(nn.Module):
    entries: Tensor  # classes, T × K: each Gaussian's place in a (spots, K) table
    weights: Tensor  # classes, T, K
    aspects: Tensor  # classes, T
    sights: Tensor  # T, 3
    spots: Tensor

    def __init__(self, volumes: list[Volume]) -> None:
        super().__init__()
        found = [pose.outlines(volume, pose.GRID) for volume in volumes]
        spots, weights, aspects = map(np.array, zip(*found, strict=True))
        count = spots.shape[2]
        for name, values in {
            "entries": (spots * count + np.arange(count)).reshape(len(volumes), -1),
            "weights": weights,
            "aspects": aspects,
            "sights": rotations(pose.GRID)[:, 2].astype(np.float32),
            "spots": pose.SPOTS.astype(np.float32),
        }.items():
            self.register_buffer(name, torch.from_numpy(values), persistent=False)

    def forward(
        self, features: Tensor, gaussians: Tensor, batch: View, size: tuple[int, int]
    ) -> Tensor:
        known = batch.sight.any(dim=1)
        low, high = batch.corners[:, :1], batch.corners[:, 1:]
        cells = sample_features(features, low + self.spots * (high - low), size)[known]
        labels = batch.label[known]
        cosines = (cells @ gaussians[labels].mT).flatten(1).gather(1, self.entries[labels])
        weights = self.weights[labels]
        scores = pose.SHARPNESS * (cosines.view_as(weights) * weights).sum(dim=2)
        misfit = (self.aspects[labels] - batch.aspect[known, None]) / pose.ASPECT_SPREAD
        targets = (CONCENTRATION * batch.sight[known] @ self.sights.T).softmax(dim=1)
        total = functional.cross_entropy(scores - misfit**2 / 2, targets, reduction="sum")
        return total / max(len(labels), 1)
