"""Masks, as people keep them."""

import json

import numpy as np
import pytest
from PIL import Image

from cave_training.data.masks import read_masks
from cave_training.data.reader import read_dataset
from cave_training.errors import DataError
from tests.support.photos import blobs

MARK = np.zeros((60, 80), np.uint8)
MARK[10:31, 20:41] = 255


def save(root, name, picture):
    (root / name).parent.mkdir(parents=True, exist_ok=True)
    picture.save(root / name)


def marks(root):
    return [(o.label, read_masks(o).whole.sum()) for o in read_dataset(root).objects if o.outlined]


@pytest.mark.parametrize(
    ("photo", "mask"),
    [
        ("{}/Imgs/1.jpg", "{}/Imgs/1.png"),
        ("{}/1.png", "{}/1_mask.png"),
        ("{}/1.jpg", "{}/1_GT.bmp"),
        ("{}/images/1.png", "{}/masks/1.jpg"),
        ("{}/1.jpg", "masks/{}/1.png"),
        ("images/{}/1.jpg", "masks/{}/1.png"),
        ("train/{}/1.png", "ground_truth/{}/1_mask.png"),
    ],
)
def test_a_mask_goes_to_its_photo_and_is_not_one(tmp_path, photo, mask):
    for seed, name in enumerate(("crack", "good")):
        save(tmp_path, photo.format(name), blobs(seed, (80, 60)))
    save(tmp_path, mask.format("crack"), Image.fromarray(MARK))
    dataset = read_dataset(tmp_path)
    assert [item.label for item in dataset.objects] == ["crack", "good"]
    assert marks(tmp_path) == [("crack", 21 * 21)] and "1 photos have a mask" in str(dataset.notes)
    assert "left out" not in str(dataset.notes)


def test_several_masks_add_up_and_a_doubtful_one_is_a_problem(tmp_path):
    for seed, name in enumerate(("crack", "good")):
        save(tmp_path, f"{name}/1.png", blobs(seed, (80, 60)))
    save(tmp_path, "crack/1_mask.png", Image.fromarray(MARK))
    save(tmp_path, "crack/1_mask_1.png", Image.fromarray(np.roll(MARK, 30, axis=1)))
    assert marks(tmp_path) == [("crack", 2 * 21 * 21)]
    save(tmp_path, "masks/1.png", Image.fromarray(MARK))
    with pytest.raises(DataError, match=r"mask of 'crack/1\.png' or 'good/1\.png'"):
        read_dataset(tmp_path)


def test_photos_with_a_masks_name_stay_photos(tmp_path):
    for seed, name in enumerate(("mask/1.png", "no_mask/1.png", "hat/1.jpg", "hat/1.png")):
        save(tmp_path, name, blobs(seed, (80, 60)))
    assert len(read_dataset(tmp_path).objects) == 4


@pytest.mark.parametrize("layout", ["coco", "yolo"])
def test_a_polygon_is_a_mask(tmp_path, layout):
    save(tmp_path, "images/1.jpg", blobs(0, (80, 60)))
    if layout == "coco":
        shape = {"image_id": 1, "category_id": 1, "segmentation": [[20, 15, 40, 15, 20, 45]]}
        content = {"images": [{"id": 1, "file_name": "1.jpg"}], "annotations": [shape]}
        content["categories"] = [{"id": 1, "name": "crack"}]
        (tmp_path / "labels.json").write_text(json.dumps(content))
    else:
        (tmp_path / "classes.txt").write_text("crack")
        (tmp_path / "images/1.txt").write_text("0 0.25 0.25 0.5 0.25 0.25 0.75")
    ((_, area),) = marks(tmp_path)
    assert 300 <= area <= 300 + 86 / 2  # the triangle, and half of the pixels on its edge
