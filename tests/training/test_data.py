import numpy as np
import pytest
import trimesh

from cave.geometry.camera import Camera, Pose
from cave.geometry.volume import ellipsoid
from cave.photos.box import Box
from cave_training.data.dataset import HELD_OUT, TRAIN, VAL, Object
from cave_training.data.reader import read_dataset
from cave_training.data.source import Source
from cave_training.errors import DataError
from cave_training.geometry.mesh_files import read_mesh
from cave_training.geometry.volumes import estimate_extents, narrowest_range
from tests.support.photos import blobs

CLEAN = """image,class,split,x0,y0,x1,y1,azimuth,elevation,theta,distance,px,py
p/a.png,café,train,1,2,50,40,350.5,10,0,5.25,30,20
p/b.png,car,val,0,0,30,30,20,-5,1.5,,,
"""


@pytest.fixture
def read(tmp_path):
    (tmp_path / "p").mkdir()
    for seed, name in enumerate("ab"):
        blobs(seed).save(tmp_path / f"p/{name}.png")

    def read(text, encoding="utf-8"):
        (tmp_path / "data.csv").write_bytes(text.encode(encoding))
        return read_dataset(tmp_path / "data.csv")

    return read


def test_a_clean_file(read):
    first, second = read(CLEAN).objects
    assert (first.label, first.box, first.photo.size) == ("café", (1, 2, 50, 40), (96, 64))
    assert first.camera == Camera(Pose(350.5, 10, 0), 5.25, 30, 20)
    assert (second.photo.split, second.pose, second.camera) == (VAL, Pose(20, -5, 1.5), None)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN, "utf-8-sig"),
        (CLEAN, "cp1252"),
        (CLEAN.replace(",", "\t").replace("\n", "\r\n"), "utf-16"),
        (CLEAN.replace(",", ";").replace(".5", ",5").replace(".25", ",25"), "utf-8"),
        ("My photos,,\n\n" + CLEAN.replace("\n", "\n,,,\n\n"), "utf-8"),
        (CLEAN.replace("image,class", ' Image ,"CLASS"').replace("val", "Validation"), "utf-8"),
        (
            CLEAN.replace("p/", ".\\p\\").replace("350.5", "-9.5").replace(",,,", ",NA,NA,NA"),
            "utf-8",
        ),
        (CLEAN.replace(",", ", ").replace("\n", "\r"), "utf-8"),
        (CLEAN.replace("café", "cafe\u0301"), "utf-8"),
    ],
)
def test_a_file_as_people_save_it(read, text, encoding):
    assert read(text, encoding) == read(CLEAN)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("class", "sort", "image, class"),
        ("p/b.png", "p/c.png", "line 3.*c.png"),
        ("p/b.png", "data.csv", "line 3.*not a supported image"),
        ("p/b.png", "p/a.png", "line 3.*both train and val"),
        (",car,", ",CAFÉ,", "line 3.*differ only by case"),
        (",car,", ",,", "line 3: class"),
        ("val", "later", "line 3: split"),
        ("350.5", "left", "line 2: azimuth is 'left'"),
        ("1,2,50,40", "1,2,,40", "line 2: x1 is missing"),
        ("1,2,50,40", "50,40,1,2", "line 2.*empty"),
        ("1,2,50,40", "0.1,0.2,0.9,0.8", "line 2.*give pixels"),
        ("1,2,50,40", '1,2,"1,050",40', "line 2.*decimals or thousands"),
        ("30,20\n", "30,20,9\n", "line 2.*14 cells"),
        ("split", "class", "two columns"),
    ],
)
def test_a_fault_names_its_line_and_cause(read, old, new, words):
    with pytest.raises(DataError, match=words):
        read(CLEAN.replace(old, new))


def test_radians_are_not_guessed_at(read):
    with pytest.raises(DataError, match="radians"):
        read(
            "image,class,azimuth,elevation\n"
            + "".join(f"p/a.png,car,{i / 2},0.1\n" for i in range(12))
        )
    few = read("image,class,azimuth,elevation\np/a.png,car,1.57,0.1\np/b.png,car,3.14,0\n")
    assert "line 3: the largest azimuth is 3.14" in few.notes[0] and not read(CLEAN).notes


def test_the_real_data_set_is_read_whole_and_held_out_by_photo(voc):
    dataset = read_dataset(voc / "objects.csv")
    assert (len(dataset.objects_in(TRAIN)), len(dataset.objects_in(VAL))) == (2506 + 1444, 502)
    assert len(dataset.backgrounds) == 560 and sum(map(len, dataset.ignored.values())) == 1281
    folded = dataset.set_aside(0.1, HELD_OUT, 0)
    assert folded.objects_in(VAL) == dataset.objects_in(VAL)
    assert all(len({o.photo.split for o in items}) == 1 for items in folded.by_photo.values())
    assert all(len(folded.objects_in(HELD_OUT, name)) >= 10 for name in folded.classes)


def test_extents_ignore_stray_vertices():
    vertices = np.linspace(0, 1, 198)[:, None] * (1, 2, 3)
    low, high = narrowest_range(np.vstack([vertices, [(9, -9, 9), (9, 9, 9)]]))
    assert (low.tolist(), high.tolist()) == ([0, 0, 0], [1, 2, 3])


def test_extents_are_recovered_from_boxes_and_viewpoints():
    extents, random, objects = np.array([0.36, 0.9, 0.25]), np.random.default_rng(0), []
    points = ellipsoid(-extents / 2, extents / 2, 500).positions
    for _ in range(60):
        pose = Pose(random.uniform(0, 360), random.uniform(0, 30))
        pixels = Camera(pose, 8, 0, 0).project(points)
        objects.append(Object(None, "car", Box(*pixels.min(axis=0), *pixels.max(axis=0)), pose))
    assert estimate_extents(objects) == pytest.approx(extents, abs=0.02)


@pytest.mark.parametrize("suffix", ["off", "obj", "ply", "glb"])
def test_each_mesh_format_gives_the_same_shape(tmp_path, suffix):
    upright = (1, 3, 2) if suffix == "glb" else (1, 2, 3)  # glTF has y up
    trimesh.creation.box(upright).export(tmp_path / f"a.{suffix}")
    mesh = read_mesh(tmp_path / f"a.{suffix}")
    assert np.ptp(mesh.vertices, axis=0).tolist() == [
        1,
        2,
        3,
    ] and mesh.areas.sum() == pytest.approx(22)
    (tmp_path / f"b.{suffix}").write_text("nonsense")
    with pytest.raises(DataError, match=f"b.{suffix}"):
        read_mesh(tmp_path / f"b.{suffix}")


def test_an_objs_objects_become_parts(tmp_path):
    (tmp_path / "a.obj").write_text(
        "v 0 0 0\nv 1 0 0\nv 0 1 0\nv 0 0 1\no lid\nf 1 2 3\no spout\nf 1 2 4\nf 1 3 4\n"
    )
    mesh = read_mesh(tmp_path / "a.obj")
    assert sorted(mesh.part_names[part] for part in mesh.parts) == ["lid", "spout", "spout"]


def test_a_source_gives_the_flags_that_read_it_again(tmp_path):
    assert Source(tmp_path).flags() == []
    flags = Source(tmp_path, "pascal", skip_bad=True, layout="voc").flags()
    assert flags == ["--skip-bad", "--layout", "voc", "--subset", "pascal"]
