"""Each reader, on a small tree that is built here in its data set's published layout."""

import json
import math
import os
import shutil

import numpy as np
import pytest
import trimesh
from PIL import Image
from scipy.io import savemat

from cave.geometry.camera import Camera, Pose
from cave_training.data.masks import read_masks
from cave_training.data.reader import inspect_dataset, read_dataset
from cave_training.data.source import Source
from cave_training.errors import DataError
from cave_training.geometry.volumes import make_volumes
from cave_training.learners.registry import load_recipe
from tests.support.photos import blobs
from tests.support.servers import command

VIEW = {"azimuth": 350.0, "elevation": 10.0, "theta": -3.0, "distance": 4.0, "px": 40.0, "py": 30.0}
VIEW |= {"focal": 1, "viewport": 3000, "azimuth_coarse": 0, "elevation_coarse": 15}


@pytest.fixture
def put(tmp_path):
    def put(name, content=None):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            blobs(len(list(tmp_path.rglob("*")))).save(path, "JPEG")
        elif path.suffix == ".mat" and not isinstance(content, str):
            savemat(path, {"record": {"objects": structs(content)}})
        elif path.suffix == ".npz":
            np.savez(path, **content)
        else:
            path.write_text(content)
        return path

    return put


def structs(entries):
    return np.array([tuple(e.values()) for e in entries], [(key, object) for key in entries[0]])


def thing(name, viewpoint=VIEW, bbox=(11, 6, 70, 50)):
    return {"class": name, "bbox": np.uint8(bbox), "cad_index": 1, "viewpoint": viewpoint}


@pytest.fixture
def pascal3d(put, tmp_path):
    root = "p3d/PASCAL3D+_release1.1"
    for stem in ("n1", "n2", "n3"):
        put(f"{root}/Images/car_imagenet/{stem}.JPEG")
    blobs(77).convert("L").save(tmp_path / root / "Images/car_imagenet/n3.JPEG", "JPEG")
    put(f"{root}/Annotations/car_imagenet/n1.mat", [thing("car"), thing("bus"), thing("person")])
    put(f"{root}/Annotations/car_imagenet/n2.mat", [thing("car", VIEW | {"distance": 0})])
    put(f"{root}/Annotations/car_imagenet/n3.mat", [thing("car", np.empty((0, 0)))])
    put(f"{root}/Image_sets/car_imagenet_train.txt", "n1\r\nn3\r\n")
    put(f"{root}/Image_sets/car_imagenet_val.txt", "n2\n\n")
    photo = put(f"{root}/Images/car_pascal/2008_1.jpg")
    shutil.copy(photo, put(f"{root}/Images/bus_pascal/2008_1.jpg"))
    for name in ("car", "bus"):
        both = [thing("car"), thing("bus", VIEW | {"viewport": 2000}, (1, 1, 30, 30))]
        put(f"{root}/Annotations/{name}_pascal/2008_1.mat", both)
    put(f"{root}/PASCAL/VOCdevkit/VOC2012/ImageSets/Main/train.txt", "2008_1\n")
    for number, size in enumerate([(0.4, 0.8, 0.2), (0.4, 0.9, 0.3)], 1):
        put(f"{root}/CAD/car/0{number}.off", trimesh.creation.box(size).export(file_type="off"))
    return tmp_path / root


def test_pascal3d(pascal3d):
    dataset = read_dataset(pascal3d.parent)  # the folder that the archive was unpacked in
    bus, fine, coarse, bare, car = dataset.objects
    assert (dataset.layout, fine.box, fine.photo.split) == ("Pascal3D+", (10, 5, 70, 50), "train")
    assert fine.camera == Camera(Pose(350, 10, -3), 4, 40, 30) and not fine.rough
    assert (coarse.pose, coarse.rough, coarse.photo.split) == (Pose(0, 15), True, "val")
    assert bare.pose is None and bus.camera.distance == 6 and bus.photo == car.photo
    assert list(dataset.ignored.values()) == [[(10, 5, 70, 50)]] and "1 objects" in dataset.notes[0]
    extents = np.ptp(make_volumes(dataset, load_recipe("quick"))[1].positions, axis=0)
    assert extents == pytest.approx([0.4, 0.9, 0.3], rel=0.03)
    assert len(read_dataset(Source(pascal3d, subset="imagenet")).objects) == 3
    with pytest.raises(DataError, match="no subset 'flickr'"):
        read_dataset(Source(pascal3d, subset="flickr"))


