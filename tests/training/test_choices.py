"""Data that can be read in two ways is refused, and each flag that the refusal offers works."""

import io
import json
import re
import shlex
import shutil
import tarfile
import zipfile
from collections import Counter

import openpyxl
import pytest
from PIL import Image, ImageDraw

from cave_training.data.formats import archives
from cave_training.data.reader import read_dataset
from cave_training.data.source import Source
from cave_training.errors import DataError
from tests.support.photos import blobs
from tests.support.servers import command

KINDS = ["disc", "tile"] * 4
WHOLE = {"disc train": 4, "tile train": 4}
TESTED = {"disc train": 3, "tile train": 3, "disc test": 1, "tile test": 1}
VALIDATED = {key.replace("test", "val"): count for key, count in TESTED.items()}


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))


def filled(form, n):
    return form.format(
        n=n, kind=KINDS[n % 8], split=("train", "test")[n > 5], held=int(n > 5), id=n % 2
    )


def photos(root, form, numbers=range(8)):
    for n in numbers:
        (path := root / filled(form, n)).parent.mkdir(parents=True, exist_ok=True)
        blobs(n, (80, 60)).save(path)
    return root


def table(path, header, form, last=None):
    rows = [filled(last if last and n == 7 else form, n) for n in range(8)]
    path.write_text("\n".join([*filter(None, [header]), *rows, ""]))
    return path


def flat(root, header, form, last=None):
    return table(photos(root, "{n}.jpg") / "labels.csv", header, form, last)


def read(path, flags=""):
    words, options = shlex.split(flags), {}
    for name, value in zip(words[::2], words[1::2], strict=True):
        name = name[2:].replace("-", "_")
        options[name] = (
            value if name in ("layout", "class_from") else (*options.get(name, ()), value)
        )
    dataset = read_dataset(Source(path, skip_bad=True, **options))
    return Counter(f"{item.label} {item.photo.split}" for item in dataset.objects)


def unpaired_masks(root):
    (root / "gt").mkdir()
    ImageDraw.Draw(mask := Image.new("L", (80, 60))).circle((30, 30), 9, 255)
    mask.save(root / "gt/other.png")
    return photos(root, "{kind}/{n}.jpg")


def scans(root):
    (root / "scan").mkdir()
    (root / "scan/1.dcm").write_bytes(b"DICM")
    return photos(root, "{kind}/{n}.jpg")


def classes(root):
    return photos(root, "{kind}/{n}.jpg")


