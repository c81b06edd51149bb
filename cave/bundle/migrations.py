"""Bring the arrays of a bundle in an earlier format to today's, in memory."""

import numpy as np

from cave.arrays import Weights
from cave.bundle.manifest import Manifest
from cave.head.base import stacked


def migrate_concepts(manifest: Manifest, stored: Weights) -> Weights:
    """Give each concept an owner. Format 1 has a block for each class, and one for background."""
    if manifest.format > 1:
        return stored
    vectors, owners = stacked(list(stored["concepts"]), stored["background"])
    return {"vectors": vectors, "owners": owners}


def migrate_volumes(manifest: Manifest, stored: Weights) -> Weights:
    """Give each volume an owner. Before format 3, every class has one, in the classes' order."""
    return {"owners": np.arange(len(manifest.classes))} | stored