def test_every_fault_is_listed_and_none_is_skipped_unasked(pascal3d, put, tmp_path):
    (pascal3d / "Annotations/car_imagenet/n1.mat").write_text("oops")
    (pascal3d / "Annotations/car_imagenet/n2.mat").unlink()
    (pascal3d / "Images/car_imagenet/n3.JPEG").write_bytes(b"\xff\xd8\xff")
    with pytest.raises(DataError, match=r"n1\.mat.*n2\.mat.*n3\.mat, object 1"):
        read_dataset(pascal3d)
    kept = read_dataset(Source(pascal3d, skip_bad=True))
    assert len(kept.objects) == 2 and sum("Skipped" in note for note in kept.notes) == 3
    result = command("cave-train", "check", pascal3d, cwd=tmp_path)
    assert result.returncode == 1 and len(result.stderr.splitlines()) == 3
    with Image.open(tmp_path / "contact-sheet.jpg") as sheet:
        red, _, blue = np.asarray(sheet, int).transpose(2, 0, 1)
    assert (red - blue > 200).sum() > 100  # the front of a volume


def test_occluded_pascal3d_takes_its_viewpoints_from_the_original(pascal3d, put, tmp_path):
    put("occ/images/carFGL2_BGL2/n1.JPEG")
    mask, hidden = np.full((32, 48), 6, np.uint8), np.zeros((64, 96), bool)
    mask[4:20, 6:30], hidden[:10] = 250, True
    content = {"box": [5, 50, 10, 70, 64, 96], "mask": mask, "occluder_mask": hidden}
    put("occ/annotations/carFGL2_BGL2/n1.npz", content)
    (alone,) = read_dataset(tmp_path / "occ").objects
    assert (alone.box, alone.pose, alone.tags) == ((10, 5, 70, 50), None, (("level", "FGL2_BGL2"),))
    masks = read_masks(alone)
    assert (masks.whole.sum(), masks.occluder.sum()) == (32 * 48, 960)
    (posed,) = read_dataset(Source(tmp_path / "occ", pascal3d=pascal3d)).objects
    assert (posed.label, posed.pose, posed.photo.split) == ("car", Pose(350, 10, -3), "test")


def test_ood_cv(put, tmp_path):
    put("images/car/a.JPEG")
    put("annotations/car/a.mat", [thing("bus"), thing("car", bbox=(1, 1, 20, 20))])
    put("lists/car_weather.txt", "a 1\n")
    (item,) = read_dataset(tmp_path).objects
    assert (item.label, item.box, item.tags) == ("car", (0, 0, 20, 20), (("nuisance", "weather"),))
    put("lists/car_shape.txt", "a 2\n")
    with pytest.raises(DataError, match=r"car_shape\.txt, line 1.*no object 2"):
        read_dataset(tmp_path)


def test_ood_cv_counts_each_object_once_and_no_training_list(put, tmp_path):
    put("images/car/a.JPEG")
    put("annotations/car/a.mat", [thing("car"), thing("car", bbox=(1, 1, 20, 20))])
    put("lists/car_weather.txt", "a 1\n"), put("lists/car_all.txt", "a 0\na 1\n")
    put("lists/TrainSet.txt", "n02690373_16\n")
    dataset = read_dataset(tmp_path)
    assert [(o.box[0], o.tags[0][1]) for o in dataset.objects] == [(0, "weather"), (10, "all")]
    assert "TrainSet.txt" in dataset.notes[0]
    assert len(read_dataset(Source(tmp_path, "all")).objects) == 2


def test_the_ood_cv_challenge_has_radians(put, tmp_path):
    for part, name in (("train", "a"), ("iid_test", "b.jpg"), ("nuisances/pose", "c")):
        put(f"{part}/Images/car/{name[0]}.jpg")
        header = "imgs,labels,azimuth,elevation,theta,distance"
        put(f"{part}/labels.csv", f"{header}\n{name},car,{math.pi},{math.pi / 4},0,5\n")
    objects = read_dataset(tmp_path).objects
    assert [(o.photo.split, dict(o.tags)["nuisance"]) for o in objects] == [
        ("train", "train"), ("test", "iid_test"), ("test", "pose"),
    ]  # fmt: skip
    assert {item.pose for item in objects} == {Pose(180, 45)}


