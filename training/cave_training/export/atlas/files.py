"""An atlas as a bundle's files."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from cave.bundle.atlas import ClassAtlas
from cave.bundle.manifest import examples_file
from cave.bundle.writing import atlas_files
from cave.pictures.render import MeshView
from cave_training.export.atlas.examples import Examples


def page_files(
    label: int, page: ClassAtlas, examples: list[Examples], most: int
) -> dict[str, bytes]:
    files, concepts, view = {}, [], MeshView(page)
    for index, (facts, found) in enumerate(zip(page.concepts, examples, strict=True)):
        count, strip = found.strip(most)
        concepts.append(facts.model_copy(update={"examples": count, "usual": found.usual}))
        if count:
            files[examples_file(label, index)] = strip
    patches = None
    if any(vectors := [found.vectors(most) for found in examples]):
        patches = np.zeros((len(examples), most, len(max(vectors, key=len)[0])), np.float32)
        for row, own in zip(patches, vectors, strict=True):
            row[: len(own)] = own or 0
    wanted = None, *range(len(concepts))
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        renders = dict(zip(wanted, pool.map(view.png, wanted), strict=True))
    return files | atlas_files(label, replace(page, concepts=concepts, patches=patches), renders)
