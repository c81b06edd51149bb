"""Audit, edit and compare a model with a matching head, on drawn discs with a planted sticker."""

import json
import shlex
import shutil
from dataclasses import replace
from functools import partial

import pytest
from playwright.sync_api import expect

import cave
from cave.bundle.reading import Bundle
from cave.photos.box import Box
from cave.photos.decoding import Photo
from cave_research.table import merge
from cave_training import audit, compare, edit, evaluate
from cave_training.data.reader import read_dataset
from cave_training.data.training_photos import TrainingPhotos
from cave_training.edits.direct.concepts import switched_off
from cave_training.errors import DataError
from cave_training.evaluation import comparison
from cave_training.packaging.draft import Draft
from tests.support.photos import FIXTURES, motorbike
from tests.support.servers import assert_one_line_error, command
from tests.support.shapes import ODD, drawn, lay_out

STORED = FIXTURES / "released-3"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    shutil.unpack_archive(STORED / "discs.zip", root := tmp_path_factory.mktemp("shapes"))
    return root


@pytest.fixture(scope="module")
def fooled(tmp_path_factory):
    """It was trained on `data`, and is stored so that it leans on the sticker on every machine."""
    work = tmp_path_factory.mktemp("fooled")
    shutil.copytree(STORED / "fooled", work / "fooled")
    with (work / "fooled/names.toml").open("a") as names:
        names.write('"yellow/1" = "Kotflügel"\n"red/0" = "blush"\n')
    return cave.load(work / "fooled")


def test_it_sees_colour_and_refuses_other_things_without_having_seen_any(fooled):
    for name in "red", "yellow":
        answer = fooled.explain(drawn(name, 900))
        assert (answer.label, answer.parts[0].name) == (name, f"{name} area")
        assert answer.conservation.error < 1e-4
    assert fooled.classify(motorbike()).label is None
    assert not fooled.bundle.volumes and fooled.classify(motorbike(), pose=True).pose is None
    assert "none of other things" in fooled.bundle.manifest.threshold_basis


def test_the_forecast_of_switching_off_is_what_the_edit_does(fooled, data):
    photo, label = Photo(data / "red/0.png"), fooled.classes.index("red")
    reading = fooled.engine.read(photo, Box(0, 0, 112, 112))
    for index, forecast in enumerate(
        fooled.engine.head.logits_without(reading.features, reading.match, label)
    ):
        head = switched_off(Draft.of(fooled.bundle), label, index).head
        match, wanted = (
            head.match(reading.features, reading.grid.counted),
            reading.match.logits.copy(),
        )
        wanted[label] = forecast
        assert match.logits == pytest.approx(wanted, abs=1e-6)
        assert match.contributions[label][index] == 0


@pytest.mark.slow
def test_the_audit_finds_the_sticker_and_its_command_mends_the_model(fooled, data, tmp_path, visit):
    folder, marked = fooled.bundle.folder, drawn("red", 901, sticker=True)
    before = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    assert command("cave-train", "audit", folder, data, "--out", tmp_path).returncode == 0
    first = json.loads((tmp_path / "audit.json").read_text())["suspects"][0]
    assert first["class"] == ODD and "top left corner" in first["reason"]

    page = visit((tmp_path / "audit.html").as_uri(), offline=True)
    for row in page.locator(".concept", has_text="top left corner").filter(has_text=ODD).all():
        row.get_by_role("checkbox").check()
    expect(page.locator("#command")).to_contain_text("--off")
    assert command(*shlex.split(page.locator("#command").inner_text())).returncode == 0
    mended = cave.load(folder.with_name("fooled-mended"))
    assert mended.classify(marked).logits[ODD] < fooled.classify(marked).logits[ODD] / 3
    assert mended.classify(drawn(ODD, 902)).target == ODD
    assert mended.bundle.manifest.figures["accuracy.boxed"]["n"] == 9
    assert mended.classify(marked, miss_rate=0.4).decision
    assert "not calibrated" not in str(mended.bundle.manifest.warnings)
    assert "was switched off" in (mended.bundle.folder / "MODEL_CARD.md").read_text()
    assert before == {path: path.read_bytes() for path in before}


def test_the_audit_lists_a_wrong_label_and_a_twin(fooled, tmp_path):
    for number, name in enumerate(("red", "yellow")):
        lay_out(tmp_path / "d/train", name, range(500 + 20 * number, 510 + 20 * number))
    drawn("yellow", 600).save(tmp_path / "d/train/red/stray.png")
    drawn("red", 500).resize((200, 200)).save(lay_out(tmp_path / "d/val", "red", []) / "twin.jpg")
    found = audit(fooled, tmp_path / "d")
    assert [(row["image"], row["likelier"]) for row in found.wrong_labels] == [
        ("train/red/stray.png", "yellow")
    ]
    assert [each["image"] for each in found.duplicates[0]["photos"]] == [
        "val/red/twin.jpg",
        "train/red/500.png",
    ]


