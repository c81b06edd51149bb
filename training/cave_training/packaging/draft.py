"""A model on its way into a bundle, whether it has just been trained or is being edited."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import torch

from cave.arrays import Weights
from cave.bundle import manifest as names
from cave.bundle.atlas import ClassAtlas
from cave.bundle.manifest import Manifest
from cave.bundle.names import Renames
from cave.bundle.network import StoredNetwork
from cave.bundle.reading import Bundle
from cave.bundle.writing import atlas_files, head_files, own_notes, tensor_file
from cave.engine import Engine
from cave.geometry.volume import NeuralVolume
from cave.head.base import Head
from cave.pictures.render import MeshView, is_current
from cave_training.data.dataset import VAL
from cave_training.data.training_photos import TrainingPhotos
from cave_training.learners.base import Validation
from cave_training.packaging.atlas.examples import Examples
from cave_training.packaging.atlas.painting import page_files
from cave_training.packaging.quality import EARLIER, UNCHECKED

INHERITED = "It was kept from before the last edit, and has not been checked since."
_UNMEASURED = dict.fromkeys(("consistency", "strict_consistency", "on_mesh", "precision"))
_SILENT = _UNMEASURED | {"importance": 0.0, "presence": 0.0, "precision_photos": 0}


class ClassEntry(NamedTuple):
    """Everything that a bundle holds of one class, except its concepts' vectors."""

    page: ClassAtlas  # without its owner's names
    pictures: dict[str, bytes]  # by their names in its folder of the atlas
    volume: NeuralVolume | None = None
    counts: Mapping[str, int] = {}  # of its objects, by split

    @classmethod
    def drawn(cls, page: ClassAtlas, examples: list[Examples], most: int) -> "ClassEntry":
        return cls.stored(page.name, page_files(0, page, examples, most), 0)

    @classmethod
    def stored(cls, name: str, files: Mapping[str, bytes], label: int) -> "ClassEntry":
        own = (
            files[names.atlas_file(label, each)] for each in ("mesh.safetensors", "concepts.json")
        )
        return cls(ClassAtlas.decode(name, *own), _pictures(files, label))

    def with_page(self, page: ClassAtlas) -> "ClassEntry":
        """Take a page on which concepts were switched or added, and draw those again."""
        before = [facts.off for facts in self.page.concepts]
        now = [facts.off for facts in page.concepts]
        if not (changed := [n for n, off in enumerate(now) if before[n : n + 1] != [off]]):
            return self
        concepts = [c.model_copy(update=_SILENT) if c.off else c for c in page.concepts]
        page = replace(page, concepts=concepts, relevance=page.relevance * ~np.c_[now])
        return self._replace(page=page).redrawn(*changed)

    def redrawn(self, *concepts: int) -> "ClassEntry":
        view = MeshView(self.page)
        renders = {names.render_file(0, each): view.png(each) for each in (None, *concepts)}
        return self._replace(pictures=self.pictures | _pictures(renders, 0))

    def files(self, label: int) -> dict[str, bytes]:
        pictures = {names.atlas_file(label, name): own for name, own in self.pictures.items()}
        return atlas_files(label, self.page, {}) | pictures


@dataclass(frozen=True)
class Draft:
    """Each change gives a new draft. Its manifest's figures and warnings are those that hold."""

    manifest: Manifest
    network: StoredNetwork
    head: Head
    entries: list[ClassEntry]
    renames: Renames
    baseline: Weights | None
    seen: TrainingPhotos | None
    notes: dict[str, bytes]  # files that affect no answer
    card_notes: bytes = b""  # what the owner wrote under the card
    validation: Validation | None = None  # These two calibrate it, if they are of this head.
    held_out: Validation | None = None
    faults: list[str] = field(default_factory=list)  # warnings that no figure shows
    engine: Engine | None = None  # of this network, if one has been started

    @classmethod
    def of(cls, bundle: Bundle) -> "Draft":
        manifest, kept = bundle.manifest, (names.FEATURES, names.DECISIONS, f"{names.LESSONS}/")
        return cls(
            manifest,
            StoredNetwork.of(bundle),
            by_part(bundle),
            [_entry(bundle, label) for label in range(len(bundle.atlas))],
            bundle.atlas.renames,
            bundle.baseline(),
            TrainingPhotos.by(bundle),
            {name: bundle.read(name) for name in manifest.files if name.startswith(kept)},
            own_notes(bundle.folder) or b"",
        )

    @property
    def pages(self) -> list[ClassAtlas]:
        return [entry.page for entry in self.entries]

    def reading(self, classes: list[str] | None = None) -> Manifest:
        """Return the manifest by which data is read for it, now that it has these classes."""
        return self.manifest.model_copy(update={"classes": classes or self.head.classes})

    def started(self) -> Engine:
        """Return the engine that will serve it, with its rounded weights."""
        if self.engine:
            return replace(self.engine, head=self.head)
        return self.network.start(self.manifest.framing, self.head, threads=torch.get_num_threads())

    def noting(self, *lines: str) -> "Draft":
        """List some more edits on the card."""
        edits = [*self.manifest.edits, *lines]
        return replace(self, manifest=self.manifest.model_copy(update={"edits": edits}))

    def changed(self, head: Head, *lines: str) -> "Draft":
        """Take a head that answers differently, and withdraw what was measured on the old."""
        earlier = [line.removeprefix(EARLIER) for line in self.manifest.warnings]
        warnings = [EARLIER + line for line in earlier if line != UNCHECKED]
        changes: dict[str, object] = {"figures": {}, "usual": None, "threshold_basis": INHERITED}
        return replace(
            self,
            manifest=self.manifest.model_copy(
                update=changes | {"warnings": [*warnings, UNCHECKED]}
            ),
            head=replace(head, conformal=None),
            entries=[each._replace(counts={**each.counts, VAL: 0}) for each in self.entries],
            validation=None,
            held_out=None,
        ).noting(*lines)

    def files(self) -> dict[str, bytes]:
        files = self.network.files | self.notes | (self.seen.files() if self.seen else {})
        files |= head_files(self.head, {e.page.name: e.volume for e in self.entries if e.volume})
        if self.baseline:
            files[names.BASELINE] = tensor_file(self.baseline)
        for label, entry in enumerate(self.entries):
            files |= entry.files(label)
        return files


def by_part(bundle: Bundle) -> Head:
    """Return the bundle's head with each concept named after its part, as a learner gives it."""
    parts = [[facts.group for facts in page.as_trained.concepts] for page in bundle.atlas]
    return replace(bundle.head, names=parts)


def _entry(bundle: Bundle, label: int) -> ClassEntry:
    manifest, folder = bundle.manifest, names.atlas_file(label, "")
    name = manifest.classes[label]
    files = {path: bundle.read(path) for path in manifest.files if path.startswith(folder)}
    entry = ClassEntry.stored(name, files, label)
    if not is_current(manifest.renderer, entry.page):
        entry = entry.redrawn(*range(len(entry.page.concepts)))
    counts = manifest.data.get("objects", {}).get(name, {})
    return entry._replace(volume=bundle.volumes.get(name), counts=counts)


def _pictures(files: Mapping[str, bytes], label: int) -> dict[str, bytes]:
    folder = names.atlas_file(label, "")
    return {
        name.removeprefix(folder): content
        for name, content in files.items()
        if name.startswith(folder) and name.endswith((".png", ".jpg"))
    }
