"""Labels as tools export them. Every data set here has the same six objects."""

import json

import pytest
from PIL import Image

from cave_training.data.reader import inspect_dataset, read_dataset
from cave_training.data.source import Source
from cave_training.data.table import summarise
from cave_training.errors import DataError
from tests.support.photos import blobs

KINDS, BOX, WHOLE = ["vélo", "tv/monitor"] * 3, (24, 16, 72, 48), (0, 0, 96, 64)
SPLITS, FOLDERS = ["train"] * 4 + ["val"] * 2, ["train"] * 4 + ["valid"] * 2
YOLO = "0.5 0.5 0.5 0.5"


def write(path, content, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content), encoding)
    return path


def photo(folder, n, **options):
    folder.mkdir(parents=True, exist_ok=True)
    blobs(n).save(folder / f"p{n}.jpg", **options)
    return folder / f"p{n}.jpg"


def objects(data, **options):
    found = read_dataset(Source(data, **options)).objects
    return sorted((o.photo.path.name, o.label, o.box, o.photo.split) for o in found)


def wanted(box=BOX, splits=("train",) * 6, kinds=KINDS):
    return [(f"p{n}.jpg", kinds[n], box, splits[n]) for n in range(6)]


def notes(data, **options):
    return " | ".join(read_dataset(Source(data, **options)).notes)


def table(root, header, row, folder="", encoding="utf-8"):
    rows = [row.format(photo(root / folder, n).name, kind) for n, kind in enumerate(KINDS)]
    return write(root / "labels.csv", "\n".join([header, *rows, ""]), encoding)


def change(path, old, new, count=1):
    assert old in path.read_text()
    return write(path, path.read_text().replace(old, new, count))


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("filename,width,height,class,xmin,ymin,xmax,ymax", "{},96,64,{},24,16,72,48"),
        ("File Name;Label;X min;Y min;X max;Y max;Width;Height", "{};{};24;16;72;48;48;32"),
        ("image_path,category,x1,y1,x2,y2", "{},{},24,16,72,48"),
        ("image_name,label_name,bbox_x,bbox_y,bbox_width,bbox_height", "{},{},24,16,48,32"),
        ("img,label,left,top,width,height", "{},{},24,16,48,32"),
        ("file,class,cx,cy,w,h", "{},{},48,32,48,32"),
        ("image,class,x0,y0,x1,y1,width,height", "{},{},24,16,72,48,7,9"),
    ],
)
def test_the_usual_column_names(tmp_path, header, row):
    assert objects(table(tmp_path, header, row, encoding="cp1252")) == wanted()
    assert objects(tmp_path) == wanted()


def test_every_column_that_was_not_used_is_named(tmp_path):
    path = table(tmp_path, "image,class,Label,bbox,Shot by,", '{},{},1,"[1, 2, 3, 4]",me,x')
    assert "not used: 'Label', 'bbox', 'Shot by', number 6" in notes(path)
    with pytest.raises(DataError, match="line 2: Left is 'x'"):
        objects(table(tmp_path, "image,class,Left,Top,Right,Bottom", "{},{},x,16,72,48"))
    with pytest.raises(DataError, match="add ymax"):
        objects(table(tmp_path, "image,class,xmin,ymin,xmax,ymas", "{},{},24,16,72,48"))