def test_adding_and_dropping_keep_ids_and_names_and_compare_tells(fooled, tmp_path, monkeypatch):
    pink = lay_out(tmp_path / "few", "pink", range(300, 310))
    monkeypatch.chdir(tmp_path)
    edit(fooled, tmp_path / "new", add=[pink.relative_to(tmp_path)], drop=["Red"])
    new = cave.load(tmp_path / "new")
    assert new.classes == [ODD, "yellow", "pink"] and not new.bundle.manifest.figures
    assert "edit --data" in new.bundle.manifest.warnings[-1]
    assert new.atlas("yellow").names == fooled.atlas("yellow").names
    assert new.atlas("yellow").names[1] == "Kotflügel"
    old, now = (model.classify(drawn("yellow", 903)).concepts for model in (fooled, new))
    assert old[0].id == now[0].id
    assert [new.classify(drawn(name, 904)).label for name in ("pink", "red")] == ["pink", None]

    lay_out(tmp_path / "few", "pink", range(310, 316))
    for models, verdict in ([fooled, new], "better"), ([new, fooled], "worse"):
        found = compare(*models, pink.parent)
        assert (found.verdict, found.overall.old.n) == (verdict, 6)
    assert found.p_worse == pytest.approx(1 / 64)
    found.save(tmp_path / "c")
    assert (tmp_path / "c/compare.html").read_text().count("data:image/jpeg") == 12


def test_the_paired_test_by_hand():
    assert comparison.chance_of(4, 1) == pytest.approx(6 / 32)
    assert comparison.chance_of(0, 0) == 1


@pytest.mark.slow
def test_exit_statuses_and_mistakes(fooled, data, tmp_path):
    folder = fooled.bundle.folder
    edit(fooled, less := tmp_path / "less", drop=["red", "yellow"])
    words = "cave-train", "compare", folder, less, data, "--out", tmp_path / "c"
    assert [command(*words).returncode for _ in "ab"] == [1, 2]  # the second lacks --force
    inside = command("cave-train", "edit", folder, "--off", "red/0", "--out", folder, "--force")
    assert_one_line_error(inside, "never changes the old model")


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"off": ["red"]}, "a concept's id"),
        ({"off": ["red/8"]}, "0 to 7"),
        ({"off": [f"red/{n}" for n in range(8)]}, "use --drop"),
        ({"drop": ["blue"]}, "no class 'blue'"),
        ({"drop": ["red", "yellow", ODD]}, "none of the model's classes"),
        ({"add": ["red"]}, "already has 'red'"),
        ({"add": ["nowhere"]}, "not a folder"),
    ],
)
def test_a_wrong_edit_is_named_and_writes_nothing(fooled, data, tmp_path, changes, words):
    changes |= {"add": [data / name for name in changes.get("add", ())]}
    with pytest.raises(cave.CaveError, match=words):
        edit(fooled, tmp_path / "new", **changes)
    assert not list(tmp_path.iterdir())


def test_evaluate_leaves_out_the_photos_that_made_the_model(fooled, data, tmp_path):
    measure = partial(evaluate, fooled, measure="accuracy")
    report = measure(data, tmp_path / "r")
    assert report.data["objects"] == 9 and "51 of the 60 photos" in report.notes[0]
    page = (tmp_path / "r/report.html").read_text()
    assert page.index("The model is right on") < page.index("<h2>") and "Higher is better" in page
    assert (
        page.index("<h2>Confidence") < page.index('alt="Calibration"') < page.index("Not measured")
    )
    assert merge([report], ["kept"], "inline") == [
        ["figure", "fooled"],
        ["kept", "100.0% (70.1% to 100.0%, n=9)"],
    ]
    fitted = next(s for s in read_dataset(data).photos if s in TrainingPhotos.by(fooled.bundle))
    shutil.copy(fitted.path, lay_out(tmp_path / "one", "red", []) / "renamed.png")
    with pytest.raises(DataError, match="add --fitted"):
        measure(tmp_path / "one")
    assert "too good" in measure(tmp_path / "one", fitted=True).notes[0]


def test_a_bundle_without_a_list_knows_its_own_data_by_its_fingerprint(fooled, data):
    bundle, dataset = Bundle(fooled.bundle.folder), read_dataset(data)
    listed = TrainingPhotos.by(bundle)
    del bundle.manifest.files["photos.safetensors"]
    assert TrainingPhotos.by(bundle, dataset) == listed
    assert TrainingPhotos.by(bundle, replace(dataset, objects=dataset.objects[1:])) is None


@pytest.mark.slow
def test_the_released_model_can_be_edited(resnet_model, tmp_path):
    answer = resnet_model.classify(motorbike())
    pink = lay_out(tmp_path, "pink", range(300, 310))
    edit(resnet_model, tmp_path / "new", off=[answer.concepts[0].id], add=[pink])
    after = (new := cave.load(tmp_path / "new")).explain(motorbike(), versus="pink")
    assert answer.concepts[0].id not in [concept.id for concept in after.concepts]
    assert (after.label, new.classify(drawn("pink", 905)).target) == ("motorbike", "pink")


@pytest.mark.slow
def test_the_built_in_model_learns_a_flat_class_and_keeps_its_answers(model, voc, tmp_path):
    shop = voc.parent / "groceries"
    edit(model, tmp_path / "more", add=[shop / "train/Banana"])
    more = cave.load(tmp_path / "more")
    answers = [more.explain(path, pose=True) for path in sorted((shop / "val/Banana").iterdir())]
    assert sum((a.label, a.pose) == ("Banana", None) for a in answers) >= 5
    old, new = (each.classify(motorbike(), pose=True, objects=True) for each in (model, more))
    assert new.logits["motorbike"] == pytest.approx(old.logits["motorbike"], rel=0.02)
    assert (new.pose, new.objects[0].label) == (old.pose, "motorbike")
