"""Project each concept's relevance on the `val` objects onto its class's mesh, and store that."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np

from cave.arrays import Bools, Floats
from cave.bundle.atlas import ClassAtlas, ConceptFacts, MeasuredOn
from cave.bundle.manifest import examples_file
from cave.bundle.writing import atlas_files
from cave.engine import Engine
from cave.geometry.mesh import Mesh
from cave.geometry.raster import Rasteriser
from cave.photos.decoding import Photo
from cave.pictures.render import MeshView
from cave.progress import track
from cave_training.data.dataset import VAL
from cave_training.evaluation.consistency import Consistency, Footprints, faces_on_canvas
from cave_training.geometry.meshes import FLAT
from cave_training.learners.training_set import TrainingSet
from cave_training.packaging.atlas.examples import Examples
from cave_training.packaging.atlas.naming import Name
from cave_training.packaging.atlas.sightings import Sightings
from cave_training.packaging.atlas.survey import Survey


@dataclass(frozen=True)
class PaintedAtlas:
    classes: list[ClassAtlas]
    conservation_errors: list[float]  # one for each map that was traced
    claims: list[bool]  # whether each map peaked on its named part, where labels can tell


def paint_atlas(
    engine: Engine, data: TrainingSet, survey: Survey, split: str = VAL
) -> PaintedAtlas:
    dataset = data.dataset
    posed = [item for item in dataset.objects_in(split) if item.camera]
    pages, errors, claims = [], [], []
    for label, name in enumerate(track(dataset.classes, "Painting the atlas")):
        mesh, source = data.meshes[name]
        rasteriser, names = Rasteriser(mesh), survey.names[label]
        footprints = [Footprints() for _ in names]
        peaks = Sightings(survey.anatomies[label], len(names))
        objects = [item for item in posed if item.label == name]
        for item in objects:
            assert item.camera
            reading = engine.read(Photo(item.scene.path), item.box)
            faces = faces_on_canvas(rasteriser, item.camera, reading.frame)
            contributions, maps = (
                reading.match.contributions[label],
                engine.all_maps(reading, label),
            )
            for index, values in maps.items():
                footprints[index].add(values, faces)
                errors.append(abs(float(values.sum(dtype=np.float64) / contributions[index]) - 1))
            peaks.add_peaks(item, reading, label, maps)

        facts, relevance = [], []
        for index, (footprint, own) in enumerate(zip(footprints, names, strict=True)):
            found = footprint.consistency(len(objects))
            if source == FLAT:
                found = Consistency(found.presence, None, None, None)
            hits, cases = _checked(own, peaks, index)
            claims += [rank < hits for rank in range(cases)]
            relevance.append(on_named_faces(footprint.mean(len(mesh.faces)), own.faces, mesh))
            facts.append(
                ConceptFacts(
                    name=own.text,
                    part=own.part,
                    plural=own.plural,
                    named_by=own.by,
                    off=not engine.head.concepts(label)[index].any(),
                    precision=hits / cases if cases else None,
                    precision_photos=cases,
                    importance=survey.importance[label][index],
                    presence=found.presence,
                    consistency=found.score,
                    strict_consistency=found.strict,
                    on_mesh=found.on_mesh,
                )
            )
        measured_on = MeasuredOn(mesh=source, split=split, photos=len(objects))
        pages.append(ClassAtlas(name, mesh, np.array(relevance), facts, measured_on))
    return PaintedAtlas(pages, errors, claims)


def on_named_faces(relevance: Floats, faces: Bools | None, mesh: Mesh) -> Floats:
    """No object has quite the mesh's shape, so a wheel's relevance also lands beside the wheel."""
    if faces is None:
        return relevance
    kept = relevance * faces
    return kept if kept.any() else 1e-6 * mesh.areas * faces


def _checked(name: Name, peaks: Sightings, index: int) -> tuple[int, int]:
    """How often the concept's map peaked on its part, of how often labels could tell."""
    anatomy = peaks.anatomy
    if name.part in anatomy.names and anatomy.thorough[part := anatomy.names.index(name.part)]:
        return round(peaks.on[index, part]), round(peaks.judged[index, part])
    return 0, 0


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
