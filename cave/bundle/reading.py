"""Read a bundle's head, volumes and atlas, and start its network."""

import hashlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load

from cave.arrays import Weights
from cave.bundle import manifest as names
from cave.bundle.atlas import ClassAtlas
from cave.bundle.heads import stored_head
from cave.bundle.manifest import Files, damaged
from cave.bundle.migrations import migrate_concepts, migrate_volumes
from cave.bundle.names import Renames, read_renames
from cave.bundle.network import StoredNetwork
from cave.bundle.store import locate
from cave.engine import Engine
from cave.geometry.volume import NeuralVolume, Volume
from cave.head.base import Head
from cave.head.conformal import Conformal
from cave.pictures.render import MeshView, is_current

__all__ = ["Bundle", "locate"]


class Bundle(Files):
    """A bundle whose small files are read at once, so a model outlives changes to its folder."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        head, self.volumes = self._read_head(), self._read_volumes()
        self.known = load(self.read(names.KNOWN)) if names.KNOWN in self.manifest.files else None
        self.atlas = Atlas(self)
        self.head = replace(head, names=[page.names for page in self.atlas])

    def start(self, **settings: Any) -> Engine:
        """Start the bundle's engine, passing `settings` to the extractor."""
        framing = self.manifest.framing
        engine = StoredNetwork.of(self).start(framing, self.head, **settings)
        if engine.extractor.canvas != (framing.height, framing.width):
            raise damaged(self.folder / names.MANIFEST, "its canvas is not the network's size")
        return engine

    def baseline(self) -> Weights | None:
        """Return the linear classifier that was trained beside a frozen backbone, if any."""
        return load(self.read(names.BASELINE)) if names.BASELINE in self.manifest.files else None

    def _read_head(self) -> Head:
        manifest, stored = self.manifest, load(self.read(names.CONCEPTS))
        head = stored_head(
            manifest.classes,
            migrate_concepts(manifest, stored),
            manifest.normal,
            calibration=manifest.calibration,
            payment=manifest.payment,
        )
        if (count := head.owners.max() + 1) != len(manifest.classes):
            raise damaged(self.folder / names.MANIFEST, f"the concepts are of {count} classes")
        if names.SCORES in manifest.files:
            head = replace(head, conformal=Conformal(**load(self.read(names.SCORES))))
        return head

    def _read_volumes(self) -> dict[str, NeuralVolume]:
        """Return the volume of each class that has one, by the class's name."""
        if names.VOLUMES not in self.manifest.files:
            return {}
        stored = migrate_volumes(self.manifest, load(self.read(names.VOLUMES)))
        shapes = map(Volume, stored["positions"], stored["normals"])
        volumes = map(
            NeuralVolume, shapes, stored["features"].astype(np.float32), stored["visibility"]
        )
        return dict(zip((self.manifest.classes[n] for n in stored["owners"]), volumes, strict=True))


class Atlas(list[ClassAtlas]):
    def __init__(self, files: Files) -> None:
        super().__init__(
            ClassAtlas.decode(
                name,
                files.read(names.atlas_file(label, "mesh.safetensors")),
                files.read(names.atlas_file(label, "concepts.json")),
            )
            for label, name in enumerate(files.manifest.classes)
        )
        self.renders = {
            (label, concept): files.read(names.render_file(label, concept))
            for label, page in enumerate(self)
            for concept in (None, *range(len(page.concepts)))
        }
        self.examples = {
            (label, concept): files.read(names.examples_file(label, concept))
            for label, page in enumerate(self)
            for concept, facts in enumerate(page.concepts)
            if facts.examples
        }
        self.version = files.manifest.atlas_version  # a hash of all that determines a render
        self._drawn_by: int | None = files.manifest.renderer
        self.renames = read_renames(files.folder, self)
        self._rename(self.renames)

    def refresh(self) -> None:
        """Draw again any stored render that this release, or the user's font, would change."""
        if (version := self._drawn_by) is None:
            return
        for label, page in enumerate(self):
            if not is_current(version, page):
                view, concepts = MeshView(page), (None, *range(len(page.concepts)))
                self.renders |= {(label, concept): view.png(concept) for concept in concepts}
        self._drawn_by = None

    def _rename(self, renames: Renames) -> None:
        """Apply the owner's names, and draw again the renders that show a changed name."""
        for label, page in enumerate(self):
            self[label] = new = renames.applied(page)
            if changed := [n for n, facts in enumerate(page.concepts) if facts != new.concepts[n]]:
                view = MeshView(new)
                self.renders |= {(label, c): view.png(c) for c in (None, *changed)}
                identity = repr((self.version, label, new.names)).encode()
                self.version = hashlib.sha256(identity).hexdigest()[:16]
