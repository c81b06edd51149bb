"""The scripts that make the manual's comparisons."""

import sys
from dataclasses import replace

import pytest
from PIL import Image

from benchmarks import keypoints, supervision, tables
from cave import OptionError
from cave_training.data.dataset import Keypoint
from cave_training.data.reader import read_dataset
from cave_training.evaluation.figures import Figure
from cave_training.evaluation.report.document import Report
from tests.support.photos import blobs
from tests.support.servers import assert_one_line_error, command
from tests.training.test_parts import CAR

HIDDEN = "accuracy.occluded_40_60"


@pytest.fixture
def report(tmp_path):
    def write(name, method, figures, version="1", data="voc", objects=9, **options):
        content = Report(
            model={"version": version},
            data={"name": data, "split": "val", "objects": objects},
            options={"method": method} | options,
            figures={
                key: Figure(value=v, low=v - 0.1, high=v + 0.1, n=9, percent="occluded" in key)
                for key, v in figures.items()
            },
            **{"recipe": {}, "skipped": {}, "notes": [], "details": {}},
        )
        (tmp_path / name).write_text(content.model_dump_json())
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    ("label", "whole"), [("listed_parts", "listed_parts"), ("parts", "mask"), ("box", "box")]
)
def test_the_tables_join_reports_and_mark_the_best(report, tmp_path, capsys, label, whole):
    def maps(local, cover):
        return {"localisation.box": 0.9, f"localisation.{label}": local, f"coverage.{whole}": cover}

    reports = [
        report("a", "craft", maps(0.2, 0.7) | {"deletion.colour": 0.6}),
        report("b", "cave", maps(0.4, 0.5) | {HIDDEN: 0.8, "dense.occluded_40_60": 0.7}),
        report("c", "cave", {"deletion.colour": 0.3}),
    ]
    tables.main(tmp_path / "figure.png", reports)
    lines = capsys.readouterr().out.splitlines()
    assert lines[2:4] == [
        "| CAVE | **0.400** (0.300–0.500) | 0.500 (0.400–0.600) |  | **0.300** (0.200–0.400) |  |",
        "| CRAFT | 0.200 (0.100–0.300) | **0.700** (0.600–0.800) |  | 0.600 (0.500–0.700) |  |",
    ]
    assert lines[7:9] == [
        "| CAVE |  | **80.0** (70.0–90.0) |  |  |  |  |",
        "| Dense |  | 70.0 (60.0–80.0) |  |  |  |  |",
    ]
    with Image.open(tmp_path / "figure.png") as picture:
        colours = {colour[:3] for _, colour in picture.getcolors(1 << 24)}
    assert (0xD5, 0x5E, 0) in colours and (0, 0x72, 0xB2) not in colours  # CAVE, and no rival head


@pytest.mark.parametrize(
    ("low", "high", "lengths"), [(0.25, 1, [0.25, 0.5]), (None, None, [0, 0]), (0.75, 1, [0, 0.5])]
)
def test_the_figure_is_drawn_whatever_the_interval(tmp_path, low, high, lengths):
    figure = Figure(value=0.5, low=low, high=high, n=1)
    tables.plot({"cave": {"localisation.box": figure, HIDDEN: figure}}, "box", tmp_path / "a.png")
    assert tables.whiskers(figure) == [[length] for length in lengths]


def test_an_ablation_and_a_researchers_method_get_rows_of_their_own(report):
    reports = [
        report("a", "cave", {HIDDEN: 0.8}, attribution="nov-lrp"),
        report("b", "cave", {HIDDEN: 0.7}, attribution="grad-cam"),
        report("c", "mine:Middle", {HIDDEN: 0.6}),
    ]
    titles = list(map(tables.title, tables.read(reports)))
    assert titles == ["CAVE", "CAVE, attribution=grad-cam", "mine:Middle"]


def test_the_tables_refuse_reports_that_do_not_belong_together(report, tmp_path):
    first, picture = report("a", "cave", {HIDDEN: 0.8}), tmp_path / "figure.png"
    with pytest.raises(OptionError, match="different models"):
        tables.main(picture, [first, report("b", "tesnet", {HIDDEN: 0.8}, version="2")])
    with pytest.raises(OptionError, match="different data"):
        tables.main(picture, [first, report("b", "tesnet", {HIDDEN: 0.8}, data="apples")])
    with pytest.raises(OptionError, match="different objects"):
        tables.main(picture, [first, report("b", "tesnet", {HIDDEN: 0.8}, objects=3)])
    with pytest.raises(OptionError, match=f"differ on cave's {HIDDEN}"):
        tables.main(picture, [first, report("c", "cave", {HIDDEN: 0.7})])
    with pytest.raises(OptionError, match="needs a method with both"):
        tables.main(picture, [first])
    result = command(sys.executable, "-m", "benchmarks.tables", first, first)
    assert_one_line_error(result, "picture to write")


def test_supervision_halves_any_layout(tmp_path):
    for number in range(40):
        folder = tmp_path / "data" / ("val" if number < 8 else "train")
        (folder := folder / ("bus" if number % 4 else "cat")).mkdir(parents=True, exist_ok=True)
        blobs(number).save(folder / f"{number}.png")
    supervision.write_halves(tmp_path / "data", tmp_path / "out")

    def photos(name, split):
        found = read_dataset(tmp_path / "out" / name).objects_in(split)
        return {int(item.photo.path.stem) for item in found}

    one, other = photos("half0.csv", "train"), photos("half1.csv", "train")
    assert one and other and not one & other
    assert one | other == {number for number in range(8, 40) if number % 4}
    assert photos("val.csv", "val") == {1, 2, 3, 5, 6, 7}

    kept = dict.fromkeys(["half0.csv", "background.csv"], "from an earlier run")
    for name, text in kept.items():
        (tmp_path / "out" / name).write_text(text)
    supervision.write_halves(tmp_path / "data", tmp_path / "out")
    assert {name: (tmp_path / "out" / name).read_text() for name in kept} == kept


def test_keypoints_place_a_part_by_hand():
    boat = replace(CAR, keypoints=(Keypoint("head_left", 50, 150), Keypoint("tail", 300, 190)))
    places = ["among head tail", "above head tail", "below head tail", "among head mast"]
    assert [keypoints.is_at(p, boat, (310, 180)) for p in places] == [True, False, True, None]
    assert [keypoints.is_at(p, boat, (200, 120)) for p in places] == [False, True, False, None]
