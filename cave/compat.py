"""All that the library does only for the sake of earlier releases."""

from pathlib import Path

import numpy as np

from cave.arrays import Weights
from cave.bundle.atlas import ClassAtlas
from cave.bundle.manifest import MANIFEST, Manifest, read_manifest
from cave.bundle.store import BUILT_IN, SHIPPED
from cave.head.matching import Head
from cave.pictures.lettering import own_font
from cave.pictures.render import RENDERER_VERSION

# Each was once the built-in model, so clients may have pinned it.
EARLIER = ("pascal12-resnet", "pascal12-mesh")


def concept_tensors(manifest: Manifest, stored: Weights) -> Weights:
    """In format 1, every class has as many concepts, and the background's are apart."""
    if manifest.format > 1:
        return stored
    head = Head.of(manifest.classes, list(stored["concepts"]), stored["background"])
    return {"vectors": head.vectors, "owners": head.owners}


def volume_tensors(manifest: Manifest, stored: Weights) -> Weights:
    """Before format 3, every class has a volume."""
    return {"owners": np.arange(len(manifest.classes))} | stored


def predecessors(version: str) -> dict[str, Path]:
    """If `version` is the built-in model's, the earlier ones' folders, by name and by version."""
    shipped = {
        name: (read_manifest(store / name).version, store / name)
        for store in reversed(SHIPPED)
        for name in (BUILT_IN, *EARLIER)
        if (store / name / MANIFEST).is_file()
    }
    if shipped.pop(BUILT_IN, [None])[0] != version:
        return {}
    return {key: folder for name, (own, folder) in shipped.items() for key in (name, own)}


def still_current(version: int, atlas: ClassAtlas, concept: int | None) -> bool:
    """Whether a render by that version shows what we would draw.

    The first had other late colours. The first two put badges on stray paint, and had only ASCII.
    """
    plain = "".join([atlas.name, *atlas.names]).isascii()
    if version == RENDERER_VERSION:
        return plain or not own_font()
    alone = concept is not None and (version == 2 or (version == 1 and concept < 7))
    return RENDERER_VERSION == 3 and alone and plain
