"""Build the atlas of any model: survey its concepts, name them, and paint them on their meshes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from cave.bundle.atlas import ClassAtlas, ConceptFacts, MeasuredOn
from cave.close_ups.engine import CloseUpEngine
from cave.engine import Engine, Recall
from cave.graph.threads import one_blas_thread
from cave.head.base import Head
from cave.progress import track
from cave_training.data.dataset import HELD_OUT, TRAIN, VAL, Dataset, Object, evenly
from cave_training.evaluation.consistency import Consistency
from cave_training.features.views import read_object
from cave_training.geometry.anatomy import Anatomy, class_anatomies
from cave_training.geometry.meshes import BUILT_IN, FLAT
from cave_training.learners.base import Learner, Taught
from cave_training.learners.evidence.parts import MARKING, OBJECT_NAMES, TILE_NAMES, is_numbered
from cave_training.learners.training_set import TrainingSet
from cave_training.packaging.atlas.examples import Examples
from cave_training.packaging.atlas.naming import Name, name_concepts, name_taught
from cave_training.packaging.atlas.painting import Tracing, on_named_faces, spanned_faces
from cave_training.packaging.atlas.sightings import Sightings
from cave_training.packaging.atlas.solids import with_shapes
from cave_training.packaging.atlas.survey import ConceptSurvey, survey

LEAST_OBJECTS = 10  # Each class gets this many, however many classes there are.
MOST_TRACED = 30  # A class's names are checked on at most this many held-out objects.
AGREEING = 0.75  # A part is named for a colour that this share of its class's photos show,
RARE = 0.25  # if no more than this share of the other classes show it there too.

Surveys = Mapping[int, Sequence[ConceptSurvey]]  # by class


@dataclass
class Atlas:
    head: Head  # with its concepts in the order of the pages
    pages: list[ClassAtlas] = field(default_factory=list)
    examples: list[list[Examples]] = field(default_factory=list)
    conservation_errors: list[float] = field(default_factory=list)  # one for each traced map
    claims: list[bool] = field(default_factory=list)  # whether a map peaked on its named part


@one_blas_thread
def build_atlas(
    engine: Engine,
    data: TrainingSet,
    learner: Learner[Any],
    rank: bool = True,
    recall: Recall | None = None,
    taught: Taught | None = None,
) -> Atlas:
    """Make a page for each of the data's classes, which may be only some of the head's.

    With `rank`, concepts that the learner has not named are put in order of importance.
    """
    dataset, atlas = data.dataset, Atlas(engine.head)
    labels = [engine.head.classes.index(name) for name in dataset.classes]
    anatomies = dict(zip(labels, class_anatomies(dataset, data.meshes), strict=True))
    each, in_all = learner.surveyed
    most = min(each, max(LEAST_OBJECTS, in_all // len(labels)))
    surveys, names = {}, {}
    for label in track(labels, "Surveying the concepts"):
        name, count = engine.head.classes[label], len(engine.head.rows[label])
        fitted = None if learner.names_parts else Sightings(anatomies[label], count)
        objects = _telling(dataset.objects_in(TRAIN, name), most)
        concepts = surveys[label] = survey(engine, label, objects, fitted, recall)
        if not fitted:
            continue
        held, order = _held_out(engine, dataset, label, anatomies[label]), np.arange(count)
        if rank:
            order = np.argsort([-concept.importance for concept in concepts], kind="stable")
        fitted.reorder(order)
        held.reorder(order)
        atlas.head = atlas.head.reordered(label, order)
        surveys[label] = [concepts[n] for n in order]
        if parts := (taught or {}).get(name):
            names[label] = name_taught(fitted, held, [parts[n] for n in order], learner.marked_by)
        else:
            names[label] = name_concepts(fitted, held)

    engine = replace(engine, head=atlas.head)
    for label in track(labels, "Painting the atlas"):
        own = names.get(label) or _part_names(atlas.head, label, surveys, learner.names_colours)
        anatomy = None if learner.names_parts else anatomies[label]
        _add_page(atlas, engine, data, label, surveys[label], own, anatomy)
    if isinstance(engine, CloseUpEngine) and engine.head.finder.outlines:
        coloured = bool(learner.recipe.examples)  # The colours come from the training photos.
        atlas.pages = with_shapes(atlas.pages, engine, data, recall, coloured)
    return atlas


def _add_page(
    atlas: Atlas,
    engine: Engine,
    data: TrainingSet,
    label: int,
    concepts: Sequence[ConceptSurvey],
    names: Sequence[Name],
    anatomy: Anatomy | None,
) -> None:
    """Add a class's page. `val` heatmaps paint a solid mesh, and the survey's cells a flat one."""
    name = engine.head.classes[label]
    mesh, source = data.meshes[name]
    traced, flat = None, source == FLAT
    if anatomy and (anatomy.names or not flat):
        objects = [item for item in data.dataset.objects_in(VAL, name) if item.camera]
        traced = Tracing(engine, label, objects, anatomy)
        atlas.conservation_errors += traced.conservation_errors

    facts, relevance, photos = [], [], len(concepts[0].contributions)
    for index, (concept, own) in enumerate(zip(concepts, names, strict=True)):
        hits, cases = traced.checked(index, own.part) if traced else (0, 0)
        atlas.claims += [rank < hits for rank in range(cases)]
        if traced and not flat:
            found = traced.footprints[index].consistency(traced.photos)
            faces = own.faces
            if faces is None and source == BUILT_IN:
                faces = spanned_faces(own.part, mesh)
            paint = on_named_faces(traced.footprints[index].mean(len(mesh.faces)), faces)
        else:
            found = Consistency(len(concept.places) / max(photos, 1), None, None, None)
            paint = np.mean(concept.places or [np.zeros(len(mesh.faces))], axis=0)
        relevance.append(paint)
        facts.append(
            ConceptFacts(
                name=own.text,
                part=own.part,
                plural=own.plural,
                named_by=own.by,
                off=not engine.head.concepts(label)[index].any(),
                precision=hits / cases if cases else None,
                precision_photos=cases,
                importance=concept.importance,
                presence=found.presence,
                consistency=found.score,
                strict_consistency=found.strict,
                on_mesh=found.on_mesh,
                colours=concept.colour_shares() if engine.head.shares_parts else {},
            )
        )
    split, photos = (VAL, traced.photos) if traced and not flat else (TRAIN, photos)
    measured_on = MeasuredOn(mesh=source, split=split, photos=photos)
    atlas.pages.append(ClassAtlas(name, mesh, np.array(relevance), facts, measured_on))
    atlas.examples.append([concept.examples for concept in concepts])


def _held_out(engine: Engine, dataset: Dataset, label: int, anatomy: Anatomy) -> Sightings:
    """Find where the concepts' heatmaps peak, in photos that did not fit the model."""
    sightings = Sightings(anatomy, len(engine.head.rows[label]))
    for item in _telling(dataset.objects_in(HELD_OUT, engine.head.classes[label]), MOST_TRACED):
        reading = read_object(engine, item, traceable=True)
        sightings.add_peaks(item, reading, label, engine.all_maps(reading, label))
    return sightings


def _part_names(head: Head, label: int, surveys: Surveys, with_colours: bool) -> list[Name]:
    """Name each concept after the part that the learner gave it, and any distinctive colour."""
    names = []
    for part, own in zip(head.names[label], surveys[label], strict=True):
        if part in (*OBJECT_NAMES, *TILE_NAMES):
            names.append(Name(part, "position", part))
            continue
        others = [
            concept.commonest_colour()[0]
            for other in surveys.keys() - {label}
            for name, concept in zip(head.names[other], surveys[other], strict=True)
            if name == part and concept.colours
        ]
        text, (colour, share) = part, own.commonest_colour()
        rare = others and others.count(colour) <= RARE * len(others)
        if with_colours and colour and share >= AGREEING and rare:
            text = f"{part} ({colour})" if is_numbered(part) else f"{colour} {part}"
        names.append(
            Name(text, "appearance" if is_numbered(part) or part == MARKING else "labels", part)
        )
    return names


def _telling(objects: list[Object], most: int) -> list[Object]:
    """Pick up to `most` objects, preferring those with a camera or with labelled parts."""
    return evenly([o for o in objects if o.camera or o.parts or o.keypoints] or objects, most)
