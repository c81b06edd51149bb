"""One log of edits, made by `edit`, by the studio and by `run --decisions`, on drawn discs."""

import json
import random
import shutil
from contextlib import contextmanager

import numpy as np
import pytest
from PIL import ImageDraw

import cave
from cave.bundle.reading import Bundle
from cave.errors import OutputError
from cave.progress import reporting
from cave_training import compare, edit, train
from cave_training.data.source import Source
from cave_training.edits import log
from cave_training.edits.journal import Journal
from cave_training.edits.log import EditLog, Shot
from cave_training.edits.saving import save
from cave_training.errors import DataError
from cave_training.studio.opening import open_session
from tests.support.engines import write_shallow_dinov2
from tests.support.shapes import COLOURS, ODD, drawn, lay_out

pytestmark = pytest.mark.filterwarnings("ignore::cave_training.errors.WeakModelWarning")
NAMES = list(COLOURS)[:3]


def fit(work, out, data=None, **more):
    changes = {"backbone": work / "backbone", "framing.size": 84, "reading": "object"}
    changes |= {"epochs": 1, "parts": 2} | more.pop("set", {})
    return train(data or work / "data", out, set=changes, work=work, **more)


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    folder = tmp_path_factory.mktemp("log")
    write_shallow_dinov2(folder / "backbone", depth=3)
    for number, name in enumerate(NAMES):
        lay_out(folder / "data", name, range(100 * number, 100 * number + 9))
    drawn("yellow", 200, sticker=True).save(folder / "data/yellow/200.png")
    fit(folder, folder / "discs")
    return folder


@pytest.fixture
def discs(work, tmp_path):
    return shutil.copytree(work / "discs", tmp_path / "discs")


@contextmanager
def studio(model, work, data=None):
    with Journal(model) as journal:
        session, dataset = open_session(
            bundle := Bundle(model), Source(data or work / "data"), work, journal
        )
        session.save = lambda out: save(session, bundle, dataset, out, force=False) or out
        yield session


def oddity(seed):
    """A photo that is like no other, so that any label can be taught for it."""
    photo, (red, green) = drawn("red", seed), np.random.default_rng(seed).integers(0, 256, 2)
    ImageDraw.Draw(photo).circle((56, 56), 40, (int(red), int(green), 0))
    return photo


def in_folder(folder, photo):
    folder.mkdir(parents=True)
    photo.save(folder / "photo.png")
    return folder


def label_new(session, folder, label):
    session.decide(log.Inbox(do="inbox", folder=str(folder)))
    (key,) = session.shelf.take_in(str(folder)).keys
    session.decide(log.Label(do="label", photo=session.shelf.shot(key), label=label))


def off_the_sticker(session):
    photo = next(s for s in map(session.shelf.shot, session.plan.trained) if s.name == "200.png")
    return log.Mend(do="avoid", photo=photo, x=12, y=12)


