"""Project each concept's relevance on the `val` objects onto its class's mesh, and store that."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from cave.arrays import Bools, Floats
from cave.bundle.atlas import ClassAtlas
from cave.bundle.manifest import examples_file
from cave.bundle.writing import atlas_files
from cave.engine import Engine
from cave.geometry.mesh import Mesh
from cave.geometry.raster import Rasteriser
from cave.pictures.render import MeshView
from cave_training.data.dataset import Object
from cave_training.evaluation.consistency import Footprints, faces_on_canvas
from cave_training.features.views import read_object
from cave_training.geometry.anatomy import Anatomy
from cave_training.geometry.shapes import SPANS
from cave_training.packaging.atlas.examples import Examples
from cave_training.packaging.atlas.sightings import Sightings


class Tracing:
    """The heatmaps of one class's posed objects, as they land on its mesh."""

    def __init__(
        self, engine: Engine, label: int, objects: Sequence[Object], anatomy: Anatomy
    ) -> None:
        count, rasteriser = len(engine.head.rows[label]), Rasteriser(anatomy.mesh)
        self.photos, self.conservation_errors = len(objects), []
        self.footprints = [Footprints() for _ in range(count)]
        self._peaks = Sightings(anatomy, count)
        for item in objects:
            assert item.camera
            reading = read_object(engine, item, traceable=True)
            faces = faces_on_canvas(rasteriser, item.camera, reading.frame)
            maps = engine.all_maps(reading, label)
            for index, values in maps.items():
                self.footprints[index].add(values, faces)
                kept = values.sum(dtype=np.float64) / reading.match.contributions[label][index]
                self.conservation_errors.append(abs(float(kept) - 1))
            self._peaks.add_peaks(item, reading, label, maps)

    def checked(self, concept: int, part: str | None) -> tuple[int, int]:
        """Count how often the concept's map peaked on the part, and how often labels could tell."""
        peaks, anatomy = self._peaks, self._peaks.anatomy
        if part in anatomy.names and anatomy.thorough[number := anatomy.names.index(part)]:
            return round(peaks.on[concept, number]), round(peaks.judged[concept, number])
        return 0, 0


def spanned_faces(part: str | None, mesh: Mesh) -> Bools | None:
    """Return a built-in mesh's faces for a word that is not one of its own parts, if it has any."""
    faces = np.isin(mesh.part_names, SPANS.get(part or "", ()))[mesh.parts]
    return faces if faces.any() else None


def on_named_faces(relevance: Floats, faces: Bools | None) -> Floats:
    """Keep only the relevance on the named faces. It spills, as no object quite fits the mesh."""
    return relevance if faces is None else relevance * faces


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
