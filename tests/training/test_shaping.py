"""Meshes from outlines, checked against the known solids that the outlines were drawn from."""

import numpy as np
import pytest
import torch
import trimesh
from PIL import Image, ImageDraw
from scipy.ndimage import binary_dilation

from cave.geometry.camera import Camera, Pose, fit_camera
from cave.geometry.mesh import Mesh
from cave.geometry.raster import Rasteriser, pixel_centres
from cave.photos.box import Box
from cave_training.geometry.shaping.cameras import NEAREST, Cameras
from cave_training.geometry.shaping.cutouts import (
    MARGIN,
    SIDE,
    TOKENS,
    Cutout,
    ellipsoid_around,
    overlap,
    rolled,
    tightened,
)
from cave_training.geometry.shaping.solid import WINGED, shaped

AZIMUTHS = 5, 35, 55, 80, 95, 125, 170, 235, 265, 280, 310, 350


def ellipsoid(radii, centre=(0, 0, 0)):
    return trimesh.creation.icosphere(2).apply_scale(radii).apply_translation(centre)


def photographed(pieces, azimuths=AZIMUTHS):
    """Return cutouts of a solid whose front is yellow, and their directions, rounded to 45°."""
    whole = trimesh.util.concatenate(pieces).subdivide_to_size(0.15)
    mesh = Mesh(whole.vertices, whole.faces, np.zeros(len(whole.faces), int), ("",))
    paint = np.where(mesh.centres[:, 1:2] < -0.3, (240, 220, 20), (200, 30, 30)).astype(np.uint8)
    places = np.vstack([np.abs(mesh.centres[:, 0]), *mesh.centres.T[1:]])  # They serve as tokens.
    inset, cutouts = SIDE * (1 - 1 / MARGIN / 2**0.5) / 2, []
    for azimuth in azimuths:
        box = Box(inset, inset, SIDE - inset, SIDE - inset)
        camera = fit_camera(Pose(azimuth, 10), mesh.vertices, box)
        faces = Rasteriser(mesh).pixel_to_face(camera, pixel_centres(SIDE, SIDE))
        tokens = (places[:, faces] * (faces >= 0)).reshape(3, TOKENS, 6, TOKENS, 6).mean((2, 4))
        cutouts.append(Cutout(faces >= 0, paint[faces], tokens.astype(np.float16)))
    return cutouts, [Pose(45 * round(azimuth / 45), 10) for azimuth in azimuths]


def rebuilt(pieces, azimuths=AZIMUTHS):
    """Return the solid that the photos give, and its extents as shares of its length."""
    solid = shaped(*photographed(pieces, azimuths), np.zeros(len(azimuths)))
    extents = np.ptp(solid.mesh.vertices, axis=0)
    return solid, extents / extents[1]


def test_a_box_comes_out_as_a_box_with_its_front_at_minus_y():
    box = [trimesh.creation.box((0.4, 1, 0.5))]
    (mesh, colours, points), extents = rebuilt(box)
    assert extents == pytest.approx((0.4, 1, 0.5), abs=0.08)
    surface = trimesh.Trimesh(mesh.vertices, mesh.faces)
    assert surface.is_watertight and surface.volume > 0.8 * surface.extents.prod()
    assert mesh.centres[colours[:, 1] > 0.7, 1].max() < 0 < (colours[:, 1] > 0.7).sum()
    held = photographed(box, (0, 45, 90, 225))
    assert overlap(points, *held) > 0.9 > overlap(ellipsoid_around(points), *held)


def test_side_views_alone_give_a_round_body_that_keeps_its_thin_bill():
    bird = [ellipsoid((0.2, 0.4, 0.2), (0, 0.1, 0)), ellipsoid((0.035, 0.25, 0.035), (0, -0.3, 0))]
    (mesh, _, points), extents = rebuilt(bird, (85, 90, 95, 265, 270, 275))
    assert extents == pytest.approx((0.38, 1, 0.38), abs=0.08)
    length = np.ptp(points[:, 1])
    bill = points[points[:, 1] < mesh.vertices[:, 1].min() + 0.12 * length]
    assert np.ptp(bill, axis=0)[[0, 2]].max() < 0.1 * length


def test_wings_are_found_and_thin_legs_or_a_long_body_are_not_taken_for_them():
    body = ellipsoid((0.07, 0.5, 0.07))
    plane = [body, ellipsoid((0.5, 0.1, 0.02)), ellipsoid((0.02, 0.06, 0.12), (0, 0.42, 0.1))]
    (_, _, points), extents = rebuilt(plane)
    assert extents[0] == pytest.approx(1, abs=0.2)
    assert np.ptp(points[points[:, 1] < 0.7 * points[:, 1].min(), 0]) < 0.3 * np.ptp(points[:, 0])

    legs = [ellipsoid((0.03, 0.03, 0.3), (x, y, -0.25)) for x in (-0.07, 0.07) for y in (-0.3, 0.3)]
    horse = [ellipsoid((0.12, 0.5, 0.12)), *legs]
    for wingless in horse, [ellipsoid((0.05, 0.5, 0.05))]:
        assert np.median([cutout.thinness for cutout in photographed(wingless)[0]]) > WINGED
        assert rebuilt(wingless)[1][0] < 0.35


def test_one_photo_of_a_mere_line_still_gives_a_closed_mesh():
    mesh, colours, _ = rebuilt([ellipsoid((0.01, 0.5, 0.01))], [90])[0]
    assert trimesh.Trimesh(mesh.vertices, mesh.faces).is_watertight and np.isfinite(colours).all()


def test_a_camera_is_rolled_to_an_object_that_stoops():
    grid = np.indices((9, 61, 9)).reshape(3, -1).T / 60
    for roll in -30, 0, 30:
        corners = Camera(Pose(90, 0, roll), 50, 48, 48, 3500).project(grid - grid.mean(axis=0))
        mask = np.zeros((SIDE, SIDE), bool)
        mask[*corners.astype(int).T[::-1]] = True
        assert rolled(grid, Cutout(mask, None, None), Pose(90, 0)) == Pose(90, 0, roll)


def test_the_fitted_cameras_agree_with_the_models_and_their_rays_lead_back():
    pose, points = Pose(50, 20, -15), np.random.default_rng(0).uniform(-0.5, 0.5, (9, 3))
    cameras, distance = Cameras([pose], torch.ones(1)), (1 + np.e) / NEAREST
    with torch.no_grad():
        pixels = cameras.project(torch.tensor(points).float())
        origins, steps = cameras.rays(pixels)
        assert cameras.project((origins + 0.4 * steps)[0]) == pytest.approx(pixels, abs=1e-5)
    wanted = Camera(pose, distance, 0, 0, focal=distance).project(points)
    assert pixels[0].numpy() == pytest.approx(wanted, abs=1e-5)


def test_a_tight_outline_drops_the_sky_and_keeps_a_wheel_that_touches_its_shadow():
    photo, mask = Image.new("RGB", (100, 100), "skyblue"), Image.new("1", (100, 100))
    for picture, body, wheel in (photo, "red", "black"), (mask, 1, 1):
        ImageDraw.Draw(picture).rectangle((15, 30, 85, 60), body)
        ImageDraw.Draw(picture).rectangle((40, 45, 60, 72), wheel)
    ImageDraw.Draw(photo).rectangle((49, 73, 51, 85), "black")
    truth = np.asarray(mask)
    found, clarity = tightened(np.asarray(photo) / 255, binary_dilation(truth, iterations=4))
    assert found[truth].all() and (found & ~truth).sum() < 30 and clarity > 2
