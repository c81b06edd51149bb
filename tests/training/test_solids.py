"""3D for a model of close-ups, on drawn grubs with a yellow head, and on balls with no front."""

import csv
import json

import numpy as np
import pytest
import trimesh
from PIL import Image, ImageDraw
from playwright.sync_api import expect

import cave
from cave.close_ups.viewpoints import gaps
from cave_training import edit, evaluate, train
from cave_training.geometry.directions import Directions
from tests.support.browser import MESH, settle, upload
from tests.support.engines import write_shallow_dinov2
from tests.support.photos import blobs, decode, encode
from tests.support.servers import serving, studio

SIDES = 90, 270


def drawn(name, azimuth, seed):
    """Return the photo, and its mask. At an azimuth of 90 the head is on the left."""
    random = np.random.default_rng(seed)
    photo, mask = blobs(seed, (112, 112)).convert("L").convert("RGB"), Image.new("L", (112, 112))
    (x, y), reach = random.integers(50, 62, 2), -26 * np.sin(np.radians(azimuth))
    balls = [((x - reach * n / 3, y), 14, (200, 30, 30)) for n in range(-2, 4)]
    balls.append(((x + reach, y - 6), 18, (240, 220, 20)))
    for middle, radius, colour in balls if name == "grub" else [((x, y), 28, (30, 60, 210))]:
        ImageDraw.Draw(photo).circle(middle, radius, colour)
        ImageDraw.Draw(mask).circle(middle, radius, 255)
    return photo, mask


def test_more_directions_never_take_a_species_3d_away_and_lend_none_to_a_ball():
    """Each third of the layouts is a species. The last has the same parts, but no front."""
    random, labels = np.random.default_rng(0), np.arange(90) // 30
    azimuths = random.choice([45.0, 90, 135, 225, 270, 315], 90)
    azimuths[:6] = 90  # No fit can beat the commonest of these.
    seen = np.radians(np.where(labels == 2, random.uniform(0, 360, 90), azimuths))
    columns = [[1 + np.sin(seen), np.cos(seen)], [1 - np.sin(seen), np.cos(seen)]]
    layouts = np.transpose(columns, (2, 1, 0))[..., None] / 2
    for count in 5, 6:
        given = np.where(np.arange(90) % 30 < np.take([count, 20, 8], labels), azimuths, np.nan)
        directions = Directions(layouts, labels, given, np.arange(90))
        assert [bool(directions.verdict(n).fault) for n in range(3)] == [False, False, True]


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    folder = tmp_path_factory.mktemp("grubs")
    write_shallow_dinov2(folder / "backbone")
    with (folder / "data.csv").open("w") as file:
        table = csv.writer(file)
        table.writerow(["image", "class", "mask", "azimuth", "split"])
        for n in range(40):
            name, azimuth = ("grub", "ball")[n >= 24], SIDES[n % 2]
            for kind, picture in zip(("", "_mask"), drawn(name, azimuth, n), strict=True):
                picture.save(folder / f"{n}{kind}.png")
            given = azimuth if n < 8 or 20 <= n < 32 else ""
            table.writerow(
                [f"{n}.png", name, f"{n}_mask.png", given, "val" if 20 <= n < 24 else "train"]
            )
    return folder


def fit(work, out, changes=(), **more):
    own = {"backbone": work / "backbone", "framing.size": 112, "epochs": 1, "reading": "object"}
    return train(work / "data.csv", work / out, set=own | dict(changes), work=work, **more)


@pytest.fixture(scope="module")
def solid(work):
    return fit(work, "solid")


@pytest.fixture(scope="module")
def flat(work):
    return fit(work, "flat", poses="none")


def assert_faces_rightly(model):
    for seed, azimuth in enumerate(2 * SIDES, 100):
        pose = model.classify(drawn("grub", azimuth, seed)[0], pose=True).pose
        assert abs(gaps(pose.azimuth, azimuth)) < 30
    assert np.ptp(model.atlas("grub").mesh.vertices, axis=0).min() > 0.15


@pytest.mark.slow
def test_a_few_azimuths_give_3d_and_change_no_answer(solid, flat, work):
    assert solid.version == flat.version and flat.bundle.manifest.poses == "none"
    assert flat.classify(drawn("grub", 90, 100)[0], pose=True).pose is None
    assert_faces_rightly(solid)
    page, figures = solid.atlas("grub"), solid.bundle.manifest.figures
    assert page.measured_on.split == "val" and 0.3 < page.consistency <= 1
    assert figures["pose.folds"]["value"] > figures["commonest.folds"]["value"] == 0.5
    report = evaluate(solid, work / "data.csv", measure="pose,consistency", levels="0")
    assert report.figures["pose"].value == 1 and report.figures["consistency.boxed"].value > 0.3