def test_a_one_hot_file_for_each_split(tmp_path):
    for folder in "train", "valid":
        own = [n for n in range(6) if FOLDERS[n] == folder]
        rows = [f"{photo(tmp_path / folder, n).name}, {1 - n % 2}, {n % 2}" for n in own]
        path = write(
            tmp_path / folder / "_classes.csv", "\n".join(["filename, vélo, tv/monitor", *rows])
        )
    assert objects(tmp_path) == wanted(WHOLE, SPLITS)
    assert "1 rows with no class marked" in notes(change(path, "1, 0", "0, 0").parents[1])
    with pytest.raises(DataError, match=r"line 3.*both 'vélo' and 'tv/monitor'"):
        objects(change(path, "0, 1", "1, 1").parents[1])
    with pytest.raises(DataError, match="line 4: 'b' is '#N/A', and must be 0 or 1"):
        objects(write(path, "file,a,b,c\np4.jpg,1,0,0\np5.jpg,0,1,0\np5.jpg,0,#N/A,1\n"))


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("48,b\n", '48,"12 inch\n', "line 2: a quote"),
        (
            "48,b\np1.jpg,tv/monitor,24,16,72,48,b",
            '48,"\np1.jpg,tv/monitor,24,16,72,48,"',
            "line 2: a quote",
        ),
        ("p2.jpg,vélo", 'p2.jpg,""""', "line 4.*ditto"),
        ("p2.jpg,vélo", "p2.jpg,#N/A", "line 4.*spreadsheet's error"),
        ("p2.jpg,vélo", 'p2.jpg,"{""choices"": [""a"", ""b""]}"', "line 4.*not one choice"),
        ("p2.jpg,vélo", "p2.jpg,〃", "line 4.*ditto"),
        ("p2.jpg,vélo,24,16,72,48,b", "p2.jpg,vé", "line 4.*cut short"),
        ("p5.jpg,tv/monitor,24,16,72,48,b\n", "p5.jpg,tv/monitor,24,16,72,4", "line 7.*cut short"),
        ("24,16,72,48", "48,32,144,96", "line 2.*far off the 96×64 photo"),
        ("24,16,72,48", "200,100,300,200", "line 2.*far off"),
    ],
)
def test_no_row_is_lost_or_changed_in_silence(tmp_path, old, new, words):
    path = table(tmp_path, "image,class,x0,y0,x1,y1,note", "{},{},24,16,72,48,b")
    with pytest.raises(DataError, match=words):
        objects(change(path, old, new))


def test_label_studios_boxes_are_read_from_their_cell(tmp_path):
    box = (
        '""x"":25,""y"":25,""width"":50,""height"":50,""original_width"":96,""original_height"":64'
    )
    path = table(tmp_path, "image,label", '{},"[{{' + box + ',""rectanglelabels"":[""{}""]}}]"')
    assert objects(path) == wanted()


def test_a_repeated_object_and_one_with_two_classes_are_noted(tmp_path):
    path = table(tmp_path, "image,class", "{},{}")
    assert "1 rows repeat" in notes(write(path, path.read_text() + "p0.jpg,vélo\n"))
    with pytest.raises(DataError, match="line 9: the photo is also 'tv/monitor'"):
        notes(write(path, path.read_text() + "p1.jpg,vélo\n"))
    boxed = "image,class,x0,y0,x1,y1\np0.jpg,a,1,1,30,30\np0.jpg,b,1,1,30,30\n"
    assert "1 boxes have two classes" in notes(write(path, boxed))


def test_what_only_looks_like_those_faults_is_read(tmp_path):
    path = table(tmp_path, "image,class,x0,y0,x1,y1,note", "{},{},24,16,72,48,b")
    for new in '48,"two lines,\nof it, really, yes"\n', '48,12" wheel\n', "48\n":
        assert objects(change(path, "48,b\n", new)) == wanted()
    assert objects(change(path, "24,16,72", "24,16,101"))[0][2] == (24, 16, 96, 48)
    assert "1 boxes reach past" in notes(path)


@pytest.mark.parametrize(
    "written",
    ["{}", "C:\\Users\\me\\{}", "/data/upload/7/0a1b2c3d-{}", "https://x.test/a%20b/{}?sig=a/b"],
)
def test_photos_are_found_by_name(tmp_path, written):
    path = table(tmp_path, "image,class", written + ",{}", "photos")
    assert objects(path) == wanted(WHOLE)
    assert "6 photos were not at their paths" in notes(path)
    photo(tmp_path / "others", 0)
    with pytest.raises(DataError, match=r"line 2.*could be 'others/p0.jpg' or 'photos/p0.jpg'"):
        objects(path)


