"""Part labels: reading them, laying them on cells, and giving them to concepts and Gaussians."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from cave import Box
from cave.geometry.camera import Camera, Pose
from cave_training.data.dataset import Keypoint, Object, Part, PhotoFile
from cave_training.data.reader import read_dataset
from cave_training.data.source import Source
from cave_training.errors import DataError
from cave_training.geometry.alignment import Alignment
from cave_training.geometry.anatomy import REST, UNKNOWN, Anatomy
from cave_training.geometry.meshes import flat_mesh
from cave_training.geometry.shapes import built_in_mesh
from cave_training.learners.registry import load_recipe
from cave_training.learners.volumes.losses import BoxLoss
from cave_training.learners.volumes.parts import Parts, nearest_parts, share_out
from cave_training.learners.volumes.views import View
from tests.support.photos import blobs

SCENE = PhotoFile(Path("a.png"), (400, 300), "", "train")
SIDE_ON = Camera(Pose(90, 0), 8, 200, 150)  # the front is to the left, and a unit is 375 px
CAR = Object(SCENE, "car", Box(25, 100, 375, 200), SIDE_ON.pose, SIDE_ON)


@pytest.fixture
def data(tmp_path):
    for number, name in enumerate("abc"):
        blobs(number, (100, 80)).save(tmp_path / f"{name}.png")
    rows = "a.png,car,0,0,40,40\n\nmissing.png,car,0,0,9,9\na.png,bus,50,0,100,80\nb.png,car,,,,\n"
    (tmp_path / "objects.csv").write_text("image,class,x0,y0,x1,y1\n" + rows)
    return tmp_path


def read(path, **options):
    return read_dataset(Source(path, skip_bad=True, **options))


def test_parts_and_keypoints_find_their_objects_past_blank_and_bad_rows(data):
    (data / "parts.csv").write_text("Object;Part;x0;y0;x1;y1\n2;Front_Door;60;10;70;50\n")
    (data / "keypoints.csv").write_text("image,keypoint,x,y\na.png,hub,9,8.5\na.png,hub,90,8\n")
    car, bus, other = read(data).objects
    assert (car.parts, bus.parts) == ((), (Part("front door", Box(60, 10, 70, 50)),))
    assert [o.keypoints for o in (car, bus, other)] == [(("hub", 9, 8.5),), (("hub", 90, 8),), ()]


def test_a_mask_gives_its_part_and_no_other_pixels(data):
    values = np.zeros((80, 100), np.uint8)
    values[10:50, 10:50], values[20:40, 20:40] = 1, 2
    Image.fromarray(values).save(data / "m.png")
    (data / "parts.csv").write_text("image,part,mask,value\nb.png,tyre,m.png,1\n")
    item = read(data).objects[2]
    assert item.parts[0].box == (10, 10, 50, 50)
    labels, _ = Anatomy([item], flat_mesh()).label(item, np.array([[12.0, 30], [30, 30]]), 4)
    assert labels.tolist() == [0, REST]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("object,part,x0,y0,x1,y1\n0,door,80,60,99,79\n", "lie off their objects"),
        ("sku,price\n1,2\n", "it needs the columns part and image or object"),
        ("object,part,x0,y0,x1,y1\n0,door,1,2,x,4\n", "line 2: x1 is 'x'"),
        ("object,part,x0,y0,x1,y1\n0.5,door,1,2,3,4\n", "give a row, from 0"),
        ("object,part,x0,y0,x1,y1\n9,door,1,2,3,4\n", "objects that were not read"),
    ],
)
def test_parts_that_cannot_be_used_are_told(data, text, words):
    (data / "parts.csv").write_text(text)
    found = read(data)
    assert words in " ".join(found.notes) and not any(item.parts for item in found.objects)


def test_the_rows_of_objects_csv_do_not_number_another_file(data):
    (data / "some.csv").write_text("image,class\nb.png,car\n")
    (data / "parts.csv").write_text("object,part,x0,y0,x1,y1\n0,door,1,2,30,30\n")
    assert read(data / "some.csv").objects[0].parts == ()


def test_real_pascal_part_files_name_their_parts(voc):
    names = {p.name for item in read_dataset(voc / "pascal-part").objects for p in item.parts}
    assert "wheel" in names and not any("_" in name or name.endswith("side") for name in names)


def test_background_folders_keep_their_kind_and_their_splits(data):
    for number, name in enumerate(("things/train/a", "things/val/b", "pets/c")):
        (data / name).parent.mkdir(parents=True)
        blobs(10 + number, (40, 40)).save(data / f"{name}.png")
    found = read(data, background=(data / "things", data / "pets", data / "pets")).backgrounds
    kinds = [(photo.origin, photo.split) for photo in found]
    assert kinds == [("things", "train"), ("things", "val"), ("pets", "train")]
    with pytest.raises(DataError, match="nowhere is not a folder"):
        read(data, background=(data / "nowhere",))
    (data / "pets/copy.png").write_bytes((data / "a.png").read_bytes())
    assert "this is background, but also" in " ".join(read(data, background=(data / "pets",)).notes)


def test_labels_come_before_the_mesh_and_say_where_a_part_is_not():
    wheel, whole = Part("wheel", Box(180, 160, 220, 200)), Part("body", CAR.box)
    labelled = replace(CAR, parts=(whole, wheel))
    anatomy = Anatomy([labelled], built_in_mesh("car"))
    assert "body" not in anatomy.names
    points = np.array([[91.0, 173], [200, 180], [200, 120], [10, 10]])  # hub, label, glass, sky

    def names(item):
        labels, sureness = anatomy.label(item, points, 7)
        return [anatomy.names[n] if n >= 0 else n for n in labels[:3]], sureness[3]

    assert names(labelled) == ([REST, "wheel", "window"], 0)
    assert names(replace(CAR, camera=None)) == ([UNKNOWN] * 3, 0)
    assert names(CAR)[0][::2] == ["wheel", "window"]
    on, judged, _ = anatomy.locate(labelled, points)
    assert on[:, anatomy.names.index("wheel")].tolist() == [False, True, False, False]
    assert judged.all() and not anatomy.locate(CAR, points).judged[anatomy.names.index("wheel")]


def test_keypoints_name_parts_where_no_mesh_does():
    points = Keypoint("left_eye", 100, 120), Keypoint("Right Eye 2", 300, 120)
    anatomy = Anatomy([item := replace(CAR, keypoints=points)], flat_mesh())
    labels, _ = anatomy.label(item, np.array([[105.0, 120], [200, 120], [300, 125]]), 7)
    assert anatomy.names == ["eye"] and labels.tolist() == [0, REST, 0]


def test_keypoints_are_placed_in_3d_and_bend_the_shape_to_an_object():
    places = np.array([[0.2, -0.3, 0], [-0.2, 0.3, 0], [0, 0, 0.2], [0, 0.1, -0.2]])

    def seen(azimuth, shape=places):
        camera = Camera(Pose(azimuth, 15), 8, 200, 150)
        points = [Keypoint(str(n), *pixel) for n, pixel in enumerate(camera.project(shape))]
        return replace(CAR, camera=camera, keypoints=tuple(points))

    alignment = Alignment([seen(azimuth) for azimuth in range(0, 360, 45)])
    assert np.array(list(alignment.places.values())) == pytest.approx(places, abs=0.01)
    taller = seen(60, places * (1, 1, 1.5))
    between = np.array([[0, 0, 0.1]])
    moved = alignment.to_typical(taller, taller.camera.project(between * 1.5))
    assert moved == pytest.approx(taller.camera.project(between), abs=5)  # from 19 px away


def test_every_part_gets_a_concept_and_some_gaussians():
    assert share_out(np.array([0.8, 0.19, 0.009, 0.001]), 8).tolist() == [5, 2, 1, 0]
    assert share_out(np.array([0.2, 0.5, 0.3]), 2).tolist() == [0, 1, 1]
    nearness = np.array([[9, 0], [9, 1], [9, 3], [9, 2], [9, 4]], float)
    kept = np.array([1, 1, 1, 1, 0], bool)
    assert nearest_parts(nearness, np.array([1, 1]), kept).tolist() == [0, 0, 1, 1, 0]


def test_the_part_loss_by_hand():
    anatomy = Anatomy([replace(CAR, parts=(Part("eye", Box(50, 110, 70, 130)),))], flat_mesh())
    parts = Parts([anatomy], load_recipe("dino", ["concepts=3"]), 4)
    parts.of_concepts[:] = torch.tensor([0, 0, 1])
    logits = torch.tensor([1.0, 1, 2]).log().expand(1, 3, 3)
    labels, sureness = torch.tensor([[0, REST, UNKNOWN]]), torch.tensor([[1.0, 1, 0]])
    assert parts.loss(logits, torch.tensor([0]), labels, sureness) == pytest.approx(np.log(2))


def test_without_labels_parts_follow_appearance_wherever_it_lies():
    parts = Parts([Anatomy([CAR], flat_mesh())], load_recipe("dino", ["concepts=2"]), 3)
    looks = torch.randint(2, (8, 6, 6), generator=torch.Generator().manual_seed(0))
    patches = torch.eye(3)[looks].permute(0, 3, 1, 2)
    batch = View(*[None] * len(View._fields))._replace(
        label=torch.zeros(8, dtype=torch.long),
        allowed=torch.tensor([True, False]).expand(8, 6, 6, 2),
        parts=torch.full((8, 6, 6), REST),
        sureness=torch.ones(8, 6, 6),
    )
    parts.find_kinds([(batch, patches)])
    labels, _ = parts.labels(batch, patches)
    assert torch.equal(labels, looks) or torch.equal(labels, 1 - looks)


def test_cells_learn_their_own_objects_box_and_serving_reads_it():
    from cave.head.boxes import cell_places

    torch.manual_seed(0)
    learner, places = BoxLoss(), torch.from_numpy(cell_places(6, 6)).flatten(0, 1)
    cells = torch.eye(128)[(places[:, 0] > 0.5).long()][None]
    boxes = torch.tensor([[[0, 0, 0.5, 1, 3], [0.5, 0, 1, 1, 3], [0, 0, 1, 1, 4]]])
    optimiser = torch.optim.Adam(learner.parameters(), 0.01)
    for _ in range(300):
        optimiser.zero_grad()
        learner(cells, places, torch.full((1, 36), 3), boxes).backward()
        optimiser.step()
    corners = learner.served().corners(cells[0].T.reshape(128, 6, 6).numpy())
    assert corners[2, [1, 4]] == pytest.approx(boxes[0, :2, :4].numpy(), abs=0.08)
