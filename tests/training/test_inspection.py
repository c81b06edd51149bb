"""A normal class: findings, novelty, tiles and decisions, on drawn plates."""

import csv
import re
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from scipy.stats import binomtest

import cave
from cave.head.inspection import InspectionHead
from cave.photos.box import Box
from cave.photos.tiling import TiledFraming
from cave_service.admission import Lane
from cave_training import audit, edit, evaluate, train
from cave_training.data.dataset import Dataset, Object, PhotoFile
from cave_training.data.defects import as_whole_photos
from cave_training.data.reader import read_dataset
from cave_training.evaluation.figures import proportion
from cave_training.learners.inspection.perceptron import untaught
from tests.support.engines import write_shallow_dinov2
from tests.support.exported import assert_agrees
from tests.support.photos import encode
from tests.support.plates import lay_out, plate, trained_on
from tests.support.servers import serving

FRAMING = TiledFraming(
    height=112, width=112, fill=1, max_stretch=1, padding=(0, 0, 0), counted="box",
    side=280, longest=1000, overlap=28,
)  # fmt: skip


def test_tiles_cover_every_cell_once_and_the_photo_keeps_its_shape():
    frame = FRAMING.frame((1000, 600), Box(0, 0, 1000, 600))
    canvas = frame.framing.height, frame.framing.width
    assert canvas == (196, 280) and frame.scale == pytest.approx(0.28)
    whole = np.arange(28 * 40, dtype=np.float32).reshape(1, 28, 40)
    tiles = list(FRAMING.tiles(canvas, 7))
    assert len(tiles) == 6 and sum(whole[0][t.cells][t.own].size for t in tiles) == whole.size
    assert (FRAMING.stitched((whole[:, *t.cells] for t in tiles), canvas, 7) == whole).all()
    assert FRAMING.frame((2000, 600), Box(0, 0, 2000, 600)).scale == pytest.approx(0.28)
    assert FRAMING.frame((14000, 14000), Box(0, 0, 14000, 14000)).scale == pytest.approx(0.28)


def test_the_head_by_hand():
    # Channel 0 is normal, 1 is a crack with a margin of 3, and 2 is like nothing known.
    weights = {"usual": np.eye(3)[:1], "hidden": np.eye(3)[1:2], "lift": np.zeros(1)}
    weights |= {"readout": np.array([[23.0]]), "bias": np.array([-20.0]), "sharpness": np.ones(1)}
    weights |= {"novelty": np.array([0.6, 0.2]), "odds": np.array([0.5, -1])}
    owners = np.array([0, 0, 1])
    head = InspectionHead(["crack", "good"], np.eye(3), owners, normal=1, weights=weights)
    for channel, odds, concept in (1, 0.5 * (3 + 0.75 * 3) - 1, 0), (2, 2 * (3 - 2.5), 1):
        features = np.eye(3)[[channel] * 8 + [0] * 8].T.reshape(3, 4, 4)
        match, chance = head.match(features, np.ones((4, 4), bool)), 1 / (1 + np.exp(-odds))
        assert match.logits == pytest.approx([chance, 1 - chance])
        assert match.contributions[0][concept] == pytest.approx(chance) and not match.gate[2:].any()


def test_cells_that_touch_at_their_corners_are_one_defect():
    weights = untaught(2) | {"usual": np.eye(2)[:1], "novelty": np.array([0.9, 0.1])}
    weights |= {"odds": np.array([1.0, 0]), "sharpness": np.ones(1)}
    head = InspectionHead(["good", "unusual"], np.eye(2), np.arange(2), normal=0, weights=weights)
    scratch = np.eye(10, dtype=bool)
    match = head.match(np.array([~scratch, scratch], float), np.ones((10, 10), bool))
    (defect,) = head.defects(match)
    assert np.array_equal(defect.cells, scratch) and defect.novel


def test_boxes_mark_defects_and_a_photo_without_one_is_normal(tmp_path):
    bad, clean = (PhotoFile(tmp_path / name, (50, 50), name, "train") for name in "ab")
    boxes = Object(bad, "dent", Box(0, 0, 5, 5)), Object(bad, "crack", Box(10, 10, 30, 20))
    first, second = as_whole_photos(Dataset(tmp_path, boxes, (clean,), {}), "good").objects
    assert (first.label, first.box, len(first.polygons)) == ("crack", bad.whole, 2)
    assert (second.label, second.photo) == ("good", clean)


