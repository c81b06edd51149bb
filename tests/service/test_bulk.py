"""CSVs in and out of `cave classify` and `cave explain`, and going on after an interruption."""

import csv
import os

import pytest
from typer.testing import CliRunner

import cave
from cave_service.bulk.lists import read_list
from cave_service.cli import app
from tests.support.photos import TINY, blobs


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in").mkdir()
    for seed, name in enumerate(["a.png", "vélo.png", "c.png"]):
        blobs(seed).save(tmp_path / "in" / name)
    rows = "Filename;xmin;ymin;xmax;ymax\r\na.png;8;4;90,0;60\r\n"
    rows += "a.png;;;;\r\nvélo.png\r\nc.png;1;2;50;50\r\n"
    (tmp_path / "in/list.csv").write_bytes(rows.encode("cp1252"))

    def run(*arguments):
        words = [*arguments, "--model", str(TINY)]
        return CliRunner().invoke(app, words, standalone_mode=False, catch_exceptions=False)

    return run


def rows_of(path):
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))


def test_a_csv_of_boxes_gives_a_csv_of_answers(run, tiny, tmp_path):
    (tmp_path / "in/c.png").write_text("junk")
    assert run("classify", "in/list.csv", "-o", "out.csv").return_value == 1
    boxed, whole, accented, bad = rows_of(tmp_path / "out.csv")
    for row, box in (boxed, (8, 4, 90, 60)), (whole, None):
        answer = tiny.classify("in/a.png", box=box)
        assert (row["label"] or None, row["summary"]) == (answer.label, answer.summary)
        assert float(row["p(spoon)"]) == pytest.approx(answer.probabilities["spoon"], abs=1e-6)
    assert accented["file"] == "in/vélo.png" and "not a supported" in bad["error"]
    with pytest.raises(cave.OptionError, match="one of the inputs"):
        run("classify", "in/list.csv", "--csv", "in/list.csv")


@pytest.mark.parametrize("arguments", [("classify", "--csv", "out.csv"), ("explain", "-o", "why")])
def test_an_interrupted_run_goes_on_but_reuses_nothing_stale(run, tmp_path, monkeypatch, arguments):
    call, *output = arguments
    whole = run(call, "in/list.csv", *output).stdout
    real, asked, stop = getattr(cave.Model, call), [], ["c.png"]

    def counted(model, photo, **options):
        if photo.name in stop:
            raise cave.DeviceError("stopped")
        asked.append(photo.name)
        return real(model, photo, **options)

    monkeypatch.setattr(cave.Model, call, counted)
    with pytest.raises(cave.DeviceError):
        run(call, "in/list.csv", *output)
    (journal,) = tmp_path.rglob("*.progress")
    with journal.open("ab") as file:
        file.write(b'0123 ["cut short [1]')
    os.utime(tmp_path / "in/vélo.png", (0, 0))
    asked.clear(), stop.clear()
    assert run(call, "in/list.csv", *output).stdout == whole
    assert sorted(asked) == ["c.png", "vélo.png"] and not journal.exists()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a.png\nb.png\n", "column named image"),
        ('image,note\na.png,"5\nb.png,x\n', "not closed"),
        ("image,x0\na,b.png,1\n", "line 2"),
        ("image\n", "no photos"),
        ("image,x0,y0,x1\na.png,1,2,30\n", "box with no column y1"),
    ],
)
def test_a_bad_list_is_refused_with_its_cause(tmp_path, text, cause):
    (tmp_path / "list.csv").write_text(text)
    with pytest.raises(cave.OptionError, match=cause):
        read_list(tmp_path / "list.csv")


def test_a_list_may_have_a_line_break_in_a_quoted_name(tmp_path):
    (tmp_path / "list.csv").write_text('image\n"a\nb.png"\nc.png\n')
    assert [photo.name for _, photo, _ in read_list(tmp_path / "list.csv")] == ["a\nb.png", "c.png"]
