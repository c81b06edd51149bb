"""Give each class its volume, and each posed object its camera."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from scipy.optimize import least_squares

from cave.arrays import Floats
from cave.errors import quoted
from cave.geometry.camera import fit_camera
from cave.geometry.volume import Volume, ellipsoid
from cave_training.data.dataset import TRAIN, Dataset, Object
from cave_training.data.mesh_files import find_mesh, read_mesh
from cave_training.errors import DataError, RecipeError
from cave_training.recipes import Recipe


def make_volumes(dataset: Dataset, recipe: Recipe) -> list[Volume]:
    """Extents come from the recipe, else from `cad/<class>.*`, else from boxes and viewpoints."""
    if unknown := sorted({*recipe.extents, *recipe.meshes} - set(dataset.classes)):
        raise RecipeError(
            f"the recipe names the class {quoted(unknown[0])}, "
            f"but the data has only {', '.join(dataset.classes)}"
        )
    volumes = []
    for name in dataset.classes:
        posed = [item for item in dataset.objects_in(TRAIN, name) if item.pose]
        if not posed:
            raise DataError(
                f"the class {quoted(name)} has no training object with a viewpoint: "
                "add rows with azimuth and elevation"
            )
        cad = find_mesh(dataset.root / "cad", name)
        if cad and name not in recipe.extents:
            low, high = narrowest_range(read_mesh(cad).vertices)
        else:
            high = np.array(recipe.extents.get(name) or estimate_extents(posed)) / 2
            low = -high
        thickness = 0.01 * np.linalg.norm(high - low) * (high == low)  # a flat model has none
        volumes.append(ellipsoid(low - thickness, high + thickness, recipe.gaussians))
    return volumes


def place_cameras(dataset: Dataset, volumes: Mapping[str, Volume]) -> Dataset:
    """Fit a camera to the box wherever an object has a viewpoint but no distance or centre."""

    def placed(item: Object) -> Object:
        if item.camera or not item.pose or item.label not in volumes:
            return item
        positions = volumes[item.label].positions
        return replace(item, camera=fit_camera(item.pose, positions, item.box))

    return replace(dataset, objects=tuple(map(placed, dataset.objects)))


def narrowest_range(vertices: Floats, share: float = 0.99) -> tuple[Floats, Floats]:
    """On each axis, the narrowest range that holds `share` of the vertices."""
    ordered = np.sort(vertices, axis=0)
    held = int(np.ceil(share * len(ordered)))
    starts = (ordered[held - 1 :] - ordered[: len(ordered) - held + 1]).argmin(axis=0)
    return ordered[starts, range(3)], ordered[starts + held - 1, range(3)]


def estimate_extents(objects: list[Object]) -> Floats:
    """The extents, of unit diagonal, of the ellipsoid whose outlines best match the boxes."""
    usable = [item for item in objects if not item.truncated] or objects
    axes = np.array([item.pose.rotation()[:2] for item in usable if item.pose])  # n, 2, 3
    aspects = np.log([item.box.width / item.box.height for item in usable if item.pose])

    def residuals(log_extents: Floats) -> Floats:
        width, height = np.linalg.norm(axes * np.exp(log_extents), axis=2).T
        # The last three pull an axis that no photo shows towards a sphere's.
        return np.concatenate([np.log(width / height) - aspects, 0.05 * log_extents])

    extents = np.exp(least_squares(residuals, np.zeros(3), loss="soft_l1", f_scale=0.2).x)
    return extents / np.linalg.norm(extents)