@pytest.mark.parametrize("right", [0, 3, 10])
def test_an_interval_is_wilsons_and_counts_groups(right):
    hits = np.arange(10) < right
    wanted = binomtest(right, 10).proportion_ci(method="wilson")
    for found in proportion(hits), proportion(hits.repeat(6), np.arange(10).repeat(6)):
        assert (found.n, found.low, found.high) == pytest.approx((10, *wanted))


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plates")
    write_shallow_dinov2(folder / "backbone")
    return folder


@pytest.fixture(scope="module")
def plates(work):
    return trained_on(lay_out(work / "data", {"good": 20, "hole": 10, "scratch": 10}), work)


@pytest.mark.slow
def test_it_outlines_a_defect_and_passes_a_good_plate(plates):
    for kind in "hole", "scratch":
        photo, place = plate(kind, 900)
        why = plates.explain(photo, miss_rate=0.2, versus="good", verify=True)
        (found,) = why.findings
        assert (why.label, found.label, found.novel) == (kind, kind, False)
        assert found.box.holds(place) and found.measured
        true = (np.asarray(photo) != np.asarray(plate("good", 900)[0])).any(axis=2).sum()
        assert found.area == pytest.approx(true, rel=0.35)
        assert why.decision.outcome == "reject" and why.conservation.error < 1e-4
        assert f"about {found.area} px" in why.summary and why.picture()
    good = plates.explain(plate("good", 901)[0], miss_rate=0.2)
    assert (good.label, good.findings, good.decision.outcome) == ("good", (), "pass")
    assert "decision is to pass" in good.summary and good.concepts[0].heatmap.any()


@pytest.mark.slow
def test_novelty_stops_a_defect_that_the_perceptron_takes_for_normal(plates):
    head, rusty = plates.engine.head, plate("rust", 902)[0]
    assert plates.classify(rusty, miss_rate=0.2).decision.outcome != "pass"
    blind = cave.load(plates.bundle.folder)
    weights = head.weights | {"bias": head.weights["bias"] - 100}
    blind.engine = replace(blind.engine, head=replace(head, weights=weights))
    answer = blind.classify(rusty)
    assert (
        answer.label != "good" and answer.findings[0].novel and "an unusual place" in answer.summary
    )


@pytest.mark.slow
def test_a_defect_of_20_px_in_4000_is_found_and_charged_for(plates, monkeypatch):
    photo, place = plate("hole", 903, (4000, 200), (3333, 120))
    why = plates.explain(photo)
    assert why.label == "hole" and why.findings[0].box.holds(place)
    assert why.conservation.error < 1e-4
    assert why.conservation.expected == pytest.approx(why.logits["hole"])
    heat = why.concepts[0].heatmap
    assert abs(heat.max(axis=0).argmax() * 4000 / heat.shape[1] - 3333) < 15
    costs, admit = [], Lane._admit
    monkeypatch.setattr(Lane, "_admit", lambda lane, cost: costs.append(cost) or admit(lane, cost))
    with serving(plates) as client:
        assert client.post("/classify", content=encode(photo)).json()["findings"]
    assert costs == [36 * 2]


@pytest.mark.long
def test_the_folds_choose_a_finer_reading_of_large_photos(work):
    data = lay_out(work / "large", {"good": 10, "scratch": 10}, size=(800, 160))
    model = trained_on(data, work, size=84)
    photo, place = plate("scratch", 904, (800, 160))
    assert model.bundle.manifest.framing.side > 84
    assert model.classify(photo).findings[0].box.holds(place)


@pytest.mark.slow
def test_normal_photos_alone_train_normal_against_unusual(work):
    model = trained_on(lay_out(work / "only", {"good": 20}), work)
    labels = [model.classify(plate(kind, 905)[0]).label for kind in ("good", "hole", "rust")]
    assert labels == ["good", "unusual", "unusual"]
    assert not [name for name in model.bundle.manifest.figures if name.startswith("accuracy")]
    with pytest.raises(cave.OptionError, match="needs photos of classes other than good"):
        model.classify(plate("good", 905)[0], miss_rate=0.1)
    tests = lay_out(work / "only-tests", {"good": 3, "hole": 3}, 5000)
    report = evaluate(model, tests)
    assert report.figures["auroc"].value == 1 and list(report.details["escapes"]) == ["hole"]

    photos = [plate("good", seed)[0] for seed in range(3000, 3040)]
    for asked, rate, low, high in (None, 0.05, 0, 6), (0.45, 0.45, 1, 24):
        decisions = [model.classify(each, false_alarm_rate=asked).decision for each in photos]
        assert {(each.miss_rate, each.false_alarm_rate) for each in decisions} == {(None, rate)}
        assert low <= sum(each.outcome != "pass" for each in decisions) <= high