def test_a_missing_photo_is_not_made_up_for_by_another_rows(tmp_path):
    photo(tmp_path / "cats", 0)
    path = write(tmp_path / "a.csv", "image,class\ndogs/p0.jpg,dog\ncats/p0.jpg,cat\n")
    with pytest.raises(DataError, match=r"line 2: cannot read.*dogs/p0.jpg"):
        objects(path)


def test_one_cause_gives_one_message(tmp_path):
    rows = [f"gone/it's {n % 463}.jpg,cat" for n in range(6355)]
    path = write(tmp_path / "a.csv", "\n".join(["image,class", *rows, "a.jpg,"]))
    problems = inspect_dataset(Source(path))[1]
    missing, empty = summarise(problems)
    assert len(problems) == 6356 and "class is empty" in empty
    assert "6,354 more: line 3, line 4, line 5, …; 463 different" in missing


def test_a_size_that_differs_by_the_exif_turn_is_explained(tmp_path):
    path = table(
        tmp_path, "filename,width,height,class,xmin,ymin,xmax,ymax", "{},96,64,{},4,4,40,40"
    )
    (exif := Image.Exif())[0x112] = 6
    photo(tmp_path, 1, exif=exif)
    with pytest.raises(DataError, match=r"line 3.*96×64 px, but upright it is 64×96.*EXIF"):
        objects(path)


def coco(folder, prefix=""):
    shared = {"bbox": [24, 16, 48, 32], "iscrowd": 0}
    return {
        "categories": [{"id": n + 1, "name": KINDS[n]} for n in range(2)],
        "images": [{"id": n, "file_name": prefix + photo(folder, n).name} for n in range(6)],
        "annotations": [
            {"id": n, "image_id": n, "category_id": n % 2 + 1} | shared for n in range(6)
        ],
    }


RUNS = [24 * 64 + 16, *[32, 32] * 47, 32, 16 + 24 * 64]


@pytest.mark.parametrize(
    "changes",
    [
        {"bbox": [], "segmentation": [[24, 16, 50, 16, 50, 30], [60, 20, 72, 48, 60, 48]]},
        {"bbox": [0, 0, 0, 0], "segmentation": [24, 16, 72, 16, 72, 48]},
        {"bbox": None, "segmentation": {"size": [64, 96], "counts": RUNS}},
        {"bbox": ["24", "16.0", "48", "32"], "iscrowd": "0"},
        {"bbox": "[24, 16, 48, 32]", "iscrowd": "false", "id": 1},
    ],
)
def test_coco_boxes_in_other_forms(tmp_path, changes):
    data = coco(tmp_path / "images", "../../media/upload/7/")
    for each in data["annotations"]:
        each.update(changes, image_id=str(each["image_id"]), category_id=each["category_id"] * 1.0)
    assert objects(write(tmp_path / "result.json", data, "utf-16")) == wanted()
    assert objects(tmp_path) == wanted()


@pytest.mark.parametrize(
    ("kind", "changes", "words"),
    [
        ("images", {"id": "0"}, "'p0.jpg' and 'p1.jpg' have the same id, 0"),
        ("categories", {"id": 1}, "'vélo' and 'tv/monitor' have the same id, 1"),
        ("annotations", {"iscrowd": 1}, "every 'tv/monitor' is marked iscrowd"),
    ],
)
def test_coco_loses_nothing_in_silence(tmp_path, kind, changes, words):
    data = coco(tmp_path)
    for each in data[kind][1::2]:
        each.update(changes)
    with pytest.raises(DataError, match=words):
        objects(write(tmp_path / "labels.json", data))


def yolo(root, photos, labels, line=YOLO):
    for n in range(6):
        photo(root / photos.format(FOLDERS[n]), n)
        write(root / labels.format(FOLDERS[n]) / f"p{n}.txt", f"{n % 2} {line}\r\n\r\n")


NAMES = "names: [vélo, tv/monitor]\n"


