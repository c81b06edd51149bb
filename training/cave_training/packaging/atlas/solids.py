"""Give each class of a model of close-ups its 3D, or else a typical outline and the reason."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree
from trimesh import Trimesh
from trimesh.sample import sample_surface

from cave.arrays import Floats
from cave.bundle.atlas import ClassAtlas, MeasuredOn, ShapeFacts
from cave.close_ups.engine import CloseUpEngine
from cave.close_ups.windows import crop
from cave.engine import Recall
from cave.geometry.camera import Pose, fit_camera
from cave.geometry.mesh import Mesh
from cave.geometry.raster import Rasteriser
from cave.progress import track
from cave_training.data.dataset import TRAIN, VAL, evenly
from cave_training.evaluation.consistency import Footprints, faces_on_canvas
from cave_training.features.views import read_object
from cave_training.geometry.meshes import OUTLINES, fitted, flat_mesh
from cave_training.geometry.shaping.cutouts import ellipsoid_around, likeness, overlap, rolled
from cave_training.geometry.shaping.solid import Solid, shaped
from cave_training.learners.training_set import TrainingSet
from cave_training.packaging.atlas.viewing import (
    View,
    chosen,
    directions_of,
    merits_of,
    poses_of,
    views_of,
)

VIEWED, VIEWED_FLAT = 24, 5  # objects of a class, beside those that have a direction
TRACED, FEWEST_TRACED = 60, 3  # objects in all, and of each class
HELD = 4  # One in so many objects does not shape the mesh, and measures it.
NEIGHBOURS, SQUARES = 64, 36  # faces that share their paint; and squares along a flat outline
OUTLINE = "a typical outline"
NO_DIRECTIONS = "none of the photos has a direction"


def with_shapes(
    pages: Sequence[ClassAtlas],
    engine: CloseUpEngine,
    data: TrainingSet,
    recall: Recall | None,
    coloured: bool,
) -> list[ClassAtlas]:
    dataset, given, classes = data.dataset, data.directions, [page.name for page in pages]
    more = VIEWED if given else VIEWED_FLAT
    objects = [o for c in classes for o in chosen(dataset.objects_in(TRAIN, c), given, more)]
    if not (views := views_of(engine, objects, recall)):
        return list(pages)
    directions, done = directions_of(views, given, classes), []
    for number, page in enumerate(track(pages, "Shaping the meshes")):
        if not (own := [view for view in views if view.item.label == page.name]):
            done.append(page)
            continue
        pooled, count, right, commonest, fault = directions.verdict(number)
        facts = ShapeFacts(pooled=pooled, directions=count, right=right, commonest=commonest)
        if fault:
            facts = facts.model_copy(update={"why_flat": fault if given else NO_DIRECTIONS})
            done.append(_on_outline(replace(page, shape=facts), engine, own, recall))
            continue
        page = replace(page, shape=facts, compass=directions.compass(number))
        most = max(FEWEST_TRACED, min(TRACED, len(dataset.objects_in(TRAIN)) // 10) // len(pages))
        held = views_of(engine, evenly(dataset.objects_in(VAL, page.name), 2 * most), recall)
        page = _in_3d(page, engine, own, held, given, data.own_meshes.get(page.name), most, recall)
        done.append(page if coloured else replace(page, colours=None))
    return done


def solid_of(views: Sequence[View], poses: Sequence[Pose]) -> Solid:
    return shaped([view.cutout for view in views], poses, merits_of(views, poses))


def _in_3d(
    page: ClassAtlas,
    engine: CloseUpEngine,
    views: list[View],
    held: list[View],
    given: Mapping[str, Pose],
    owners: tuple[Mesh, str] | None,
    most: int,
    recall: Recall | None,
) -> ClassAtlas:
    assert page.compass is not None and page.shape
    split = VAL if held else TRAIN
    if not held:
        held, views = (
            views[HELD - 1 :: HELD] or views,
            [v for n, v in enumerate(views, 1) if n % HELD],
        )
    poses = poses_of(views, given, page.compass)
    (mesh, colours, points), source = solid_of(views, poses), OUTLINES
    if owners:
        mesh, source = fitted(owners[0], points), owners[1]
        points = sample_surface(Trimesh(mesh.vertices, mesh.faces), 20_000, seed=0)[0]
    cutouts = [view.cutout for view in held]
    held_poses = poses_of([*views, *held], given, page.compass)[len(views) :]
    measured = {
        "overlap": overlap(points, cutouts, held_poses),
        "ellipsoid_overlap": overlap(ellipsoid_around(points), cutouts, held_poses),
        "elevation": float(np.median([pose.elevation for pose in poses])),
    }
    traced = sorted(zip(held, held_poses, strict=True), key=lambda pair: not pair[0].whole)[:most]
    traced = [(view, rolled(points, view.cutout, pose)) for view, pose in traced]
    footprints = _footprints(engine, engine.head.classes.index(page.name), mesh, traced, recall)
    concepts = []
    for facts, own in zip(page.concepts, footprints, strict=True):
        found = own.consistency(len(traced))
        scores = {"consistency": found.score, "strict_consistency": found.strict}
        concepts.append(facts.model_copy(update=scores | {"on_mesh": found.on_mesh}))
    return replace(
        page,
        mesh=mesh,
        colours=None if owners else colours,
        relevance=_spread(np.array([own.mean(len(mesh.faces)) for own in footprints]), mesh),
        concepts=concepts,
        measured_on=MeasuredOn(mesh=source, split=split, photos=len(traced)),
        shape=page.shape.model_copy(update=measured),
    )


def _footprints(
    engine: CloseUpEngine,
    label: int,
    mesh: Mesh,
    traced: Sequence[tuple[View, Pose]],
    recall: Recall | None,
) -> list[Footprints]:
    rasteriser, footprints = Rasteriser(mesh), [Footprints() for _ in engine.head.rows[label]]
    for view, pose in traced:
        reading = read_object(engine, view.item, traceable=True, recall=recall)
        faces = faces_on_canvas(
            rasteriser, fit_camera(pose, mesh.vertices, view.box), reading.frame
        )
        for index, values in engine.all_maps(reading, label).items():
            footprints[index].add(values, faces)
    return footprints


def _spread(relevance: Floats, mesh: Mesh) -> Floats:
    """Share each face's relevance with its neighbours and its mirror image, as photos are few."""
    folded = np.column_stack([np.abs(mesh.centres[:, 0]), mesh.centres[:, 1:]])
    near = KDTree(folded).query(folded, min(NEIGHBOURS, len(folded)))[1].reshape(len(folded), -1)
    return relevance[:, near].sum(axis=2) / (mesh.areas[near].sum(axis=1) + 1e-12) * mesh.areas


