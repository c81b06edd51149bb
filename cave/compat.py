"""All that the library does only for the sake of earlier releases."""

import numpy as np

from cave.arrays import Weights
from cave.bundle.atlas import ClassAtlas
from cave.bundle.manifest import Manifest
from cave.head.matching import Head
from cave.pictures.lettering import own_font
from cave.pictures.render import RENDERER_VERSION


def concept_tensors(manifest: Manifest, stored: Weights) -> Weights:
    """In format 1, every class has as many concepts, and the background's are apart."""
    if manifest.format > 1:
        return stored
    head = Head.of(manifest.classes, list(stored["concepts"]), stored["background"])
    return {"vectors": head.vectors, "owners": head.owners}


def volume_tensors(manifest: Manifest, stored: Weights) -> Weights:
    """Before format 3, every class has a volume."""
    return {"owners": np.arange(len(manifest.classes))} | stored


def still_current(version: int, atlas: ClassAtlas, concept: int | None) -> bool:
    """Whether a render by that version shows what we would draw.

    The first had other late colours. The first two put badges on stray paint, and had only ASCII.
    """
    plain = "".join([atlas.name, *atlas.names]).isascii()
    if version == RENDERER_VERSION:
        return plain or not own_font()
    alone = concept is not None and (version == 2 or (version == 1 and concept < 7))
    return RENDERER_VERSION == 3 and alone and plain