@pytest.mark.slow
def test_a_cad_model_of_another_size_gets_cameras_of_its_own(solid, work, tmp_path):
    trimesh.creation.box((0.1, 0.2, 0.1)).export(tmp_path / "grub.off")
    report = evaluate(solid, work / "data.csv", measure="consistency", levels="0", cad=tmp_path)
    assert report.figures["on_mesh.boxed"].value > 0.9


@pytest.mark.slow
def test_a_class_with_no_front_stays_flat_and_says_why(solid, visit):
    assert solid.classify(drawn("ball", 90, 100)[0], pose=True).pose is None
    assert "ball has no 3D" in (solid.bundle.folder / "MODEL_CARD.md").read_text()
    assert solid.bundle.manifest.figures["pose.folds"]["n"] == 16
    with serving(solid) as client:
        assert "no front" in client.get("/concepts/ball").json()["shape"]["why_flat"]
        assert not np.array(client.get("/concepts/ball/mesh?format=json").json()["vertices"])[
            :, 1
        ].any()
        page = visit(client)
        upload(page, encode(drawn("grub", 270, 101)[0]))
        settle(page)
        expect(page.locator(f"#explain {MESH}")).to_be_visible()
        page.goto(f"{client.base_url}#atlas/ball")
        expect(page.locator(".atlas figcaption").first).to_contain_text("no front")


@pytest.mark.slow
def test_the_photos_on_a_mesh_are_blurred_for_a_caller_who_may_not_see_them(solid):
    with serving(solid) as client:
        for kind in "png", "glb", "ply", "json":
            near, far = (
                client.get(f"/concepts/grub/mesh?format={kind}", headers=headers)
                for headers in ({}, {"X-Forwarded-For": "192.0.2.1"})
            )
            assert near.content != far.content and near.headers["etag"] != far.headers["etag"]
    pairs = trimesh.Trimesh(near.json()["vertices"], near.json()["faces"]).face_adjacency
    sharp, soft = (np.ptp(np.array(r.json()["colours"])[pairs], axis=1).max() for r in (near, far))
    assert sharp > 40 and soft < 15  # These are the largest steps from a face to the next.


@pytest.mark.slow
def test_the_owners_mesh_outlasts_its_file_and_an_edit(work, tmp_path):
    trimesh.creation.box((1, 3, 1)).subdivide().subdivide().export(file := tmp_path / "mine.ply")
    model = fit(work, "own", {"meshes": {"grub": str(file)}})
    file.unlink()
    edited = edit(model, tmp_path / "edited", off="grub/1", data=work / "data.csv", work=work)
    assert edited.atlas("grub").measured_on.mesh == "mine.ply"
    assert len(edited.atlas("grub").mesh.faces) == 192
    assert str(tmp_path) not in json.dumps(model.bundle.manifest.recipe)


@pytest.mark.slow
def test_the_studio_takes_a_key_for_each_photo_and_saves_the_mesh(flat, work, visit, tmp_path):
    with studio(flat.bundle.folder, work / "data.csv", work) as address:
        page = visit(address)
        page.click("nav [href='#directions']")
        grubs = 0
        for _ in range(36):
            photo = page.locator("#asked img:not(.done)")
            expect(photo).to_be_visible()
            pixels = np.asarray(
                decode(page.request.get(address + photo.get_attribute("src")).body()), int
            )
            photo.evaluate("image => image.className = 'done'")
            head = np.argwhere(pixels[..., 1] - pixels[..., 2] > 120)
            body = np.argwhere(pixels[..., 0] - pixels[..., 1] > 120)
            left = len(head) and head[:, 1].mean() < body[:, 1].mean()
            page.keyboard.press("s" if not len(head) else "A" if left else "d")
            if (grubs := grubs + bool(len(head))) == 8:
                break
        expect(page.locator("#given")).to_contain_text("8")
        expect(page.locator("#forming img")).to_have_count(2)
        page.click("nav [href='#save']")
        page.fill("#out", str(tmp_path / "turned"))
        page.press("#out", "Enter")
        expect(page.locator("#saved")).to_contain_text("was saved")
    turned = cave.load(tmp_path / "turned")
    assert turned.version == flat.version and turned.atlas("ball").shape.why_flat
    assert_faces_rightly(turned)
