import csv

import numpy as np
import pytest
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from cave.arrays import unit
from cave.geometry.camera import Camera, Pose, fit_camera
from cave.geometry.pose import estimate_pose
from cave.geometry.raster import Rasteriser, pixel_centres
from cave.geometry.volume import ellipsoid
from cave.photos.box import Box
from cave.photos.framing import Framing
from cave.photos.grid import Grid
from cave_training.geometry.shapes import built_in_mesh

RADII = np.array([0.16, 0.45, 0.12])


def test_the_camera_by_hand():
    front, top, left = np.array([[0, -1, 0], [0, 0, 1], [1, 0, 0]], float)
    head_on = Camera(Pose(0, 0), 10, 200, 100)
    assert head_on.project(np.array([front, top, left])) == pytest.approx(
        np.array([[200, 100], [200, -200], [500, 100]])
    )
    assert Camera(Pose(90, 0), 10, 0, 0).project(front[None])[0] == pytest.approx([-300, 0])
    assert Camera(Pose(0, 0, 90), 10, 0, 0).project(left[None])[0] == pytest.approx([0, -300])
    assert Camera(Pose(0, 90), 10, 0, 0).position == pytest.approx([0, 0, 10])


def test_the_rotation_is_pascal3ds():
    expected = Rotation.from_euler("zxz", [-130, 25 - 90, -12], degrees=True).as_matrix()
    assert Pose(130, 25, -12).rotation() == pytest.approx(expected)


def test_a_mirrored_camera_sees_the_mirrored_object():
    camera, points = (
        Camera(Pose(50, 20, 10), 6, 120, 80),
        np.random.default_rng(0).normal(size=(9, 3)) / 4,
    )
    mirrored = camera.mirrored(500).project(points * (-1, 1, 1))
    assert mirrored == pytest.approx(camera.project(points) * (-1, 1) + (500, 0))


def test_a_camera_is_recovered_from_its_box():
    points, camera = ellipsoid(-RADII, RADII, 300).positions, Camera(Pose(50, 20, 10), 4, 420, 280)
    pixels = camera.project(points)
    found = fit_camera(camera.pose, points, Box(*pixels.min(axis=0), *pixels.max(axis=0)))
    assert (found.distance, found.px, found.py) == pytest.approx((4, 420, 280), rel=1e-3)


@pytest.mark.parametrize("radii", [RADII, (0.07, 0.49, 0.09), (0.38, 0.1, 0.3)])
def test_gaussians_cover_the_ellipsoid_evenly(radii):
    radii = np.array(radii)
    volume = ellipsoid(0.1 - radii, 0.1 + radii, 320)
    assert np.linalg.norm((volume.positions - 0.1) / radii, axis=1) == pytest.approx(1, abs=1e-5)
    assert ((volume.positions - 0.1) * volume.normals).sum(axis=1).min() > 0
    gaps = KDTree(volume.positions).query(volume.positions, 2)[0][:, 1]
    assert gaps.max() < 2.5 * gaps.min()


def test_only_the_near_side_faces_the_camera():
    volume = ellipsoid(-np.ones(3), np.ones(3), 400)
    # From 4 radii away, the horizon of a sphere lies a quarter of a radius towards the camera.
    seen = volume.facing(Camera(Pose(0, 0), 4, 0, 0)) > 0
    assert np.array_equal(seen, volume.positions[:, 1] < -0.25)


def test_the_rasteriser_agrees_with_testing_every_triangle():
    mesh, camera = built_in_mesh("chair"), Camera(Pose(-35, 25, 15), 5, 20, 24, focal=230)
    pixels = pixel_centres(40, 48)
    corners = camera.project(mesh.vertices)[mesh.faces]  # F, 3, 2
    depths = (5 - mesh.vertices @ camera.pose.rotation()[2])[mesh.faces]
    a, b = (np.roll(corners, -shift, axis=1) - pixels.reshape(-1, 1, 1, 2) for shift in (1, 2))
    weights = a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]
    weights /= weights.sum(axis=2, keepdims=True)
    nearness = np.where((weights >= 0).all(axis=2), (weights / depths).sum(axis=2), 0)
    expected = np.where(nearness.any(axis=1), nearness.argmax(axis=1), -1).reshape(48, 40)
    assert (expected >= 0).sum() > 250
    assert (Rasteriser(mesh).pixel_to_face(camera, pixels) != expected).sum() <= 2


@pytest.mark.parametrize("pose", [Pose(47, 18, 6), Pose(205, 5, -9), Pose(300, 33, 0)])
def test_a_planted_viewpoint_is_found(pose):
    volume, camera = ellipsoid(-RADII, RADII, 320), Camera(pose, 8, 250, 200)
    gaussians = unit(np.random.default_rng(0).normal(size=(320, 64)))
    pixels = camera.project(volume.positions)
    box = Box(*pixels.min(axis=0).astype(int).tolist(), *pixels.max(axis=0).astype(int).tolist())
    framing = Framing(
        height=224, width=224, fill=0.87, max_stretch=1.5, padding=(0, 0, 0), counted="box"
    )
    frame, visible = framing.frame((500, 400), box), np.flatnonzero(volume.facing(camera))
    gaps, nearest = KDTree(pixels[visible]).query(Grid(frame, 8).centres)
    features = (gaussians[visible[nearest]] * (gaps < 15)[..., None]).transpose(2, 0, 1)
    found, _ = estimate_pose(features, frame, box, volume, gaussians)
    assert np.degrees(Rotation.from_matrix(found.rotation() @ pose.rotation().T).magnitude()) < 8


def test_the_built_in_cars_wheels_fall_on_labelled_wheels(voc):
    rows = list(csv.DictReader((voc / "objects.csv").read_text().splitlines()))
    mesh, gaps = built_in_mesh("car"), []
    wheels = mesh.centres[mesh.parts == mesh.part_names.index("wheel")]
    wheel = wheels[(wheels[:, 0] > 0) & (wheels[:, 1] < 0)].mean(axis=0)
    for point in csv.DictReader((voc / "keypoints.csv").read_text().splitlines()):
        row = rows[int(point["object"])]
        if (row["class"], row["truncated"], point["keypoint"]) == ("car", "0", "right_front_wheel"):
            pose = Pose(*(float(row[key]) for key in ("azimuth", "elevation", "theta")))
            camera = Camera(pose, *(float(row[key]) for key in ("distance", "px", "py")))
            gap = camera.project(wheel[None])[0] - (float(point["x"]), float(point["y"]))
            gaps.append(np.linalg.norm(gap) / (int(row["x1"]) - int(row["x0"])))
    assert len(gaps) > 50 and np.median(gaps) < 0.1


@pytest.mark.parametrize(("name", "distance"), [("bicycle", 30), ("car", 30), ("chair", 0.3)])
def test_without_embree_the_same_faces_are_seen(name, distance, monkeypatch):
    from cave_training.geometry.shapes import built_in_mesh

    mesh, pixels = built_in_mesh(name), pixel_centres(120, 90)
    camera = Camera(Pose(-40, 25, 5), distance, 55, 45, focal=100 * distance)
    embree = Rasteriser(mesh).pixel_to_face(camera, pixels)
    monkeypatch.setattr("cave.geometry.raster.HAS_EMBREE", False)
    monkeypatch.setattr("cave.geometry.ray_casting.MOST_PAIRS", 5000)
    ours = Rasteriser(mesh).pixel_to_face(camera, pixels)
    assert (embree >= 0).mean() > 0.03 and (ours != embree).mean() < 0.002
