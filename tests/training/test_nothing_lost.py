"""The commands, pointed at files that must survive them."""

import csv
import io
import json
import os
import shutil

import pytest
import torch

from cave import CaveError
from cave_research.commands import table
from cave_training import evaluate
from cave_training.errors import CheckpointError, RecipeError
from cave_training.learners.registry import load_recipe
from cave_training.learners.volumes.checkpoint import save_checkpoint
from cave_training.stages import check, poses
from tests.support.photos import FIXTURES, TINY, blobs

RELEASED = FIXTURES / "released-1"


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for n in range(3):
        blobs(n).save(f"{n}.jpg")
    (tmp_path / "objects.csv").write_text(
        "image,class,azimuth,elevation\n0.jpg,spoon,30,5\n1.jpg,spoon,90,5\n"
    )
    (tmp_path / "background.csv").write_text("image\n2.jpg\n")
    return tmp_path


def survives(path, attempt, words):
    before = path.read_bytes()
    with pytest.raises(CaveError, match=words):
        attempt()
    assert path.read_bytes() == before


def test_check_writes_over_its_own_sheet_and_no_photo(data):
    assert check(data, data / "sheet.jpg") == check(data, data / "sheet.jpg") == 0
    survives(data / "2.jpg", lambda: check(data, data / "2.jpg"), "one of the inputs")
    blobs(5).save(data / "unlisted.png")
    survives(data / "unlisted.png", lambda: check(data, data / "unlisted.png"), "never replaced")


def test_poses_replaces_neither_the_datas_file_nor_a_corrected_one(data):
    own, out = data / "objects.csv", data / "poses.csv"
    survives(own, lambda: poses(data, own, force=True), "never replaced")
    poses(data, out), poses(data, out, force=True)
    shutil.copy(out, own)
    survives(own, lambda: poses(data, own, force=True), "one of the inputs")
    out.write_bytes(out.read_bytes().replace(b",90.0,", b",95,"))
    survives(out, lambda: poses(data, out, force=True), "never replaced")


@pytest.mark.parametrize("name", ["predictions.csv", "report.html"])
@pytest.mark.parametrize("force", [False, True])
def test_evaluate_keeps_the_users_file(data, name, force):
    (data / name).write_text("mine")
    survives(
        data / name, lambda: evaluate(str(TINY), data, data, measure="pose", force=force), name
    )


def test_evaluate_keeps_a_report_with_no_seal_and_replaces_its_own(data):
    (out := data / "out").mkdir()
    old = shutil.copy(RELEASED / "report-cave.json", out / "report.json")
    survives(old, lambda: evaluate(str(TINY), data, out, measure="pose", force=True), "move it")
    old.unlink()
    for measure in "accuracy", "pose":
        evaluate(str(TINY), data, out, measure=measure, force=True)
    assert sorted(path.name for path in out.iterdir()) == ["report.html", "report.json"]


def test_a_checkpoint_that_cannot_be_written_leaves_the_last_one(tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    learner = torch.nn.Linear(1, 1)
    learner.recipe, optimiser = load_recipe("quick"), torch.optim.Adam(learner.parameters())
    save_checkpoint(tmp_path / "a.pt", 1, learner, optimiser)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(CheckpointError, match=r"a\.pt: No space left.*--work"):
        save_checkpoint(tmp_path / "a.pt", 2, learner, optimiser)
    assert [torch.load(path)["epochs"] for path in tmp_path.iterdir()] == [1]


def test_a_tables_names_cannot_run_in_a_spreadsheet(tmp_path, capsys):
    report = json.loads((RELEASED / "report-cave.json").read_bytes())
    report["model"]["name"], report["figures"] = "=1+1", {"@gain": {"value": -0.5, "n": 3}}
    (tmp_path / "report.json").write_text(json.dumps(report))
    table([tmp_path], as_csv=True)
    rows = list(csv.reader(io.StringIO(capsys.readouterr().out)))
    assert rows == [
        ["figure", "'=1+1", "'=1+1: 95% interval", "'=1+1: n"],
        ["'@gain", "-0.500", "", "3"],
    ]


def test_a_recipes_version_and_depth(tmp_path):
    def load(text):
        (tmp_path / "a.toml").write_text(text)
        return load_recipe(tmp_path / "a.toml")

    for version in '"1"', "1.0":
        assert load(f'version = {version}\nbase = "quick"') == load_recipe("quick")
    for text, words in (
        ('version = "2"', "upgrade"),
        ('version = "one"', "write version = 1"),
        ("a = " + "[" * 5000 + "]" * 5000, "nested too deeply"),
        ("base" + ".a" * 3000 + " = 1", "nested too deeply|base must"),
    ):
        with pytest.raises(RecipeError, match=words):
            load(text)
