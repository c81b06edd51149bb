"""A bundle's atlas: a page for each class, with its pictures and its owner's names."""

import hashlib

from cave.bundle import manifest as names
from cave.bundle.atlas import ClassAtlas
from cave.bundle.manifest import Files
from cave.bundle.names import renamed
from cave.compat import still_current
from cave.pictures.render import MeshView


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
        self.version = files.manifest.atlas_version  # of all that decides a render
        self._drawn_by: int | None = files.manifest.renderer
        self._rename(renamed(files.folder, {page.name: page.names for page in self}))

    def refresh(self) -> None:
        """Draw again any stored render that this release, or the user's font, would change."""
        if (version := self._drawn_by) is None:
            return
        for label, page in enumerate(self):
            concepts = None, *range(len(page.concepts))
            if stale := [c for c in concepts if not still_current(version, page, c)]:
                view = MeshView(page)
                self.renders |= {(label, c): view.png(c) for c in stale}
        self._drawn_by = None

    def _rename(self, wanted: dict[str, list[str]]) -> None:
        """Renders have names on them, so those are drawn again."""
        for label, page in enumerate(self):
            new = wanted[page.name]
            if changed := [index for index, name in enumerate(page.names) if name != new[index]]:
                self[label] = page.with_names(new)
                view = MeshView(self[label])
                self.renders |= {(label, c): view.png(c) for c in (None, *changed)}
                identity = repr((self.version, label, new)).encode()
                self.version = hashlib.sha256(identity).hexdigest()[:16]
