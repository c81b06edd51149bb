"""Give each class its volume, of any shape in Appendix H, and each posed object its camera."""

from collections.abc import Container, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np
import trimesh
from pydantic import Field
from scipy.optimize import least_squares

from cave.arrays import Floats
from cave.bundle.manifest import Poses
from cave.bundle.reading import Bundle
from cave.errors import quoted
from cave.geometry.camera import BoxCamera, Camera, Pose, fit_camera
from cave.geometry.mesh import Mesh
from cave.geometry.raster import Rasteriser, pixel_centres
from cave.geometry.volume import Volume, ellipsoid
from cave.photos.framing import Frame, Framing
from cave_training.data.dataset import TRAIN, Dataset, Object
from cave_training.data.sampling import as_read_by
from cave_training.errors import DataError, RecipeError
from cave_training.geometry.mesh_files import find_mesh, find_meshes, read_mesh
from cave_training.recipes import Count, Positive, Settings

PAPER_DISTANCE, PAPER_HEIGHT = 5, 640


class Shapes(Settings):
    """What a recipe says about the classes' shapes."""

    poses: Poses = "labelled"
    volume: Literal["ellipsoid", "cuboid", "sphere", "cad"] = "ellipsoid"
    """Its shape. `cad` is the outside of the class's first CAD model."""
    gaussians: Count
    """For each class."""
    extents: dict[str, tuple[Positive, Positive, Positive]] = Field(default_factory=dict)
    """By class: x, y and z. Otherwise they come from the narrowest range that holds 99% of the CAD
    model's vertices, or from the boxes and viewpoints."""
    meshes: dict[str, str] = Field(default_factory=dict)
    """By class: a file, relative to the recipe, on which the atlas is painted. It is centred,
    scaled and copied into the bundle. Its named objects become parts. GLB has y up and the front at
    +z. Without one, a Pascal3D+ class gets ours, and any other its volume."""


def make_volumes(dataset: Dataset, recipe: Shapes) -> list[Volume]:
    """Make each class's volume, sized by the recipe, else `cad/`, else boxes and viewpoints."""
    if unknown := sorted({*recipe.extents, *recipe.meshes} - set(dataset.classes)):
        raise RecipeError(
            f"the recipe names the class {quoted(unknown[0])}, "
            f"but the data has only {', '.join(dataset.classes)}"
        )
    if recipe.poses == "none":
        return [disc(recipe.gaussians)] * len(dataset.classes)
    return [class_volume(name, dataset, recipe) for name in dataset.classes]


def place_cameras(dataset: Dataset, volumes: Mapping[str, Volume]) -> Dataset:
    """Fit a camera to the box wherever an object has a viewpoint but no distance or centre."""

    def placed(item: Object) -> Object:
        if item.camera or not item.pose or item.label not in volumes:
            return item
        positions = volumes[item.label].positions
        return replace(item, camera=fit_camera(item.pose, positions, item.box))

    return replace(dataset, objects=tuple(map(placed, dataset.objects)))


def frame_by_camera(framing: Framing, item: Object) -> Frame:
    """Frame as the paper does: centred on the object, and scaled as if it stood at distance 5."""
    assert item.camera
    scale = item.camera.distance / PAPER_DISTANCE * framing.height / PAPER_HEIGHT
    return framing.window(
        item.photo.size, item.box, (item.camera.px, item.camera.py), (scale, scale)
    )


def flatten(dataset: Dataset, but: Container[str] = ()) -> Dataset:
    """Drop the viewpoints and lay the flat volume over each box, except in the classes `but`."""
    flat = (
        o if o.label in but else replace(o, pose=None, camera=BoxCamera.over(o.box), rough=False)
        for o in dataset.objects
    )
    return replace(dataset, objects=tuple(flat))


def class_volume(name: str, dataset: Dataset, recipe: Shapes) -> Volume:
    posed = [item for item in dataset.objects_in(TRAIN, name) if item.pose]
    if not posed:
        raise DataError(
            f"the class {quoted(name)} has no training object with a viewpoint: "
            "add rows with azimuth and elevation, or use --poses none"
        )
    models = [read_mesh(path) for path in find_meshes(dataset.cad, name)]
    if models and name not in recipe.extents:
        low, high = narrowest_range(np.concatenate([model.vertices for model in models]))
    else:
        high = np.array(recipe.extents.get(name) or estimate_extents(posed)) / 2
        low = -high
    thickness = 0.01 * np.linalg.norm(high - low) * (high == low)  # This pads a flat model.
    low, high = low - thickness, high + thickness
    if recipe.volume == "sphere":
        centre, radius = (low + high) / 2, (high - low).max() / 2
        return ellipsoid(centre - radius, centre + radius, recipe.gaussians)
    if recipe.volume == "cuboid":
        return cuboid(low, high, recipe.gaussians)
    if recipe.volume == "cad":
        if not models or name in recipe.extents:
            raise RecipeError(
                f"volume=cad needs a model of {quoted(name)} in {dataset.cad}, and no extents"
            )
        return outside(models[0], recipe.gaussians)
    return ellipsoid(low, high, recipe.gaussians)


