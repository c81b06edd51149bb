"""A model in the middle of an edit. Each change gives a new one."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from cave.arrays import Weights
from cave.bundle import manifest as names
from cave.bundle.atlas import ClassAtlas
from cave.bundle.names import Renames
from cave.bundle.network import StoredNetwork
from cave.bundle.reading import Bundle
from cave.errors import OptionError, quoted
from cave.geometry.volume import NeuralVolume
from cave.head.base import Head
from cave.pictures.render import MeshView, is_current
from cave_training.data.training_photos import TrainingPhotos
from cave_training.learners.base import editable
from cave_training.packaging.assembly import by_part
from cave_training.packaging.renaming import with_name


class ClassEntry(NamedTuple):
    """Everything that a bundle holds of one class, except its concepts' vectors."""

    page: ClassAtlas  # without its owner's names
    pictures: dict[str, bytes]  # by their names in its folder of the atlas
    volume: NeuralVolume | None
    counts: dict[str, int]  # of its objects, by split


@dataclass(frozen=True)
class EditedModel:
    network: StoredNetwork
    head: Head
    entries: list[ClassEntry]
    renames: Renames
    baseline: Weights | None
    seen: TrainingPhotos | None
    edits: list[str]
    notes: dict[str, bytes]  # files that affect no answer, and are only copied

    @classmethod
    def of(cls, bundle: Bundle) -> "EditedModel":
        entries = [_entry(bundle, label) for label in range(len(bundle.atlas))]
        head, renames = by_part(bundle), bundle.atlas.renames
        rest = bundle.baseline(), TrainingPhotos.by(bundle), bundle.manifest.edits
        notes = {name: bundle.read(name) for name in {names.DECISIONS} & set(bundle.manifest.files)}
        return cls(StoredNetwork.of(bundle), head, entries, renames, *rest, notes)

    @property
    def pages(self) -> list[ClassAtlas]:
        return [entry.page for entry in self.entries]

    def named(self, key: str, text: str) -> "EditedModel":
        return replace(self, renames=with_name(self.renames, self.pages, key, text))

    def label_of(self, name: str) -> int:
        classes = self.head.classes
        if name.casefold() not in (folded := [each.casefold() for each in classes]):
            raise OptionError(f"the model has no class {quoted(name)}, only {', '.join(classes)}")
        return folded.index(name.casefold())

    def switched_off(self, concept: str) -> "EditedModel":
        name, _, number = concept.rpartition("/")
        if not (name and number.isdecimal()):
            example = quoted(f"{self.head.classes[0]}/0")
            raise OptionError(
                f"--off takes a concept's id, such as {example}, not {quoted(concept)}"
            )
        label, index = self.label_of(name), int(number)
        entry, rows = self.entries[label], self.head.rows[label]
        page = entry.page
        if index >= len(rows):
            raise OptionError(f"there is no {quoted(concept)}: that class has 0 to {len(rows) - 1}")
        if page.concepts[index].off:
            return self
        if sum(not facts.off for facts in page.concepts) == 1:
            raise OptionError(f"that would leave {quoted(page.name)} no concept: use --drop")

        concepts, relevance = list(page.concepts), page.relevance.copy()
        measured = dict.fromkeys(("consistency", "strict_consistency", "on_mesh", "precision"))
        gone = measured | {"off": True, "importance": 0.0, "presence": 0.0, "precision_photos": 0}
        concepts[index], relevance[index] = concepts[index].model_copy(update=gone), 0
        page = replace(page, concepts=concepts, relevance=relevance)
        entries = list(self.entries)
        entries[label] = entry._replace(page=page, pictures=entry.pictures | _drawn(page, index))
        called = self.renames.applied(page).names[index]
        edit = f"The concept {page.name}/{index} ({called}) was switched off."
        head = editable(self.head).switched_off(label, index)
        return replace(self, head=head, entries=entries, edits=[*self.edits, edit])

    def without(self, name: str) -> "EditedModel":
        label, head = self.label_of(name), editable(self.head)
        name, others = head.classes[label], np.delete(np.arange(len(head.classes)), label)
        return replace(
            self,
            head=replace(head.without(label), names=[head.names[n] for n in others.tolist()]),
            entries=[self.entries[n] for n in others],
            renames=self.renames.within([self.pages[n] for n in others]),
            baseline=self.baseline and {k: values[others] for k, values in self.baseline.items()},
            edits=[*self.edits, f"The class {name} was dropped."],
        )


def pictures_of(files: dict[str, bytes], label: int) -> dict[str, bytes]:
    folder = names.atlas_file(label, "")
    return {
        name.removeprefix(folder): content
        for name, content in files.items()
        if name.startswith(folder) and name.endswith((".png", ".jpg"))
    }


def _entry(bundle: Bundle, label: int) -> ClassEntry:
    manifest, folder = bundle.manifest, names.atlas_file(label, "")
    name = manifest.classes[label]
    files = {path: bundle.read(path) for path in manifest.files if path.startswith(folder)}
    page = ClassAtlas.decode(
        name, files[f"{folder}mesh.safetensors"], files[f"{folder}concepts.json"]
    )
    pictures = pictures_of(files, label)
    if not is_current(manifest.renderer, page):
        pictures |= _drawn(page, *range(len(page.concepts)))
    return ClassEntry(
        page, pictures, bundle.volumes.get(name), manifest.data.get("objects", {}).get(name, {})
    )


def _drawn(page: ClassAtlas, *concepts: int | None) -> dict[str, bytes]:
    view = MeshView(page)
    return pictures_of({names.render_file(0, c): view.png(c) for c in {None, *concepts}}, 0)
