"""Marks: reading them, spreading them by appearance, and naming concepts after them."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

import cave_training
from cave_training import stages
from cave_training.data.dataset import Keypoint, Part
from cave_training.data.marks import with_marks
from cave_training.data.reader import read_dataset
from cave_training.data.source import Source
from cave_training.errors import DataError, RecipeError
from cave_training.geometry.anatomy import NOTHING, REST, UNKNOWN, Anatomy
from cave_training.geometry.meshes import flat_mesh
from cave_training.geometry.shapes import built_in_mesh
from cave_training.learners.volumes.teacher import Teacher, allowed_owners
from cave_training.learners.volumes.views import View
from tests.support.photos import blobs
from tests.support.rendered import write_csv
from tests.training.test_parts import CAR

HEADER = "image,class,part,x,y\n"


@pytest.fixture
def marked(tmp_path):
    blobs(0, (100, 80)).save(tmp_path / "a.png")
    rows = "a.png,boat,0,0,90,80\na.png,boat,0,0,40,40\na.png,bus,10,10,30,30\n"
    (tmp_path / "objects.csv").write_text("image,class,x0,y0,x1,y1\n" + rows)

    def read(text, encoding="utf-8"):
        (tmp_path / "marks.csv").write_bytes(text.encode(encoding))
        dataset = with_marks(read_dataset(Source(tmp_path)), tmp_path / "marks.csv")
        return [item.marks for item in dataset.objects]

    return read


def test_a_mark_goes_to_the_smallest_box_of_its_class_however_the_file_was_saved(marked):
    text = HEADER + "a.png,boat,Main_Sail,20,20\na.png,boat,None,60,20\n"
    wanted = [(Keypoint("none", 60, 20),), (Keypoint("main sail", 20, 20),), ()]
    assert marked(text) == wanted
    assert marked(text.replace(",", ";").replace("\n", "\r\n"), "utf-16") == wanted


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (HEADER + "b.png,boat,mast,1,1", "line 2.*b.png.* is not in the data"),
        (HEADER + "a.png,car,mast,1,1", "line 2.*no object of the class 'car'"),
        (HEADER + "a.png,bus,door,50,50", "line 2.*outside the object's box"),
        (HEADER + "a.png,boat,,1,1\n", "line 2: part is empty"),
        (HEADER + "a.png,boat,mast,one,1", "not a number"),
        (HEADER + "a.png,boat,none,1,1", "mark its parts too"),
        (HEADER, "has no marks"),
        ("image,x,y\na.png,1,1", "needs a header line"),
    ],
)
def test_a_bad_mark_is_refused_with_its_cause(marked, text, cause):
    with pytest.raises(DataError, match=cause):
        marked(text)


def test_a_marks_name_does_not_take_up_a_label_of_the_whole_object():
    item = replace(CAR, parts=(Part("body", CAR.box),), marks=(Keypoint("body", 200, 150),))
    anatomy, points = Anatomy([item], built_in_mesh("car")), np.array([[200.0, 150], [100, 150]])
    body = anatomy.names.index("body")
    assert not anatomy.thorough[body] and body not in anatomy.label(item, points, 4)[0]
    assert anatomy.marked(item, points, 4).tolist() == [body, REST]


def views(looks, marks):
    """Each cell's patch is its look. All are in the object's box, but for the first row."""
    count, marks = len(looks), marks.clone()
    allowed = torch.ones(*looks.shape, 2, dtype=torch.bool)
    allowed[:, 0, :, 0], marks[:, 0] = False, UNKNOWN
    batch = View(*[None] * len(View._fields))._replace(
        label=torch.zeros(count, dtype=torch.long),
        allowed=allowed,
        parts=torch.full(looks.shape, UNKNOWN),
        sureness=torch.zeros(looks.shape),
        marks=marks,
        labelled=torch.zeros(count, dtype=torch.bool),
    )
    return batch, torch.eye(4)[looks].permute(0, 3, 1, 2)


def test_one_mark_of_each_look_labels_all_its_cells_and_gates_what_is_no_part():
    hull, mast, passenger, sky = range(4)
    looks = torch.randint(3, (8, 6, 6), generator=torch.Generator().manual_seed(0))
    looks[:, 0], looks[0, 1, :3] = sky, torch.tensor([hull, mast, passenger])
    marks = torch.full(looks.shape, REST)
    marks[0, 1, :3] = torch.tensor([hull, mast, NOTHING])
    batch, patches = views(looks, marks)
    anatomy = Anatomy([replace(CAR, marks=(Keypoint("hull", 0, 0),))], flat_mesh())
    teacher, thorough = Teacher([anatomy], 3, 4), torch.zeros(8, 3, dtype=torch.bool)
    teacher.fit([(batch, patches)], thorough[:1])
    labels, sureness = teacher.labels(batch, patches, thorough)
    assert torch.equal(labels, torch.tensor([hull, mast, NOTHING, UNKNOWN])[looks])
    on_object = looks < passenger
    assert torch.equal(
        allowed_owners(batch, labels, sureness), torch.stack([on_object, ~on_object], 3)
    )

    # On an object with part labels, a labelled part is nowhere else.
    thorough[:, mast] = True
    labelled = batch._replace(labelled=torch.ones(8, dtype=torch.bool))
    assert mast not in teacher.labels(labelled, patches, thorough)[0]


def lamp(seed, flipped=False):
    """A red shade on a blue foot, with a green cat in its box, anywhere in a grey photo."""
    random = np.random.default_rng(seed)
    pixels, (x, y) = random.integers(110, 140, (72, 72, 3)), random.integers(2, 14, 2)
    places = {"shade": (0, 0), "foot": (0, 28), "none": (28, 14)}
    if flipped:
        places |= {"shade": places["foot"], "foot": places["shade"]}
    for (dx, dy), colour in zip(places.values(), np.eye(3)[[0, 2, 1]], strict=True):
        pixels[y + dy : y + dy + 28, x + dx : x + dx + 28] = 220 * colour
    centres = {name: (x + dx + 14, y + dy + 14) for name, (dx, dy) in places.items()}
    return Image.fromarray(pixels.astype(np.uint8)), (x, y, x + 56, y + 56), centres


@pytest.mark.slow
def test_a_model_names_its_concepts_as_marked_wherever_the_parts_lie(tiny_backbone, tmp_path):
    rows, marks = [], []
    for seed in range(60):
        photo, box, centres = lamp(seed, flipped=seed % 4 == 0)
        label = ["lamp", "rug"][seed % 2]
        (photo if label == "lamp" else blobs(seed, (72, 72))).save(tmp_path / f"{seed}.png")
        row = {"image": f"{seed}.png", "class": label}
        rows.append(row | dict(zip(("x0", "y0", "x1", "y1"), box, strict=True)))
        if label == "lamp" and seed < 16:
            marks += [row | {"part": part, "x": x, "y": y} for part, (x, y) in centres.items()]
    write_csv(tmp_path / "objects.csv", rows)
    (tmp_path / "recipe").mkdir()
    write_csv(tmp_path / "recipe/marks.csv", marks)
    (recipe := tmp_path / "recipe/lamp.toml").write_text(
        'base = "dino"\nmarks = "marks.csv"\nmarked_by = "model"\nposes = "none"\n'
        "part_gate = true\n"
        '[part_names]\n"lamp/foot" = "stand"\n'
    )
    plain = [f"views.{key}=0" for key in ("grey", "drawings", "cutouts", "renders", "scenes")]
    small = ["framing.size=84", "concepts=4", "gaussians=40", "batch_size=6", "epochs=12"]
    options = {"recipe": recipe, "work": tmp_path / "recipe/work"}
    settings = [*plain, *small, f"backbone={tiny_backbone}"]
    with pytest.raises(RecipeError, match="lamp/bulb"):
        wrong = [*settings, 'part_names={"lamp/bulb"="light"}']
        cave_training.train(tmp_path, tmp_path / "recipe/bad", set=wrong, **options)
    model = cave_training.train(tmp_path, tmp_path / "recipe/model", set=settings, **options)

    facts = model.atlas("lamp").concepts
    assert {(c.part, c.named_by) for c in facts} == {("shade", "model"), ("stand", "model")}
    shared = model.bundle.head.parts[model.bundle.head.rows[0]]
    assert len(set(shared)) == len(set(zip(shared, (c.part for c in facts), strict=True))) == 2
    assert "model-labelled" in (tmp_path / "recipe/model/MODEL_CARD.md").read_text()
    for flipped in False, True:
        photo, box, centres = lamp(100, flipped)
        parts = model.classify(photo, box=box, target="lamp").parts
        found = {part.name: part.box.centre for part in parts}
        assert found["shade"] == pytest.approx(centres["shade"], abs=8)
        assert found["stand"] == pytest.approx(centres["foot"], abs=8)

    assert model.classify(photo, box=box).label == "lamp"
    tiny = model.classify(photo.resize((24, 24)))
    assert tiny.label is None and "too small" in tiny.summary and "28×28" in tiny.summary

    (tmp_path / "recipe/marks.csv").unlink()
    again = stages.atlas(model, tmp_path, tmp_path / "recipe/again")
    assert [c.part for c in again.atlas("lamp").concepts] == [c.part for c in facts]