LESS, ONE_MORE = WHOLE | {"tile train": 3}, {"disc train": 5, "tile train": 3}
DOUBTS = {
    "missing": (
        lambda r: flat(r, "image,label", "{n}.jpg,{kind}", "7.jpg,N/A"),
        "--relabel N/A=",
        LESS,
    ),
    "unsorted": (lambda r: photos(classes(r), "To sort/a.jpg", [9]), "--relabel 'To sort='", WHOLE),
    "real none": (
        lambda r: photos(classes(r), "none/a.jpg", [9]),
        "--relabel none=none",
        WHOLE | {"none train": 1},
    ),
    "number": (
        lambda r: flat(r, "image,label", "{n}.jpg,{id}", "7.jpg,1.0"),
        "--relabel 1.0=1",
        {"0 train": 4, "1 train": 4},
    ),
    "spelling": (
        lambda r: flat(r, "image,label", "{n}.jpg,a b", "7.jpg,a_b"),
        "--relabel 'a_b=a b'",
        {"a b train": 8},
    ),
    "several": (
        lambda r: flat(r, "image,label", "{n}.jpg,{kind}", "7.jpg,disc+tile"),
        "--relabel disc+tile=disc",
        ONE_MORE,
    ),
    "split column": (
        lambda r: flat(r, "image,label,Usage", "{n}.jpg,{kind},{split}"),
        "--column split=Usage",
        TESTED,
    ),
    "no split": (
        lambda r: flat(r, "image,label,Usage", "{n}.jpg,{kind},{split}"),
        "--column split=",
        WHOLE,
    ),
    "class column": (
        lambda r: flat(r, "image,label,species", "{n}.jpg,x{held},{kind}"),
        "--column class=species",
        WHOLE,
    ),
    "own names": (
        lambda r: flat(r, "code,finding", "{n},{kind}"),
        "--column image=code --column class=finding",
        WHOLE,
    ),
    "unread": (
        lambda r: table(classes(r) / "notes.json", "", '"{kind}/{n}.jpg"').parent,
        "--ignore notes.json",
        WHOLE,
    ),
    "the folders": (
        lambda r: (
            table(
                classes(r) / "a.csv", "image,label", "{kind}/{n}.jpg,{kind}", "tile/7.jpg,disc"
            ).parent
        ),
        "--layout folders",
        WHOLE,
    ),
    "the table": (
        lambda r: (
            table(
                classes(r) / "a.csv", "image,label", "{kind}/{n}.jpg,{kind}", "tile/7.jpg,disc"
            ).parent
        ),
        "--layout csv",
        ONE_MORE,
    ),
    "answers": (
        lambda r: flat(r, "file,label,confidence,recognition,nearest", "{n}.jpg,{kind},1,1,x"),
        "--column class=label",
        WHOLE,
    ),
    "file names": (lambda r: photos(r, "{kind}_{n}.jpg"), r"--class-from '^(.+?)[._ -]*\d'", WHOLE),
    "thumbnails": (
        lambda r: photos(classes(r), "disc/Thumbs/a.jpg", [9]),
        "--ignore Thumbs",
        WHOLE,
    ),
    "masks": (unpaired_masks, "--relabel gt=", WHOLE),
    "small": (lambda r: photos(classes(r), "disc/small/0.jpg", [9]), "--ignore small", WHOLE),
    "holdout": (
        lambda r: photos(
            photos(r, "Training/{kind}/{n}.jpg", range(6)), "Holdout/{kind}/{n}.jpg", [6, 7]
        ),
        "--splits Holdout=test",
        TESTED,
    ),
    "corrected": (
        lambda r: flat(r, "image,label,new_label", "{n}.jpg,{kind},{kind}", "7.jpg,tile,disc"),
        "--column class=new_label",
        ONE_MORE,
    ),
    "test list": (
        lambda r: table(classes(r) / "test_list.txt", "", "", "tile/7.jpg").parent,
        "--ignore test_list.txt",
        WHOLE,
    ),
    "submission": (
        lambda r: (
            table(
                photos(r, "train/{kind}.{n}.jpg") / "sampleSubmission.csv", "id,label", "{n},0"
            ).parent
        ),
        r"--class-from '^(.+?)[._ -]*\d'",
        WHOLE,
    ),
    "scans": (scans, "--ignore scan", WHOLE),
}


@pytest.mark.parametrize(("make", "flags", "wanted"), DOUBTS.values(), ids=DOUBTS)
def test_a_doubt_is_never_skipped_and_its_flag_settles_it(tmp_path, make, flags, wanted):
    with pytest.raises(DataError, match=re.escape(flags)):
        read(data := make(tmp_path))
    assert read(data, flags) == wanted


def workbook(root):
    book = openpyxl.Workbook()
    for cells in ["My photos"], ["Image", "Label"], *([n, KINDS[n]] for n in range(8)):
        book.active.append(cells)
    book.create_sheet("Notes").append(["Taken in May"])
    book.save(photos(root, "{n}.jpg") / "labels.xlsx")
    return root


def cub(root):
    photos(root, "images/x{id}/{n}.jpg")
    for name, form in (
        ("images", "x{id}/{n}.jpg"),
        ("image_class_labels", "{id}"),
        ("bounding_boxes", "5 5 40 30"),
    ):
        table(root / f"{name}.txt", "", "{n} " + form)
    (root / "train_test_split.txt").write_text("".join(f"{n} {int(n < 6)}\n" for n in range(8)))
    (root / "classes.txt").write_text("0 disc\n1 tile\n")
    return root


def cvat(root):
    images = (
        filled('<image name="{n}.jpg" subset="{split}"><tag label="{kind}"/></image>', n).replace(
            '"t', '"T', 1
        )
        for n in range(8)
    )
    (photos(root, "images/{n}.jpg") / "annotations.xml").write_text(
        f"<annotations>{''.join(images)}</annotations>"
    )
    return root


def labelme(root):
    for n in range(8):
        shape = {"label": KINDS[n], "shape_type": "rectangle", "points": [[50, 40], [10, 5]]}
        (photos(root, "{n}.jpg", [n]) / f"{n}.json").write_text(
            json.dumps({"imagePath": "old.jpg", "shapes": [shape]})
        )
    return root


def packed(kind):
    return lambda r: r / shutil.make_archive(r / "set", kind, classes(r / "in"))