@pytest.mark.parametrize(
    ("photos", "labels", "file", "text"),
    [
        (
            "{}/images",
            "{}/labels",
            "data.yaml",
            f"train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnc: 2\n{NAMES}",
        ),
        (
            "images/{}",
            "labels/{}",
            "set.yml",
            "path: /content/set\ntrain: images/train\nval: [images/valid]\n"
            "names:\n  1: tv/monitor\n  0: vélo\n",
        ),
        (
            "{}/images",
            "{}/labels",
            "data.yaml",
            f"train: C:\\sets\\train\\images\nval: /x/valid\n{NAMES}",
        ),
        ("images/{}", "labels/{}", "classes.txt", "vélo\ntv/monitor\n\n"),
        ("{}", "{}", "obj.names", "vélo\r\ntv/monitor"),
    ],
)
def test_yolo(tmp_path, photos, labels, file, text):
    yolo(tmp_path, photos, labels)
    assert objects(write(tmp_path / file, text)) == objects(tmp_path) == wanted(BOX, SPLITS)


def test_yolo_polygons_keypoints_lists_and_backgrounds(tmp_path):
    yolo(tmp_path, "images", "labels", "0.25 0.25 0.75 0.3 0.5 0.75")
    for name, numbers in ("a", range(4)), ("b", (4, 5, 6, 7)):
        write(tmp_path / f"{name}.txt", "".join(f"./images/p{n}.jpg\n" for n in numbers))
    config = write(tmp_path / "data.yaml", "train: a.txt\nval: b.txt\nnames: [no, 007]\n")
    (
        photo(tmp_path / "images", 6),
        photo(tmp_path / "images", 7),
        write(tmp_path / "labels/p7.txt", ""),
    )
    assert objects(tmp_path) == wanted(BOX, SPLITS, ["no", "007"] * 3)
    assert len(read_dataset(tmp_path).backgrounds_in("val")) == 2
    yolo(tmp_path, "images", "labels", f"{YOLO} 0.1 0.2 0.9 0.9")
    assert objects(change(config, "names", "kpt_shape: [2, 2]\nnames"))[0][2] == BOX


@pytest.mark.parametrize(
    ("file", "text", "words"),
    [
        ("labels/p1.txt", f"2 {YOLO}", "p1.txt, line 1: data.yaml has no class 2"),
        ("labels/p1.txt", "1 48 32 48 32", "fractions"),
        ("labels/p1.txt", "1 0.5 0.5", "2 numbers"),
        ("labels/p9.txt", f"1 {YOLO}", "p9.txt: there is no photo"),
        ("data.yaml", f"nc: 3\n{NAMES}", "nc is '3'"),
        ("data.yaml", "names:\n  0: a\n  1: b\n  1: c\n", "line 4.*'1' is given twice"),
        ("data.yaml", "names:\n\t- a\n", "line 2: it is not YAML"),
        ("data.yaml", "names: " + "[" * 2000, "not YAML"),
        ("data.yaml", f"train: images\nval: gone\n{NAMES}", "its val is 'gone'"),
        ("data.yaml", "epochs: 3", "no names for their classes"),
    ],
    ids=lambda value: value[:20],
)
def test_yolo_faults(tmp_path, file, text, words):
    yolo(tmp_path, "images", "labels")
    write(tmp_path / "data.yaml", NAMES), write(tmp_path / file, text)
    with pytest.raises(DataError, match=words):
        objects(tmp_path)


def voc(n, filename=None):
    def box(*sides):
        tags = zip(("xmin", "ymin", "xmax", "ymax"), sides, strict=True)
        return f"<bndbox>{''.join(f'<{tag}>{v}</{tag}>' for tag, v in tags)}</bndbox>"

    part = f"<part><name>head</name>{box(1, 1, 9, 9)}</part>"
    about = f"<filename>{filename or f'p{n}.jpg'}</filename>"
    about += "<size><width>96</width><height>64</height></size>"
    thing = f"<object>{part}<name>{KINDS[n]}</name>{box(25, 17, '72.0', 48)}</object>"
    return f"<annotation>{about}{thing}</annotation>"


