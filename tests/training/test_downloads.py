"""Data as it is downloaded: what is read, and that each piece of advice works."""

import base64
import json
import re
import shlex
import time
import zipfile
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw

from cave_training import checking
from cave_training.data.formats.names import Names
from cave_training.data.formats.shapes import unpacked_runs
from cave_training.data.masks import read_masks
from cave_training.data.reader import read_dataset
from cave_training.data.source import Source
from cave_training.errors import DataError
from tests.support.photos import blobs, encode

SIZE, KINDS = (80, 60), ["cap", "nut"] * 4
EVEN = {("cap", "train"): 4, ("nut", "train"): 4}
PATCH = np.zeros(SIZE[::-1], bool)
PATCH[10:40, 20:50] = True
RING = PATCH.copy()
RING[20:30, 30:40] = False


def saved(picture, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    picture.save(path)


def photos(root, form, first=0):
    for n, kind in enumerate(KINDS):
        saved(blobs(first + n, SIZE), root / form.format(n=n, kind=kind, half=n // 4))
    return root


def masks(root, form, on=255, off=0, which=range(8)):
    for n in which:
        values = np.where(PATCH[..., None], np.atleast_1d(on), np.atleast_1d(off)).squeeze()
        name = form.format(n=n, kind=KINDS[n], half=n // 4)
        saved(Image.fromarray(values.astype(np.uint8)), root / name)
    return root


def table(path, header, form, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = (form.format(n=n, kind=kind) for n, kind in enumerate(KINDS))
    path.write_text("\n".join([header, *rows]), encoding)
    return path


def census(data, **flags):
    return Counter((o.label, o.photo.split) for o in read_dataset(Source(data, **flags)).objects)


def following(data, *names):
    """Read the data with the first value that its refusal gives for each of these flags."""
    with pytest.raises(DataError) as refusal:
        read_dataset(data)
    flags = {}
    for name in names:
        found = re.findall(rf"--{name} ('[^']*'|[^\s,]+)", str(refusal.value))
        values = [shlex.split(each)[0] for each in found[: 1 + (name == "column")]]
        flags[name.replace("-", "_")] = values[0] if name in ("layout", "class-from") else values
    return census(data, **flags)


@pytest.mark.parametrize(
    ("form", "on", "off"),
    [
        ("{kind}/maps/{n}-map.png", 255, 0),
        ("{kind}/alpha_{n}.png", 255, 0),
        ("{kind}/{n}b.bmp", 1, 0),
        ("silhouettes/{n}.png", 255, 0),
        ("{kind}/{n}.png", 1, 2),
        ("{kind}/{n}_mask.png", (253, 231, 36), (68, 1, 84)),
    ],
)
def test_a_mask_is_told_by_its_pixels_and_its_twin(tmp_path, form, on, off):
    found = read_dataset(masks(photos(tmp_path, "{kind}/{n}.jpg"), form, on, off))
    assert Counter((o.label, o.photo.split) for o in found.objects) == EVEN
    assert all(np.array_equal(read_masks(item).whole, PATCH) for item in found.objects)
    red, green, blue = np.asarray(checking.contact_sheet(found, None), int)[110, 80]
    assert min(red, blue) > 127 >= green


def test_sketches_that_share_the_photos_numbers_are_a_class(tmp_path):
    for n in range(4):
        saved(blobs(n, SIZE), tmp_path / f"photo/{n}.png")
        ImageDraw.Draw(sketch := Image.new("L", SIZE, 255)).circle((30 + 5 * n, 30), 20, outline=0)
        saved(sketch, tmp_path / f"sketch/{n}.png")
    assert census(tmp_path) == {("photo", "train"): 4, ("sketch", "train"): 4}


def test_dev_and_eval_are_splits(tmp_path):
    for number, name in enumerate(["train", "dev", "eval"]):
        photos(tmp_path / name, "{kind}/{n}.jpg", 10 * number)
    assert census(tmp_path) == {(k, s): 4 for k in KINDS for s in ("train", "val", "test")}


def test_advice_for_one_classs_test_folder(tmp_path):
    saved(blobs(20, SIZE), photos(tmp_path, "{kind}/{n}.jpg") / "cap_test/a.jpg")
    assert following(tmp_path, "splits", "relabel") == EVEN | {("cap", "test"): 1}


@pytest.mark.parametrize("name", ["holdout", "unseen"])
def test_advice_for_a_split_of_an_unknown_name(tmp_path, name):
    photos(photos(tmp_path, "train/{kind}/{n}.jpg"), name + "/{kind}/{n}.jpg", 10)
    assert following(tmp_path, "splits") == EVEN | {(kind, "test"): 4 for kind in KINDS}


def test_advice_for_a_folder_of_photos_whose_name_the_classes_use_too(tmp_path):
    photos(photos(tmp_path, "train/{kind}/images/{n}.jpg"), "val/images/{n}.jpg", 10)
    assert following(tmp_path, "ignore") == EVEN


def test_advice_for_classes_in_the_names_beside_a_list_of_no_known_format(tmp_path):
    table(photos(tmp_path, "images/{kind}_{n}.jpg") / "annotations/list.xml", "<a/>", "")
    assert following(tmp_path, "class-from", "ignore") == EVEN


def test_advice_for_a_table_keeps_the_masks(tmp_path):
    masks(photos(tmp_path, "part{half}/p{n}.jpg"), "seg/p{n}_segmentation.png")
    table(tmp_path / "metadata.csv", "lesion,scan,dx", "L{n},p{n},{kind}")
    assert following(tmp_path, "column") == EVEN
    found = read_dataset(Source(tmp_path, column=["image=scan", "class=dx"]))
    assert all(np.array_equal(read_masks(item).whole, PATCH) for item in found.objects)


@pytest.mark.parametrize("listed", [False, True])
def test_advice_for_masks_of_another_size(tmp_path, listed):
    data = masks(photos(tmp_path, "{kind}/{n}.jpg"), "masks/{kind}/{n}.png")
    saved(Image.fromarray(PATCH[::2, ::2]), data / "masks/cap/0.png")
    if listed:
        row = "{kind}/{n}.jpg,{kind},masks/{kind}/{n}.png"
        data = table(data / "a.csv", "image,class,mask", row)
    with pytest.raises(DataError, match=r"--ignore masks$"):
        read_masks(read_dataset(data).objects[0])
    found = read_dataset(Source(data, ignore=["masks"]))
    assert [read_masks(item).source for item in found.objects] == ["box"] * 8


@pytest.mark.parametrize("name", ["test.txt", "trainval.txt", "fold1.txt"])
def test_a_list_of_a_few_numbered_photos_stops_the_run(tmp_path, name):
    photos(photos(tmp_path, "{kind}/1{n}.jpg"), "{kind}/2{n}.jpg", 10)
    (tmp_path / name).write_text("\n".join(f"{KINDS[n]}/1{n}" for n in range(5)))
    assert following(tmp_path, "ignore") == {(kind, "train"): 8 for kind in KINDS}


def test_advice_where_only_the_masks_tell_good_from_bad(tmp_path):
    masks(photos(tmp_path, "item{half}/{n}.jpg"), "item{half}/{n}_label.bmp", on=0)
    masks(tmp_path, "item{half}/{n}_label.bmp", which=(1, 6))
    assert following(tmp_path, "layout") == {("good", "train"): 6, ("defect", "train"): 2}


@pytest.mark.parametrize("form", ["{kind}7__{n}.png", "images/{kind}.{n}.jpg", "{n}_{kind}.jpg"])
def test_advice_for_classes_in_the_names(tmp_path, form):
    found = following(photos(tmp_path, form), "class-from")
    assert {(name.rstrip("7"), split): n for (name, split), n in found.items()} == EVEN


def test_advice_for_columns_of_other_names(tmp_path):
    data = table(photos(tmp_path, "{n}.jpg") / "a.csv", "row,Befund,Datei", "{n},{kind},{n}.jpg")
    assert following(data, "column") == EVEN


@pytest.mark.parametrize(
    ("name", "header", "form"),
    [("cap/results.csv", "case,grade", "{n},b"), ("gt.txt", "", "{kind}"), ("nut/1.json", "", "")],
)
def test_a_file_that_may_hold_labels_stops_the_run_until_it_is_ignored(
    tmp_path, name, header, form
):
    table(photos(tmp_path, "{kind}/{n}.jpg") / name, header, form)
    (tmp_path / "labels.txt").write_text("cap\nnut\n")
    assert following(tmp_path, "ignore") == EVEN


@pytest.mark.parametrize(
    ("place", "written"),
    [("splits/a.csv", "data/img/00{n}.jpg"), ("data/meta/a.csv", "00{n}.jpg"), ("a.csv", "{n}")],
)
def test_a_tables_photos_and_masks_are_found(tmp_path, place, written):
    masks(photos(tmp_path, "data/img/00{n}.jpg"), "data/masks/00{n}.png")
    row = f"{written},{{kind}},{written.replace('img', 'masks').replace('jpg', 'png')}"
    found = read_dataset(table(tmp_path / place, "image,label,mask", row))
    assert [item.photo.path.stem for item in found.objects] == [f"00{n}" for n in range(8)]
    assert [dict(item.masks)["mask"].name for item in found.objects] == [
        f"00{n}.png" for n in range(8)
    ]


def test_many_namesakes_are_told_apart_quickly():
    files = [Path(f"/data/case{n}/scan.png") for n in range(5000)]
    names, start = Names(files), time.process_time()
    assert [
        names.find(f"C:/x/case{n}/scan.png", Path("/data/a.csv"))[0] for n in range(5000)
    ] == files
    assert time.process_time() - start < 5  # Comparing each with all takes minutes.


def test_voc_lists_with_folders(tmp_path):
    photos(tmp_path, "JPEGImages/day{half}/{n}.jpg")
    box = "<bndbox><xmin>5</xmin><ymin>5</ymin><xmax>50</xmax><ymax>40</ymax></bndbox>"
    for n, kind in enumerate(KINDS):
        text = f"<annotation><object><name>{kind}</name>{box}</object></annotation>"
        table(tmp_path / f"Annotations/day{n // 4}/{n}.xml", text, "")
    table(tmp_path / "ImageSets/Main/train.txt", "", "day0/{n}")
    table(tmp_path / "ImageSets/Main/val.txt", "", "day1\\{n}.jpg")
    assert census(tmp_path) == {(kind, split): 2 for kind in KINDS for split in ("train", "val")}


def test_relabel_tells_capitals_from_small_letters(tmp_path):
    data = table(photos(tmp_path, "{n}.jpg") / "a.csv", "image,class", "{n}.jpg,{kind}")
    data.write_text(data.read_text().replace("nut", "CAP"))
    assert census(data, relabel=["CAP=nut"]) == EVEN


def test_labelmes_groups_masks_and_void(tmp_path):
    ring = base64.b64encode(encode(Image.fromarray(RING[10:40, 20:50]))).decode()
    shapes = [
        ("cap", 0, "rectangle", [[0, 0], [9, 9]]),
        ("cap", 0, "circle", [[70, 50], [70, 55]]),
        ("nut", 0, "mask", [[20, 10], [49, 39]]),
        ("__ignore__", None, "rectangle", [[60, 0], [70, 10]]),
    ]
    keys = "label", "group_id", "shape_type", "points"
    shapes = [dict(zip(keys, each, strict=True), mask=ring) for each in shapes]
    saved(blobs(0, SIZE), tmp_path / "a.jpg")
    (tmp_path / "a.json").write_text(json.dumps({"shapes": shapes, "imagePath": "a.jpg"}))
    cap, nut = (found := read_dataset(tmp_path)).objects
    assert cap.box == (0, 0, 75, 55) and not read_masks(cap).whole[30, 40]
    assert (read_masks(nut).whole != RING).mean() < 0.03 and not read_masks(nut).whole[25, 36]
    assert list(found.ignored.values()) == [[(60, 0, 70, 10)]]


def runs_of(mask):
    edges = np.flatnonzero(np.diff(mask.ravel(), prepend=False, append=not mask.ravel()[-1]))
    return np.diff(edges, prepend=0).tolist()


def test_cvats_masks_and_ellipses(tmp_path):
    saved(blobs(0, SIZE), tmp_path / "a.jpg")
    runs = ", ".join(map(str, runs_of(RING[10:40, 20:50])))
    mask = f'<mask label="nut" rle="{runs}" left="20" top="10" width="30" height="30"/>'
    oval = '<ellipse label="cap" cx="40" cy="30" rx="20" ry="10" rotation="90"/>'
    text = f'<annotations><image name="a.jpg">{mask}{oval}</image></annotations>'
    nut, cap = read_dataset(table(tmp_path / "annotations.xml", text, "")).objects
    assert nut.box == (20, 10, 50, 40) and (read_masks(nut).whole != RING).mean() < 0.03
    assert cap.box == pytest.approx((30, 10, 50, 50), abs=1)


def test_cocos_own_folder_and_its_run_lengths(tmp_path):
    assert unpacked_runs("52103J") == [
        5,
        2,
        1,
        2,
        4,
        -4,
    ]  # From the fourth on, they are differences.
    images = [{"id": n, "file_name": f"{n}.jpg"} for n in range(8)]
    mask = {"size": SIZE[::-1], "counts": runs_of(RING.T)}
    rows = [{"image_id": n, "category_id": n % 2, "segmentation": mask} for n in range(8)]
    kinds = [{"id": n, "name": KINDS[n]} for n in range(2)]
    files = {"instances": {"categories": kinds, "annotations": rows}, "captions": {}}
    for name, content in files.items():
        text = json.dumps({"images": images} | content)
        table(tmp_path / f"annotations/{name}_train2017.json", text, "")
    found = read_dataset(photos(tmp_path, "train2017/{n}.jpg")).objects
    assert len(found) == 8 and (read_masks(found[0]).whole != RING).mean() < 0.03


@pytest.mark.parametrize("place", ["train/nut", "test/cap"])
def test_a_copy_that_was_saved_again_is_refused_but_not_one_with_a_defect(tmp_path, place):
    photos(tmp_path, "train/{kind}/{n}.png")
    saved(copy := blobs(0, SIZE), path := tmp_path / place / "copy.jpg")
    with pytest.raises(DataError, match=r"the same picture is .*0\.png"):
        read_dataset(tmp_path)
    assert sum(census(tmp_path, skip_bad=True).values()) == 8
    ImageDraw.Draw(copy).circle(
        (40, 30), 2, "black" if sum(copy.getpixel((40, 30))) > 380 else "white"
    )
    saved(copy, path)
    assert sum(census(tmp_path).values()) == 9


def test_white_shapes_on_transparency_are_a_problem(tmp_path):
    shape = np.full((*PATCH.shape, 4), 255, np.uint8) * PATCH[..., None]
    saved(Image.fromarray(shape), photos(tmp_path, "{kind}/{n}.jpg") / "cap/icon.png")
    with pytest.raises(DataError, match=r"icon\.png: the photo is blank"):
        read_dataset(tmp_path)


@pytest.mark.parametrize(
    ("encoding", "name"), [("cp1251", "кошка"), ("cp932", "良品"), ("gbk", "合格")]
)
def test_a_class_in_another_code_page_is_refused(tmp_path, encoding, name):
    data = table(
        photos(tmp_path, "{n}.jpg") / "a.csv", "image,class", f"{{n}}.jpg,{name}{{kind}}", encoding
    )
    with pytest.raises(DataError, match="UTF-8"):
        read_dataset(data)
    assert len(census(table(data, "image,class", "{n}.jpg,Größe maçã {kind}", "cp1252"))) == 2


def test_a_zips_names_are_utf_8_without_their_flag(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w") as book:
        for n, kind in enumerate(KINDS):
            book.writestr(f"{kind}/{n}.png", encode(blobs(n, SIZE)))
    path.write_bytes(path.read_bytes().replace(b"nut/", "丸/".encode()))
    assert census(path) == {("cap", "train"): 4, ("丸", "train"): 4}


def test_the_studios_decisions_beside_the_photos_are_not_taken_for_labels(tmp_path):
    decisions = [{"do": "drop", "photo": {"path": f"cap/{n}.jpg"}} for n in (0, 2, 4)]
    file = photos(tmp_path, "{kind}/{n}.jpg") / "review.json"
    file.write_text(json.dumps({"version": 1, "decisions": decisions}, indent=2))
    assert census(tmp_path) == EVEN
    file.write_text(json.dumps({"version": 1, "items": decisions}))
    assert following(tmp_path, "ignore") == EVEN
