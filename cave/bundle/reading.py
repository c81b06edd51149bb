"""Find a bundle, and read it, checking each file against the manifest."""

import hashlib
import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load, load_file

from cave.arrays import Floats
from cave.bundle import manifest as names
from cave.bundle.atlas import ClassAtlas
from cave.bundle.manifest import damaged, read_manifest
from cave.bundle.names import renamed
from cave.errors import BundleError, quoted
from cave.geometry.volume import Volume
from cave.graph.network import IMAGE, Network, read_network
from cave.matching import Dictionary
from cave.pictures.render import MeshView

BUILT_IN = "pascal12"
_PACKAGE = Path(__file__).resolve().parent.parent


def locate(model: str | os.PathLike[str] | None) -> Path:
    """A folder, or a name in the model store; None is the built-in model."""
    # A wheel holds the built-in store inside the package, and a checkout beside it.
    stores = [_PACKAGE / "model_store", _PACKAGE.parent / "model_store"]
    if model is None:
        model = BUILT_IN
    elif ((folder := Path(model).expanduser()) / names.MANIFEST).is_file():
        return folder
    else:
        stores.insert(0, Path(os.environ.get("CAVE_MODEL_STORE", "model_store")))
    known = {
        path.parent.name: path.parent
        for store in reversed(stores)
        for path in store.glob(f"[!.]*/{names.MANIFEST}")
    }
    if str(model) not in known:
        raise BundleError(
            f"there is no model {quoted(model, 200)}: give a folder that holds {names.MANIFEST}, "
            f"or one of: {', '.join(sorted(known))}"
        )
    return known[str(model)]


class Bundle:
    """The small files are read at once, so a running model outlives changes to its folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.manifest = read_manifest(folder)
        concepts, volumes = load(self.read(names.CONCEPTS)), load(self.read(names.VOLUMES))
        self.dictionary = Dictionary(concepts["concepts"], concepts["background"])
        classes, size = self.dictionary.concepts.shape[:2]
        if classes != len(self.manifest.classes):
            raise damaged(folder / names.MANIFEST, f"the concepts are of {classes} classes")

        self.volumes = list(map(Volume, volumes["positions"], volumes["normals"]))
        self.gaussians: Floats = volumes["features"].astype(np.float32)  # classes, K, C
        self.visibility: Floats = volumes["visibility"]  # classes, K
        self.atlas = [
            ClassAtlas.decode(
                name,
                self.read(names.atlas_file(label, "mesh.safetensors")),
                self.read(names.atlas_file(label, "concepts.json")),
            )
            for label, name in enumerate(self.manifest.classes)
        ]
        self.renders = {
            (label, concept): self.read(names.render_file(label, concept))
            for label in range(classes)
            for concept in (None, *range(size))
        }
        self.examples = {
            (label, concept): self.read(names.examples_file(label, concept))
            for label, page in enumerate(self.atlas)
            for concept, facts in enumerate(page.concepts)
            if facts.examples
        }
        self.atlas_version = self.manifest.atlas_version  # all that decides a render
        self._rename()

    def _rename(self) -> None:
        """Apply the owner's names. Renders have names on them, so those are drawn again."""
        wanted = renamed(self.folder, {page.name: page.names for page in self.atlas})
        for label, page in enumerate(self.atlas):
            new = wanted[page.name]
            if changed := [index for index, name in enumerate(page.names) if name != new[index]]:
                self.atlas[label] = page.with_names(new)
                view = MeshView(self.atlas[label])
                self.renders |= {(label, c): view.png(c) for c in (None, *changed)}
                identity = repr((self.atlas_version, label, new)).encode()
                self.atlas_version = hashlib.sha256(identity).hexdigest()[:16]

    def network(self) -> Network:
        network = read_network(self.read(names.GRAPH), self.weights())
        framing = self.manifest.framing
        if network.shapes[IMAGE][2:] != (framing.height, framing.width):
            raise damaged(self.folder / names.MANIFEST, "its canvas is not the network's size")
        return network

    def weights(self) -> dict[str, NDArray[Any]]:
        """Every weight by its name in the graph, downloading the backbone if need be."""
        weights = load(self.read(names.WEIGHTS))
        if hub := self.manifest.backbone:
            packed = names.BACKBONE in self.manifest.files
            backbone = load(self.read(names.BACKBONE)) if packed else load_file(hub.fetch())
            weights |= {hub.prefix + name: value for name, value in backbone.items()}
        return weights

    def read(self, name: str) -> bytes:
        path = self.folder / name
        if name not in self.manifest.files or ".." in Path(name).parts or Path(name).anchor:
            raise damaged(self.folder / names.MANIFEST, f"it must list {quoted(name)} properly")
        try:
            content = path.read_bytes()
        except OSError as error:
            raise damaged(path, str(error.strerror)) from None
        if hashlib.sha256(content).hexdigest() != self.manifest.files[name]:
            raise damaged(path, "its checksum is not the manifest's")
        return content