def test_the_voc_tree(tmp_path):
    home = tmp_path / "VOCdevkit/VOC2012"
    for n in range(6):
        photo(home / "JPEGImages", n), write(home / f"Annotations/p{n}.xml", voc(n, "p0.jpg"))
    (home / "SegmentationClass").mkdir()
    blobs(9).save(home / "SegmentationClass/p1.png")
    write(home / "ImageSets/Main/trainval.txt", "p0\np1\np2\np3\np4\np5\n")
    write(home / "ImageSets/Main/val.txt", "p4\np5\n")
    assert objects(tmp_path) == wanted(BOX, SPLITS)
    write(home / "Annotations/p2.xml", voc(2)[:-9])
    with pytest.raises(DataError, match=r"p2\.xml.*line 1, column"):
        objects(tmp_path)


def test_voc_beside_the_photos(tmp_path):
    for n in range(6):
        write(photo(tmp_path / FOLDERS[n], n).with_suffix(".xml"), voc(n), "utf-8-sig")
    write(photo(tmp_path / "train", 6).with_suffix(".xml"), "<annotation></annotation>")
    photo(tmp_path / "train", 7)
    assert objects(tmp_path) == wanted(BOX, SPLITS)
    assert len(read_dataset(tmp_path).backgrounds) == 1
    assert (
        "1 photos have no label that was read, and were left out, such as 'train/p7.jpg'"
        in notes(tmp_path)
    )


def test_leaves_as_classes(tmp_path):
    branches = ["Fruit/Apple/Pink-Lady", "Fruit/Kiwi", "Fruit/Orange", "Juice/Orange"]
    for n in range(6):
        photo(tmp_path / "dataset" / FOLDERS[n] / branches[n % 4], n)
    photo(tmp_path / "dataset/product-pictures/Kiwi", 6), write(tmp_path / "README.md", "")
    tops, leaves = ["Fruit"] * 3 + ["Juice"], ["Pink-Lady", "Kiwi", *branches[2:]]
    assert objects(tmp_path) == wanted(WHOLE, SPLITS, tops * 2)
    assert "--layout leaves" in notes(tmp_path) and "1 photos outside the splits" in notes(tmp_path)
    assert objects(tmp_path, layout="leaves") == wanted(WHOLE, SPLITS, leaves * 2)


@pytest.mark.parametrize(
    "folders",
    [("train", "valid"), ("JPEGImages",), ("train/images", "test/images"), ("cat", "test")],
)
def test_folders_that_are_no_classes_are_read_only_on_request(tmp_path, folders):
    for n, folder in enumerate(folders):
        photo(tmp_path / folder, n)
    with pytest.raises(DataError, match=r"do not look like classes.*--layout folders"):
        objects(tmp_path)
    assert len(objects(tmp_path, layout="folders")) == len(folders)


def test_class_folders_name_the_label_files_that_they_hold(tmp_path):
    for n in range(6):
        photo(tmp_path / ("bus", "train")[n % 2], n)
    write(tmp_path / "bus/p0.json", {"shapes": []})
    with pytest.raises(DataError, match=r"--ignore bus/p0\.json"):
        notes(tmp_path)
    (tmp_path / "bus/p0.json").rename(tmp_path / "bus/camera.json")
    assert "not read: 'bus/camera.json'" in notes(tmp_path)
    write(tmp_path / "bus/p0.xml", voc(0))
    assert objects(tmp_path, ignore=["*.xml"]) == wanted(WHOLE, kinds=["bus", "train"] * 3)
    with pytest.raises(DataError, match="--layout voc"):
        notes(tmp_path)
    assert objects(tmp_path, layout="voc") == wanted()[:1]


def test_links_are_followed_and_loops_are_not(tmp_path):
    photo(tmp_path / "data/bus", 0), photo(tmp_path / "elsewhere", 1)
    for name, target in ("car", "../elsewhere"), ("bus/up", ".."), ("bus/self.jpg", "self.jpg"):
        (tmp_path / "data" / name).symlink_to(target)
    assert objects(tmp_path / "data") == wanted(WHOLE, kinds=["bus", "car"] * 3)[:2]
    assert "2 links that loop" in notes(tmp_path / "data")
    with pytest.raises(DataError, match=r"line 2.*symbolic links"):
        objects(write(tmp_path / "data/a.csv", "image,class\nbus/self.jpg,bus\n"))