@pytest.mark.slow
def test_one_photo_is_enough_and_a_region_can_be_ignored(work, tmp_path):
    model = trained_on(lay_out(work / "one", {"good": 1}), work, ignore="0,0,60,112")
    inside, outside = (plate("hole", 906, at=(x, 56))[0] for x in (25, 105))
    photos = plate("good", 906)[0], inside, outside
    outcomes = [model.classify(photo).decision.outcome for photo in photos]
    assert outcomes == ["pass", "pass", "reject"]
    assert model.classify(inside).logits == model.classify(photos[0]).logits
    assert_agrees(model, tmp_path / "one.onnx", photos)
    with pytest.raises(cave.CaveError, match="lies outside every photo"):
        trained_on(lay_out(work / "other", {"good": 1}), work, ignore="500,500,600,600")


@pytest.mark.slow
def test_what_is_no_part_goes_to_review_and_too_many_tiles_are_refused(plates):
    dead = plates.classify(Image.new("RGB", (140, 112)))
    assert (dead.label, dead.findings, dead.decision.outcome) == (None, (), "review")
    assert "check the camera" in dead.summary
    with serving(plates) as client:
        reply = client.post("/classify", content=encode(Image.new("RGB", (60_000, 16))))
    assert reply.status_code == 413 and "the limit is 100" in reply.text


def test_a_yolo_photo_without_a_label_file_is_not_taken_for_normal(tmp_path):
    for name, line in ("bad", "0 0.5 0.5 0.2 0.2"), ("fine", ""), ("unknown", None):
        plate("good", len(name))[0].save(tmp_path / f"{name}.png")
        if line is not None:
            (tmp_path / f"{name}.txt").write_text(line)
    (tmp_path / "classes.txt").write_text("dent")
    with pytest.raises(cave.CaveError, match=r"unknown\.png.*an empty label file"):
        as_whole_photos(read_dataset(tmp_path), "good")
    (tmp_path / "unknown.txt").touch()
    found = as_whole_photos(read_dataset(tmp_path), "good")
    assert sorted(item.label for item in found.objects) == ["dent", "good", "good"]


@pytest.mark.slow
def test_the_report_has_the_decisions_and_the_findings_on_masks(plates, work, tmp_path):
    tests = lay_out(tmp_path / "tests", {"good": 6, "hole": 4, "rust": 3}, 1000)
    for path in list(tests.glob("hole/*")):
        mask, (x, y) = Image.new("L", (140, 112)), plate("hole", int(path.stem))[1]
        mask.paste(255, (x - 9, y - 9, x + 9, y + 9))
        mask.save(path.with_stem(f"{path.stem}_mask"))
    report = evaluate(plates, tests, tmp_path / "report", miss_rate=0.2)
    found = {name: report.figures[name].value for name in ("escaped", "escaped.unknown", "on_mask")}
    assert found == {"escaped": 0, "escaped.unknown": 0, "on_mask": 1}
    page = (tmp_path / "report/report.html").read_text()
    assert "At a stated miss rate of 20%" in page and "0 of 4 photos" in page
    assert not re.search("mesh|occlu|rasteriser", page.partition("<h1>")[2].partition("<img")[0])
    rows = list(csv.DictReader((tmp_path / "report/predictions.csv").read_text().splitlines()))
    assert len(rows) == 13 and {row["decision"] for row in rows if row["class"] == "hole"} == {
        "reject"
    }

    for number in range(2):  # These are labelled as defects, and have none.
        plate("good", 2000 + number)[0].save(tests / f"rust/missed-{number}.png")
    others = lay_out(tmp_path / "others", {"rust": 2}, 7000)
    report = evaluate(plates, tests, tmp_path / "more", miss_rate=0.2, background=[others])
    assert report.figures["escaped.unknown"].photos == (2, 5)
    assert list(report.details["escapes"]) == ["rust", "hole"]
    assert "rust/missed-1.png" in (tmp_path / "more/report.html").read_text()
    assert audit(plates, work / "data").objects == 40
    with pytest.raises(cave.OptionError, match="train it again"):
        edit(plates, tmp_path / "edited", off="hole/0")
    with pytest.raises(cave.OptionError, match="no class 'ok', only good, hole, scratch"):
        train(work / "data", tmp_path / "bad", normal="ok")


@pytest.mark.slow
def test_its_export_reads_any_number_of_tiles(plates, tmp_path):
    photos = [plate(kind, 905)[0] for kind in ("good", "hole", "scratch")]
    large = photos[0].resize((500, 330))
    large.paste(photos[1], (200, 100))
    assert plates.engine.passes(large.size) > 4
    assert_agrees(plates, tmp_path / "plates.onnx", [*photos, large])
