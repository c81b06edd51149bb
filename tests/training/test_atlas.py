import os
import subprocess

import numpy as np
import pytest

from cave.bundle.reading import Bundle, locate
from cave.geometry.camera import BoxCamera, Camera, Pose
from cave.geometry.raster import Rasteriser, pixel_centres
from cave.photos.box import Box
from cave_training.evaluation.consistency import Footprints, grid_points
from cave_training.geometry.mesh_files import read_mesh
from cave_training.geometry.meshes import core, flat_mesh
from cave_training.geometry.shapes import SHAPES, SPANS, built_in_mesh
from cave_training.packaging.atlas.survey import on_flat_mesh
from tests.support.photos import ROOT


def footprints(maps, faces):
    found = Footprints()
    for values in maps:
        found.add(np.array(values, float), np.array(faces))
    return found


def test_3d_consistency_by_hand():
    """On two faces the photos give (1/2, 1/4) and (0, 1), which are 5/4 apart; 1/4 is missed."""
    found = footprints([[1, 1, 1, 1], [0, -3, 5, 0]], [0, 0, 1, -1]).consistency(2)
    assert (found.score, found.strict) == pytest.approx((1 - 2 * 1.25 / 8, 1 - 2 * 1.5 / 8))
    assert (found.on_mesh, found.presence) == pytest.approx((0.875, 1))


def test_sorting_gives_the_sum_over_all_pairs():
    random = np.random.default_rng(0)
    maps, faces = (
        random.random((30, 200)) * (random.random((30, 200)) < 0.1),
        random.integers(-1, 60, 200),
    )
    shares = maps @ (faces[:, None] == np.arange(60)) / maps.sum(axis=1, keepdims=True)
    pairs = np.abs(shares[:, None] - shares).sum()
    found = footprints(maps, faces)
    assert found.consistency(30).score == pytest.approx(1 - pairs / 2 / 30**2)
    assert found.mean(60) == pytest.approx(shares.mean(axis=0))


def test_a_concept_that_always_misses_is_perfect_only_to_the_papers_score():
    found = footprints([[0, 1]] * 50, [0, -1]).consistency(50)
    assert (found.score, found.strict, found.on_mesh) == pytest.approx((1, 1 / 50, 0))


def test_a_rare_concept_has_no_score():
    found = footprints([[1], [1], [0]], [0])
    assert found.consistency(4).score == 1 and found.consistency(5).score is None


@pytest.mark.parametrize("name", SHAPES)
def test_built_in_meshes_are_even_and_have_parts(name):
    mesh = built_in_mesh(name)
    low, middle, high = np.percentile(mesh.areas, (5, 50, 100))
    assert low > middle / 5 and high < middle * 4 and len(mesh.part_names) >= 3
    assert np.linalg.norm(np.ptp(core(mesh), axis=0)) == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("bundle", ["pascal12", "pascal12-base"])
def test_each_built_in_name_is_painted_on_that_part_of_its_mesh(bundle):
    for page in Bundle(locate(bundle)).atlas:
        parts = np.array(page.mesh.part_names)[page.mesh.parts]
        for concept, paint in zip(page.concepts, page.relevance, strict=True):
            own = [concept.part] if concept.part in parts else SPANS.get(concept.part, [])
            assert own and not paint[~np.isin(parts, own)].any(), (page.name, concept.name)
            assert concept.presence or not paint.any(), "a concept that was never seen has no paint"


@pytest.mark.parametrize("name", SHAPES)
def test_built_in_meshes_have_pascal3ds_axes_and_proportions(name, voc):
    ours, theirs = built_in_mesh(name), read_mesh(voc / "cad" / f"{name}.off")
    assert np.ptp(core(ours), axis=0) == pytest.approx(np.ptp(theirs.vertices, axis=0), abs=0.02)

    def outline(mesh, azimuth):
        camera = Camera(Pose(azimuth, 20), 30, 55, 55)
        return Rasteriser(mesh).pixel_to_face(camera, pixel_centres(110, 110)) >= 0

    right, reversed_ = (
        (outline(ours, 60 + turn) != outline(theirs, 60)).sum() for turn in (0, 180)
    )
    assert right < 1.15 * reversed_ + 5  # some are the same both ways round


@pytest.mark.long
def test_pytorch3d_sees_the_faces_that_embree_does(voc, tmp_path):
    if not (python := os.environ.get("CAVE_TEST_PYTORCH3D")):
        pytest.skip("CAVE_TEST_PYTORCH3D does not name a Python that has PyTorch3D")
    pixels, expected = pixel_centres(72, 56) * (6, 5) + (20, 40), []
    for index, name in enumerate(SHAPES):
        mesh = read_mesh(voc / "cad" / f"{name}.off")
        camera = Camera(Pose(31 * index + 10, 4 * index - 5, 25 - 4 * index), 7, 240, 170)
        np.savez(
            tmp_path / f"{index}.npz", points=grid_points(mesh, camera, pixels), faces=mesh.faces
        )
        expected.append((mesh, Rasteriser(mesh).pixel_to_face(camera, pixels)))
    backend = ROOT / "training/cave_training/evaluation/pytorch3d_backend.py"
    script = f"""
import runpy, numpy as np
rasterise = runpy.run_path({str(backend)!r})["rasterise"]
np.save("found.npy", [rasterise(**np.load(f"{{i}}.npz"), shape=(56, 72)) for i in range(12)])
"""
    subprocess.run([python, "-c", script], cwd=tmp_path, check=True)
    same = total = 0
    for found, (mesh, faces) in zip(np.load(tmp_path / "found.npy"), expected, strict=True):
        # Some CAD models hold a triangle twice, once for each side. Either is the same face.
        centres = np.vstack([mesh.centres, (9, 9, 9)])
        on_object = (found >= 0) | (faces >= 0)
        same += np.isclose(centres[found], centres[faces], atol=1e-6).all(axis=2)[on_object].sum()
        total += on_object.sum()
    assert total > 5000 and same / total >= 0.99


def test_a_map_of_the_box_lands_where_the_flat_meshs_camera_sees_it():
    values = np.random.default_rng(0).random((32, 48))
    faces = Rasteriser(flat_mesh()).pixel_to_face(
        BoxCamera.over(Box(0, 0, 48, 32)), pixel_centres(48, 32)
    )
    by_square = np.bincount(faces.ravel() // 2, values.ravel())
    assert on_flat_mesh(values).reshape(-1, 2).sum(axis=1) == pytest.approx(by_square, rel=1e-4)