def _on_outline(
    page: ClassAtlas, engine: CloseUpEngine, views: Sequence[View], recall: Recall | None
) -> ClassAtlas:
    """Paint the parts of one typical photo on its outline, which shows none of its pixels."""
    views = [view for view in views if view.whole] or views
    view = views[int(np.median(likeness([each.cutout.mask for each in views]), axis=1).argmax())]
    sheet, size = flat_mesh(SQUARES), np.array(view.box.size)
    shares = (sheet.centres[:, [0, 2]] * (1, -1) + 0.5).clip(0, 0.999)
    columns, rows = (SQUARES * shares).astype(int).T
    outline = view.cutout.outline.astype(np.float32)
    mask = crop(outline, np.array([0, 0, *outline.shape[::-1]], np.float32), (SQUARES, SQUARES))
    kept = mask[rows, columns] >= mask.max() / 2
    used, faces = np.unique(sheet.faces[kept], return_inverse=True)
    vertices = sheet.vertices[used] * (size[0], 0, size[1]) / size.max()
    mesh = Mesh(vertices, faces.reshape(-1, 3), sheet.parts[kept], sheet.part_names)

    reading = read_object(engine, view.item, recall=recall)
    cells = reading.frame.to_canvas(view.box[:2] + shares[kept] * size) / reading.grid.stride
    x, y = cells.astype(int).clip(0, np.array(reading.match.counted.shape[::-1]) - 1).T
    label = engine.head.classes.index(page.name)
    relevance = [reading.match.paid_for(label, n)[y, x] for n in range(len(page.concepts))]
    measured_on = page.measured_on.model_copy(update={"mesh": OUTLINE})
    return replace(page, mesh=mesh, relevance=np.array(relevance), measured_on=measured_on)
