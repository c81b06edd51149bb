"""A bundle, read: its head, its volumes and its atlas, and the way to its network."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load

from cave import compat
from cave.arrays import Weights
from cave.bundle import manifest as names
from cave.bundle.manifest import Files, damaged
from cave.bundle.network import StoredNetwork
from cave.bundle.pages import Atlas
from cave.bundle.store import locate
from cave.engine import Engine
from cave.geometry.volume import NeuralVolume, Volume
from cave.head.boxes import PREFIX, Boxes
from cave.head.matching import Head

__all__ = ["Bundle", "locate"]


class Bundle(Files):
    """The small files are read at once, so a running model outlives changes to its folder."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        head, self.volumes = self._read_head(), self._read_volumes()
        self.known = load(self.read(names.KNOWN)) if names.KNOWN in self.manifest.files else None
        self.atlas = Atlas(self)
        self.head = replace(head, names=[page.names for page in self.atlas])

    def start(self, **settings: Any) -> Engine:
        """`settings` are the extractor's."""
        framing = self.manifest.framing
        engine = StoredNetwork.of(self).start(framing, self.head, **settings)
        if engine.extractor.canvas != (framing.height, framing.width):
            raise damaged(self.folder / names.MANIFEST, "its canvas is not the network's size")
        return engine

    def baseline(self) -> Weights | None:
        """The linear classifier that was trained beside a frozen backbone."""
        return load(self.read(names.BASELINE)) if names.BASELINE in self.manifest.files else None

    def _read_head(self) -> Head:
        manifest, stored = self.manifest, load(self.read(names.CONCEPTS))
        stored = compat.concept_tensors(manifest, stored)
        own = {k.removeprefix(PREFIX): v for k, v in stored.items() if k.startswith(PREFIX)}
        boxes = Boxes(own) if own else None
        head = Head(manifest.classes, stored["vectors"], stored["owners"], boxes=boxes)
        if (count := head.owners.max() + 1) != len(manifest.classes):
            raise damaged(self.folder / names.MANIFEST, f"the concepts are of {count} classes")
        return replace(head, calibration=manifest.calibration, payment=manifest.payment)

    def _read_volumes(self) -> dict[str, NeuralVolume]:
        """By class, for those that have one."""
        if names.VOLUMES not in self.manifest.files:
            return {}
        stored = compat.volume_tensors(self.manifest, load(self.read(names.VOLUMES)))
        shapes = map(Volume, stored["positions"], stored["normals"])
        volumes = map(
            NeuralVolume, shapes, stored["features"].astype(np.float32), stored["visibility"]
        )
        return dict(zip((self.manifest.classes[n] for n in stored["owners"]), volumes, strict=True))