def assert_true_of_itself(folder, lessons, off, *secrets):
    model = cave.load(folder)
    manifest, card = model.bundle.manifest, (folder / "MODEL_CARD.md").read_text()
    for photo, label in lessons:
        assert model.classify(photo).label == label
    assert off == {
        (p.name, n) for p in model.bundle.atlas for n, c in enumerate(p.concepts) if c.off
    }
    for name, slot in off:
        assert slot not in [c.index for c in model.classify(drawn("red", 0), target=name).concepts]
    assert model.classify(drawn("red", 0), miss_rate=0.4).decision
    figure, calibrated = manifest.figures["accuracy.folds"], model.bundle.head.conformal
    assert figure["n"] == len(calibrated.labels) and f"{figure['value']:.1%}" in card
    assert "cross-validated photos" in manifest.threshold_basis
    assert sum("too small to measure" in line for line in manifest.warnings) == 1
    assert not any("edit" in line or "taught" in line for line in manifest.warnings)
    for path in filter(lambda path: path.is_file(), folder.rglob("*")):
        assert not any(str(secret).encode() in path.read_bytes() for secret in secrets), path
    return model


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, *(pytest.param(n, marks=pytest.mark.long) for n in (0, 2, 3))])
def test_random_edits_saves_and_restarts_lose_nothing(work, discs, tmp_path, seed):
    chance, model, lessons, off = random.Random(seed), discs, [], set()

    def lesson(number):
        lessons.append((oddity(100 * seed + number), chance.choice(NAMES)))
        return in_folder(tmp_path / f"new{number}" / lessons[-1][1], lessons[-1][0])

    def switch():
        """Choose a concept. The whole object stays on, so that a class keeps one."""
        off.symmetric_difference_update([concept := (chance.choice(NAMES), chance.choice([1, 2]))])
        return concept

    def decide(session, number):
        key = chance.choice(sorted(session.plan.trained))
        photo, kind = session.shelf.shot(key), chance.choice("lllsxnpau")
        if kind == "l":
            label_new(session, folder := lesson(number), lessons[-1][1])
            shutil.rmtree(folder.parent)
        elif kind == "s":
            name, slot = switch()
            part = session.plan.pages[NAMES.index(name)].concepts[slot].group
            state = "off" if (name, slot) in off else "on"
            session.decide(session.with_places(log.Switch(do=state, part=part, only=name)))
        elif kind == "x":
            way = "restore" if session.plan.entries[key].left_out else "exclude"
            session.decide(log.Use(do=way, photo=photo))
        elif kind == "n":
            session.decide(log.Name(do="name", part="whole object", text=f"name {number}"))
        elif kind == "p":
            session.decide(
                log.Point(do="point", text="spot", **dict(session.spots("whole object")[0][1]))
            )
        elif kind == "a":
            session.decide(off_the_sticker(session))
        elif session.decide(log.Label(do="label", photo=photo, label=chance.choice(NAMES))):
            session.remove(session.steps[-1].id)

    for turn in range(3):
        if turn == seed % 3:
            taught = lesson(10 * turn).parent
            concept = [] if (own := ("red", 1)) in off else [off.add(own) or "red/1"]
            model = edit(
                model, tmp_path / f"edited{turn}", teach=taught, off=concept, work=work
            ).bundle.folder
            shutil.rmtree(taught)
        else:
            for start in 0, 5:
                with studio(model, work) as session:
                    for number in range(2):
                        decide(session, 10 * turn + start + number)
                    saved = start and session.save(tmp_path / f"saved{turn}")
            model = saved
        made = assert_true_of_itself(model, lessons, off, tmp_path.parent, work)

    again = fit(work, tmp_path / "again", decisions=model / "decisions.json")
    fresh = shutil.copytree(work / "discs", tmp_path / "fresh")
    shutil.copy(model / "decisions.json", tmp_path / "fresh.decisions.json")
    shutil.copytree(model / "lessons", tmp_path / "fresh.lessons")
    with studio(fresh, work) as session:
        shown, third = session.refit.head, cave.load(session.save(tmp_path / "third"))
    assert made.version == again.version == third.version != cave.load(discs).version
    assert shown.weights["readout"] == pytest.approx(made.bundle.head.weights["readout"], abs=1e-4)
    assert again.atlas("red").concepts[0].name == made.atlas("red").concepts[0].name


@pytest.mark.slow
def test_a_class_is_added_and_dropped_alike_by_every_way(work, discs, tmp_path):
    pink = lay_out(tmp_path / "new", "pink", range(300, 310))
    edited = edit(discs, tmp_path / "edited", add=pink, drop="yellow", work=work)
    shutil.rmtree(pink)
    assert [edited.classify(drawn(name, 902)).label for name in COLOURS] == [
        "red",
        ODD,
        None,
        "pink",
    ]
    assert edited.classify(drawn("pink", 903), miss_rate=0.2).decision.plausible[0] == "pink"
    assert (
        fit(work, tmp_path / "again", decisions=tmp_path / "edited/decisions.json").version
        == edited.version
    )
    with studio(tmp_path / "edited", work) as session:
        session.decide(
            log.Point(do="point", text="spot", **dict(session.spots("whole object", "pink")[0][1]))
        )
        saved = cave.load(session.save(tmp_path / "saved"))
    assert (
        saved.classify(drawn("pink", 902)).label == "pink"
        and saved.atlas("pink").concepts[-1].examples
    )