def test_imagenet3d_runs_no_code_from_its_pickles(put, tmp_path):
    entry = {"azimuth": np.float64(math.pi / 2), "elevation": 0.0, "theta": 0.0, "distance": 4.0}
    entry |= {"px": 40, "py": 30, "viewport": 2000, "bbox": np.array([10.0, 5, 70, 50])}
    entry |= {"cad_index": 1, "class": "fire_truck", "ignore": False}
    put("images/fire_truck/a.JPEG")
    put("annotations/fire_truck/a.npz", {"annotations": [entry, entry | {"ignore": True}]})
    put("lists/fire_truck_imagenet_train.txt", "a")
    dataset = read_dataset(tmp_path)
    (item,) = dataset.objects
    assert (item.label, item.box, len(dataset.ignored)) == ("fire_truck", (10, 5, 70, 50), 1)
    assert item.camera == Camera(Pose(90, 0), 6, 40, 30)

    put("annotations/fire_truck/a.npz", {"annotations": [entry | {"elevation": math.radians(345)}]})
    assert read_dataset(tmp_path).objects[0].pose.elevation == pytest.approx(-15)

    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    put("annotations/fire_truck/a.npz", {"annotations": [{"bbox": MakesAFolder()}]})
    with pytest.raises(DataError, match=r"a\.npz.*mkdir"):
        read_dataset(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_pascal_part_on_its_real_files(voc, tmp_path):
    shutil.copytree(
        voc / "pascal-part",
        tmp_path / "Annotations_Part",
        ignore=lambda _, names: [n for n in names if n.endswith(".jpg")],
    )
    with pytest.raises(DataError, match="VOC2010"):
        read_dataset(tmp_path)
    (tmp_path / "VOCdevkit/VOC2010").mkdir(parents=True)
    (tmp_path / "VOCdevkit/VOC2010/JPEGImages").symlink_to(voc / "pascal-part")
    dataset = read_dataset(tmp_path)
    assert len(read_dataset(voc / "pascal-part").objects) == len(dataset.objects)
    assert len(dataset.by_photo) == 8 and "table" not in dataset.classes
    found = [read_masks(item) for item in dataset.objects]
    assert sum(masks.source == "parts" for masks in found) >= 8
    for item, masks in zip(dataset.objects, found, strict=True):
        assert masks.source != "box" and Image.fromarray(masks.whole).getbbox() == item.box


def coco(*names, **changes):
    images = [{"id": i, "file_name": n, "width": 96, "height": 64} for i, n in enumerate(names)]
    boxes = [
        {"id": 7, "image_id": 0, "category_id": 3, "bbox": [10, 5, 60, 45]} | changes,
        {"id": 8, "image_id": 0, "category_id": 3, "bbox": [0, 0, 9, 9], "iscrowd": 1},
    ]
    kinds = [{"id": 3, "name": "kettle"}]
    return json.dumps({"images": images, "annotations": boxes, "categories": kinds})


@pytest.mark.parametrize(
    ("labels", "photos"),
    [("annotations/instances_{}2017.json", "{}2017"), ("{}/_annotations.coco.json", "{}")],
)
def test_coco_with_a_file_for_each_split(put, tmp_path, labels, photos):
    for split in ("train", "val"):
        put(
            labels.format(split), coco(*(put(f"{photos.format(split)}/{n}.jpg").name for n in "ab"))
        )
    dataset = read_dataset(tmp_path)
    assert [(o.label, o.box, o.photo.split) for o in dataset.objects] == [
        ("kettle", (10, 5, 70, 50), split) for split in ("train", "val")
    ]
    assert (len(dataset.backgrounds), len(dataset.ignored)) == (2, 2)


def test_coco_faults_name_the_annotation(put):
    put("images/a.jpg")
    assert len(read_dataset(put("labels.json", coco("a.jpg"))).objects) == 1
    with pytest.raises(DataError, match="annotation 7: its category_id, 4"):
        read_dataset(put("labels.json", coco("a.jpg", category_id=4)))
    with pytest.raises(DataError, match="labelled at 64×64 px, but upright it is 96×64"):
        read_dataset(put("labels.json", coco("a.jpg").replace("96", "64")))
    with pytest.raises(DataError, match=r"labels\.json"):
        read_dataset(put("labels.json", "{"))


def test_class_folders(put, tmp_path):
    for name in ("car/a.JPG", "car/more/b.jpeg", "train/c.jpg", "_background/d.jpg"):
        put(name)
    for name in (
        "car/.DS_Store",
        "car/._a.JPG",
        "car/Thumbs.db",
        "__MACOSX/car/a.jpg",
        "notes.txt",
    ):
        put(name, "x")
    dataset = read_dataset(tmp_path)
    assert [item.label for item in dataset.objects] == ["car", "car", "train"]
    assert len(dataset.backgrounds) == 1 and dataset.notes[0].startswith("1 .txt files")
    put("loose.jpg")
    shutil.copy(tmp_path / "car/a.JPG", tmp_path / "train/twin.jpg")
    loose, twin = inspect_dataset(Source(tmp_path))[1]
    assert "loose.jpg: it is in no class" in loose and "also 'car'" in twin


def test_class_folders_under_splits(put, tmp_path):
    for name in ("train/car/a.jpg", "train/train/b.jpg", "Valid/car/c.jpg"):
        put(f"unzipped/{name}")
    found = {(o.label, o.photo.split) for o in read_dataset(tmp_path).objects}
    assert found == {("car", "train"), ("train", "train"), ("car", "val")}


def test_an_unknown_layout_says_what_is_known(put, tmp_path):
    put("a.jpg")
    with pytest.raises(DataError, match="folder of photos for each class"):
        read_dataset(tmp_path)