def narrowest_range(vertices: Floats, share: float = 0.99) -> tuple[Floats, Floats]:
    """Return the narrowest range on each axis that holds `share` of the vertices."""
    ordered = np.sort(vertices, axis=0)
    held = int(np.ceil(share * len(ordered)))
    starts = (ordered[held - 1 :] - ordered[: len(ordered) - held + 1]).argmin(axis=0)
    return ordered[starts, range(3)], ordered[starts + held - 1, range(3)]


def estimate_extents(objects: list[Object]) -> Floats:
    """Fit the extents, of unit diagonal, of the ellipsoid whose outlines best match the boxes."""
    usable = [item for item in objects if not item.truncated] or objects
    axes = np.array([item.pose.rotation()[:2] for item in usable if item.pose])  # n, 2, 3
    aspects = np.log([item.box.width / item.box.height for item in usable if item.pose])

    def residuals(log_extents: Floats) -> Floats:
        width, height = np.linalg.norm(axes * np.exp(log_extents), axis=2).T
        # The last three residuals pull an axis that no photo shows towards a sphere's.
        return np.concatenate([np.log(width / height) - aspects, 0.05 * log_extents])

    extents = np.exp(least_squares(residuals, np.zeros(3), loss="soft_l1", f_scale=0.2).x)
    return extents / np.linalg.norm(extents)


def disc(count: int) -> Volume:
    """Lay Gaussians in a sunflower spiral in the unit square of x and z, facing azimuth 0."""
    step = np.arange(count)
    radius, turn = np.sqrt((step + 0.5) / count) / 2, step * np.pi * (3 - 5**0.5)
    positions = np.column_stack([radius * np.cos(turn), 0 * step, radius * np.sin(turn)])
    return Volume(
        positions.astype(np.float32), np.tile(np.array([0, -1, 0], np.float32), (count, 1))
    )


def cuboid(low: Floats, high: Floats, count: int) -> Volume:
    box = trimesh.creation.box(bounds=np.array([low, high]))
    points, faces = trimesh.sample.sample_surface(box, 20 * count, seed=0)[:2]
    return _evenly(points, box.face_normals[faces], count)


def outside(mesh: Mesh, count: int) -> Volume:
    """Lay Gaussians on a CAD model's visible surface, as it may have insides and any winding."""
    rasteriser, reach = Rasteriser(mesh), float(np.linalg.norm(mesh.vertices, axis=1).max())
    side = int(5 * count**0.5) + 16
    pixels, points, normals = pixel_centres(side, side).reshape(-1, 2), [], []
    for pose in (Pose(azimuth + 10, up) for azimuth in range(0, 360, 45) for up in (-35, 5, 50)):
        camera = Camera(pose, 10 * reach, side / 2, side / 2, 5 * side)
        faces = rasteriser.pixel_to_face(camera, pixels)
        rays, faces = camera.rays(pixels[faces >= 0]), faces[faces >= 0]
        slant = (rays * mesh.normals[faces]).sum(axis=1, keepdims=True)
        gap = ((mesh.centres[faces] - camera.position) * mesh.normals[faces]).sum(
            axis=1, keepdims=True
        )
        square = np.abs(slant[:, 0]) > 0.2
        points.append(camera.position + (rays * gap)[square] / slant[square])
        normals.append((-np.sign(slant) * mesh.normals[faces])[square])
    return _evenly(np.concatenate(points), np.concatenate(normals), count)


def _evenly(points: Floats, normals: Floats, count: int) -> Volume:
    """Pick `count` evenly spread points by farthest-point sampling."""
    taken, gaps = [0], np.full(len(points), np.inf)
    while len(taken) < count:
        gaps = np.minimum(gaps, np.linalg.norm(points - points[taken[-1]], axis=1))
        taken.append(int(gaps.argmax()))
    return Volume(points[taken].astype(np.float32), normals[taken].astype(np.float32))


def align(dataset: Dataset, bundle: Bundle, cad: Path | None = None) -> Dataset:
    """Spell the classes as the model does, and give posed objects their cameras.

    Those suit the meshes in the folder `cad`, and otherwise the bundle's own.
    """
    shapes = {name: volume.shape for name, volume in bundle.volumes.items()}
    dataset = as_read_by(dataset, bundle.manifest)
    if bundle.manifest.payment == "close-ups":  # Its meshes are not in the units of any camera.
        meshes = {page.name: page.mesh for page in bundle.atlas if page.compass is not None}
        files = {name: path for name in meshes if cad and (path := find_mesh(cad, name))}
        meshes |= {name: read_mesh(path) for name, path in files.items()}
        shapes = {name: Volume(mesh.centres, mesh.normals) for name, mesh in meshes.items()}
        kept = (o if o.label in files else replace(o, camera=None) for o in dataset.objects)
        dataset = replace(dataset, objects=tuple(kept))
    return place_cameras(dataset, shapes)