@pytest.mark.slow
def test_photos_that_it_gets_wrong_draw_a_warning_that_outlasts_an_edit(work, discs, tmp_path):
    for number, name in enumerate(NAMES):
        for seed in range(500 + 10 * number, 504 + 10 * number):
            (tmp_path / "field" / name).mkdir(parents=True, exist_ok=True)
            drawn(NAMES[number - 1], seed).save(tmp_path / "field" / name / f"{seed}.png")
    lay_out(tmp_path / "tests/val", "red", [600, 601])
    shutil.copytree(tmp_path / "field", tmp_path / "tests/val", dirs_exist_ok=True)
    for data, where in ("field", "that calibrated it"), ("tests", "on `val`"):
        measured = edit(discs, tmp_path / f"{data}1", data=tmp_path / data, work=work)
        for model in measured, edit(measured, tmp_path / f"{data}2", off="red/1", work=work):
            (line,) = [each for each in model.bundle.manifest.warnings if "guessing" in each]
            assert where in line and "cave-train audit" in line
            assert len(model.bundle.head.conformal.labels) == 27 + 12 * (data == "field")


@pytest.mark.slow
def test_corrected_labels_replace_those_that_calibrated_it(work, discs, tmp_path):
    lay_out(tmp_path / "field", "red", range(500, 503)).rename(tmp_path / "field/yellow")
    wrong = edit(discs, tmp_path / "wrong", data=tmp_path / "field", work=work)
    (tmp_path / "field/yellow").rename(tmp_path / "field/red")
    right = edit(wrong, tmp_path / "right", data=tmp_path / "field", work=work)
    found = [
        model.bundle.manifest.figures["accuracy.held-out"]["value"] for model in (wrong, right)
    ]
    assert found == [0, 1] and "0.0% right" not in str(right.bundle.manifest.warnings)


@pytest.mark.slow
def test_a_lesson_of_an_earlier_edit_can_be_forgotten(work, discs, tmp_path):
    shutil.copy(work / "data/red/0.png", lay_out(tmp_path / "lessons", "yellow", []))
    taught = edit(discs, tmp_path / "taught", teach=tmp_path / "lessons", work=work)
    with studio(taught.bundle.folder, work) as session:
        session.decide(log.Use(do="forget", photo=session.earlier[0].photo))
        assert cave.load(session.save(tmp_path / "back")).version == cave.load(discs).version


@pytest.mark.slow
def test_compare_counts_no_label_as_wrong(work, discs, tmp_path):
    silent = cave.load(discs)
    calibration = silent.engine.head.calibration.model_copy(update={"threshold": 9.0})
    object.__setattr__(silent.engine.head, "calibration", calibration)
    found = compare(discs, silent, lay_out(tmp_path / "tests", "red", range(400, 408)).parent)
    assert (found.verdict, found.overall.old.value, found.overall.new.value) == ("worse", 1, 0)


