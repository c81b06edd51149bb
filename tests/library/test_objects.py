from dataclasses import replace
from types import SimpleNamespace

import numpy as np
from PIL import Image
from scipy import ndimage

from cave import Box
from cave.head.matching import MatchingHead
from cave.objects import _regions, find_objects
from cave.photos.decoding import Photo
from cave_training.evaluation.detection import judge
from tests.support.photos import MOTORBIKE_BOX, decode, encode, motorbike
from tests.support.servers import assert_problem


def test_regions_are_scipys():
    cells = np.random.default_rng(0).random((20, 30)) < 0.5
    labels, count = ndimage.label(cells)
    assert np.array_equal(list(_regions(cells)), labels == np.arange(1, count + 1)[:, None, None])


def test_cells_that_know_their_objects_box_give_that_box(model):
    """The features are planted: red is the class, and a cell's box is that of its red region."""

    def extractor(image):
        red = image[0, 3::7, 3::7] - image[2, 3::7, 3::7] > 2
        return np.array([red, ~red], np.float32)

    def corners(features):
        labels, _ = ndimage.label(features[0])
        sides = [(x.start, y.start, x.stop, y.stop) for y, x in ndimage.find_objects(labels)]
        return np.array([(0, 0, 0, 0), *sides])[labels] / len(labels)

    extractor.stride, (own, rest) = 7, np.eye(2)[:, None]
    head = replace(MatchingHead.of(["red"], [own], rest), boxes=SimpleNamespace(corners=corners))
    engine = replace(model.engine, extractor=extractor, head=head)
    scene, boxes = (
        Image.new("RGB", (1700, 1100), "white"),
        [Box(90, 70, 700, 480), Box(1000, 640, 1400, 990)],
    )
    for box in boxes:
        scene.paste("red", box)
    whole = engine.read(photo := Photo(scene), Box(0, 0, *scene.size), traceable=False)
    found = [reading.frame.box for reading in find_objects(engine, photo, whole)]
    assert min(ours.overlap(box) for ours, box in zip(found, boxes, strict=True)) > 0.9


def test_two_objects_are_found_and_match_their_own_answers(model):
    scene = Image.new("RGB", (1700, 1100), "white")
    corners = [(40, 30), (900, 560)]
    for corner in corners:
        scene.paste(motorbike(), corner)
    found = model.classify(scene, objects=True).objects
    bikes = sorted((each for each in found if each.label == "motorbike"), key=lambda o: o.box)
    for each, corner in zip(bikes, corners, strict=True):
        assert Box(*np.add(MOTORBIKE_BOX, corner * 2)).holds(np.array(each.box.centre))
        alone = model.classify(scene, box=each.box)
        assert (alone.confidence, alone.concepts) == (each.confidence, each.concepts)
    assert model.classify(Image.new("RGB", (300, 200)), objects=True).objects == ()


def test_objects_are_listed_only_when_asked_for(client, png):
    assert "objects" not in client.post("/classify", content=png).json()
    brief, full = (client.post(f"/{r}?objects=true", content=png) for r in ("classify", "explain"))
    assert brief.json()["objects"] == full.json()["objects"]
    assert set(brief.json()["objects"][0]) == {"box", "label", "confidence", "concepts", "pose"}


def test_a_preview_is_upright_and_small(client):
    exif = Image.Exif()
    exif[274] = 6
    photo = encode(Image.new("RGB", (2048, 1000), "red"), "WEBP", exif=exif)
    assert decode(client.post("/preview", content=photo).content).size == (500, 1024)
    assert_problem(client.post("/preview?box=1,2,30,40", content=photo), 422, "box")
    assert_problem(client.get("/concepts/spoon/examples"), 404, "no example")


def test_finds_are_judged_by_hand():
    car, far, unlabelled = Box(0, 0, 10, 10), Box(50, 50, 60, 60), Box(20, 20, 30, 30)
    found = [
        ("bus", car),
        ("car", Box(0, 0, 10, 5)),
        ("car", car),
        ("car", unlabelled),
        ("car", far),
    ]
    assert judge(found, [("car", car)], [unlabelled]) == [False, True, False, False]