PLAIN = {
    "answers beside folders": (
        lambda r: (
            table(
                classes(r) / "a.csv",
                "file,label,confidence,recognition,nearest",
                "{kind}/{n}.jpg,disc,1,1,x",
            ).parent
        ),
        WHOLE,
    ),
    "NAS": (lambda r: photos(classes(r), "disc/@eaDir/0.jpg/THUMB.jpg", [9]), WHOLE),
    "long split names": (lambda r: photos(r, "seg_{split}/{kind}/{n}.jpg"), TESTED),
    "splits in classes": (lambda r: photos(r, "{kind}/{split}/{n}.jpg"), TESTED),
    "doubled": (lambda r: photos(r, "{split}_set/{split}_set/{kind}/{n}.jpg"), TESTED),
    "unlabelled test": (
        lambda r: photos(photos(r, "train/{kind}/{n}.jpg"), "test/a.jpg", [9]),
        WHOLE,
    ),
    "is_valid": (lambda r: flat(r, "fname,label,is_valid", "{n}.jpg,{kind},{held}"), VALIDATED),
    "jsonl": (
        lambda r: (
            table(
                photos(r, "{n}.jpg") / "metadata.jsonl",
                "",
                '{{"file_name": "{n}.jpg", "label": "{kind}"}}',
            ).parent
        ),
        WHOLE,
    ),
    "Excel": (workbook, WHOLE),
    "CUB": (cub, TESTED),
    "CVAT": (cvat, TESTED),
    "LabelMe": (labelme, WHOLE),
    "zip": (packed("zip"), WHOLE),
    "tar": (packed("gztar"), WHOLE),
}


@pytest.mark.parametrize(("make", "wanted"), PLAIN.values(), ids=PLAIN)
def test_what_has_one_reading_is_read(tmp_path, make, wanted):
    assert read(make(tmp_path)) == wanted


def test_splits_names_a_folder_or_a_value(tmp_path):
    assert (
        read(
            photos(tmp_path / "a", "day{held}/{kind}/{n}.jpg"),
            "--splits day0=train --splits Day1=val",
        )
        == VALIDATED
    )
    data = flat(tmp_path / "b", "image,label,fold", "{n}.jpg,{kind},{held}")
    assert read(data, "--column split=fold --splits 0=train --splits 1=test") == TESTED


def test_a_turned_box_becomes_the_upright_one_around_it(tmp_path):
    box = '<box label="a" xtl="20" ytl="25" xbr="60" ybr="35" rotation="90"/>'
    (photos(tmp_path, "{n}.jpg", [0]) / "a.xml").write_text(
        f'<annotations><image name="0.jpg">{box}</image></annotations>'
    )
    entry = {
        "image_id": 1,
        "category_id": 1,
        "bbox": [20, 25, 40, 10],
        "attributes": {"rotation": 270},
    }
    coco = {"images": [{"id": 1, "file_name": "0.jpg"}], "categories": [{"id": 1, "name": "a"}]}
    (tmp_path / "a.json").write_text(json.dumps(coco | {"annotations": [entry]}))
    for name in "a.xml", "a.json":
        assert read_dataset(tmp_path / name).objects[0].box == pytest.approx(
            (35, 10, 45, 50), abs=1
        )


def test_an_archive_writes_nothing_outside_its_folder_or_beyond_its_limit(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as book:
        book.writestr(str(tmp_path / "escaped.jpg"), "x" * 100)
    with tarfile.open(tmp_path / "a.tar", "w") as tar:
        link = tarfile.TarInfo("up")
        link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path)
        tar.addfile(link)
        tar.addfile(tarfile.TarInfo("up/escaped.jpg"), io.BytesIO())
    (tmp_path / "cut.zip").write_bytes((tmp_path / "a.zip").read_bytes()[:50])
    for name, words in (
        ("a.zip", "outside"),
        ("a.tar", "not a plain file"),
        ("cut.zip", "cannot unpack"),
    ):
        with pytest.raises(DataError, match=words):
            read(tmp_path / name)
    assert not (tmp_path / "escaped.jpg").exists()
    monkeypatch.setattr(archives, "MOST_BYTES", 99)
    with pytest.raises(DataError, match="there is room for"):
        read(tmp_path / "a.zip")


def test_check_says_what_it_took_and_finds_a_class_with_nothing_to_train_on(tmp_path):
    data = flat(tmp_path, "image,label,set", "{n}.jpg,{kind},{split}", "7.jpg,ring,test")
    done = command("cave-train", "check", data, cwd=tmp_path)
    assert (
        "Classes: 3, from the column 'label' of labels.csv.\nSplits: from the column 'set'"
        in done.stdout
    )
    assert done.returncode == 1 and "--relabel ring=" in done.stderr
    assert command("cave-train", "check", data, "--relabel", "ring=", cwd=tmp_path).returncode == 0