@pytest.mark.slow
def test_the_studio_starts_whatever_has_become_of_the_photos_and_its_file(work, discs, tmp_path):
    data, file = (
        shutil.copytree(work / "data", tmp_path / "data"),
        tmp_path / "discs.decisions.json",
    )
    with studio(discs, work, data) as session:
        gone = session.shelf.shot(sorted(session.plan.trained)[0])
        session.decide(log.Use(do="exclude", photo=gone))
        label_new(session, in_folder(tmp_path / "new", oddity(1)), "red")
        session.decide(log.Dismiss(do="dismiss", finding="x"))
    (data / gone.path).unlink()
    shutil.move(tmp_path / "new/photo.png", data / "red/filed.png")
    (tmp_path / "new").rmdir()
    lines = file.read_text().splitlines()
    file.write_text("\n".join([*lines[:-2], lines[-1]]))
    with reporting((said := []).append), studio(discs, work, data) as session:
        assert [(step.edit.do, bool(step.fault)) for step in session.steps] == [
            ("exclude", False), ("inbox", True), ("label", False),
        ]  # fmt: skip
        session.decide(off_the_sticker(session))
        assert cave.load(session.save(tmp_path / "saved")).classify(oddity(1)).label == "red"
    assert "no effect for now" in str(said) and len(EditLog.read(file).decisions) == 4


@pytest.mark.slow
def test_a_journal_has_one_writer_and_is_not_written_over_a_change(work, discs, tmp_path):
    with studio(discs, work) as session:
        with pytest.raises(cave.OptionError, match="another studio"), Journal(discs):
            pass
        session.decide(log.Dismiss(do="dismiss", finding="a"))
        (file := tmp_path / "discs.decisions.json").write_text("mine")
        with pytest.raises(OutputError, match="has changed since"):
            session.decide(log.Dismiss(do="dismiss", finding="b"))
        assert file.read_text() == "mine" and len(session.steps) == 1


@pytest.mark.slow
def test_a_new_part_may_take_a_name_that_another_has_given_up(work, discs):
    with studio(discs, work) as session:
        first, second = (dict(place) for _, place in session.spots("whole object")[:2])
        session.decide(log.Point(do="point", text="beak", **first))
        session.decide(log.Name(do="name", part="beak", text="bec"))
        session.decide(log.Point(do="point", text="beak", **second))
        assert not session.decide(log.Point(do="point", text="beak", **second))
        found = [(session.plan.called(part), len(own)) for part, own in session.plan.parts.items()]
        assert {("bec", 3), ("beak", 3)} < set(found)
        session.remove(session.steps[0].id)
        assert "no part 'beak'" in session.steps[0].fault and len(session.plan.looks[0]) == 4


@pytest.mark.slow
def test_a_model_without_examples_keeps_no_copy_of_a_lesson(work, tmp_path):
    private = fit(work, tmp_path / "private", set={"examples": 0})
    lesson = in_folder(tmp_path / "new/red", oddity(2)).parent
    edit(private, tmp_path / "taught", teach=lesson, work=work)
    again = edit(tmp_path / "taught", tmp_path / "again", off="yellow/1", work=work)
    assert again.classify(oddity(2)).label == "red"
    assert not [*(tmp_path / "again").rglob("*.jpg"), *(tmp_path / "again").glob("lessons/*")]


def test_a_saved_log_names_no_place_on_the_machine():
    paths = "/home/me/new/a.jpg", r"C:\Users\me\b.jpg", "../other/c.jpg", "red/d.jpg"
    shots = [Shot(path=path, sha256="0" * 64, box=(0, 0, 9, 9)) for path in paths]
    places = [log.Place(photo=shot, x=1, y=1) for shot in shots]
    edits = (
        log.Inbox(do="inbox", folder="/home/me"),
        log.Name(do="name", part="a", text="b", seen=places),
    )
    (kept,) = json.loads(EditLog(model="m", decisions=edits).portable().encode())["decisions"]
    assert [each["photo"]["path"] for each in kept["seen"]] == [
        "a.jpg",
        "b.jpg",
        "c.jpg",
        "red/d.jpg",
    ]


def test_a_file_that_is_not_decisions_says_why(tmp_path):
    (tmp_path / "d.json").write_text(
        '{"model": "a", "decisions": [{"do": "name", "part": "x"}]}', "utf-16"
    )
    with pytest.raises(DataError, match=r"d\.json is not a file of decisions.*text"):
        EditLog.read(tmp_path / "d.json")
