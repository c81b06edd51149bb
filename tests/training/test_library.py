"""The public calls: their arguments, their silence, and what they show."""

import html
import importlib.util
import re
import time

import numpy as np
import pytest

import cave
import cave_training
from cave import progress
from cave_training import Progress
from cave_training.learners.registry import choose
from cave_training.recipes import parse_overrides
from tests.support.photos import FIXTURES, blobs, decode

MODEL, DATA = FIXTURES / "released-2/volumes", FIXTURES / "released-2/data"


def test_the_calls_print_nothing_unless_asked(tiny_backbone, tmp_path, capfd):
    capfd.readouterr()
    changes, events = {"backbone": tiny_backbone, "framing.size": 42, "concepts": 2}, []
    model = cave_training.train(
        DATA, tmp_path / "m", poses="none", set=changes, work=tmp_path, progress=events.append
    )
    mended = cave_training.edit(model, tmp_path / "e", off="pan/0", data=DATA)
    results = [
        cave_training.evaluate(model, DATA, measure="accuracy"),
        cave_training.audit(model, DATA),
        cave_training.compare(model, mended, DATA),
    ]
    assert capfd.readouterr() == ("", "") and {p.name for p in tmp_path.iterdir()} == {
        "m",
        "e",
        "features",
    }
    assert events[0].text.startswith("The learner is") and events[0].total is None
    assert Progress("Rendering", 2, 2) in events

    for result, page in zip(results, ("report", "audit", "compare"), strict=True):
        result.save(tmp_path / page)
        shown = re.fullmatch(r'<iframe srcdoc="([^"<]*)".*', result._repr_html_(), re.S)[1]
        assert html.unescape(shown) == (tmp_path / page / f"{page}.html").read_text("utf-8")
        with pytest.raises(cave.CaveError, match="force"):
            result.save(tmp_path / page)
    cave_training.audit(model, DATA, progress=True)
    assert "Looking for shortcuts: 20/20" in capfd.readouterr().err


def test_an_explanation_and_an_atlas_show_themselves(tiny):
    answer = tiny.explain(blobs(0))
    assert np.array_equal(decode(answer._repr_png_()), answer.picture())
    fresh = cave.load(tiny.bundle.folder)  # serving draws an old bundle's renders again
    assert fresh.atlas(tiny.classes[1])._repr_png_() == tiny.bundle.read("atlas/001/all.png")


def test_a_log_shows_a_stage_as_it_goes(capsys, monkeypatch):
    monkeypatch.setattr(progress, "LOG_SECONDS", 0.05)
    with progress.reporting(True):
        steps = progress.track(range(100), "Fitting\n")
        next(steps), next(steps), time.sleep(0.1), next(steps)
        assert capsys.readouterr().err.splitlines() == [r"Fitting\n: 0/100", r"Fitting\n: 2/100"]


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"dense": "false"}, "'dense': give True or False"),
        ({"skip_bad": "no"}, "'skip_bad': give True or False"),
        ({"sample": "many"}, "'sample'"),
        ({"layout": "heap"}, "'layout'"),
        ({"progress": "yes"}, "progress must be"),
        ({"model": 7}, "'model': give a name"),
        ({"data": None}, "'data'"),
        ({"data": "nowhere"}, "no file or folder"),
        ({"out": "/dev/null/x"}, "/dev/null"),
        ({"rasteriser": "pytorch3d"}, "PyTorch3D is not installed"),
    ],
)
def test_a_wrong_argument_is_named(given, words):
    with pytest.raises(cave.CaveError, match=words):
        cave_training.evaluate(**{"model": MODEL, "data": DATA} | given)


def test_the_rasteriser_is_the_one_that_the_report_names(monkeypatch):
    found = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda name: name == "pytorch3d" or found(name)
    )
    report = cave_training.evaluate(MODEL, DATA, measure="consistency", levels=0)
    assert "rasteriser embree" in report._repr_html_() and report.details["consistency"]


def test_a_photos_options_are_type_checked(tiny):
    for given in (
        {"verify": "false"},
        {"exact": "0"},
        {"pose": [1]},
        {"concepts": True},
        {"versus": []},
    ):
        with pytest.raises(cave.OptionError, match=next(iter(given))):
            tiny.explain(blobs(0), **given)
    assert (
        tiny.classify(blobs(0), verify=np.True_, pose=0, objects=None).parts[0].effect is not None
    )


@pytest.mark.parametrize(
    ("changes", "learner", "words"),
    [
        ([], "volumes", "dino is the default"),
        (["poses=none", "framing.size=336", "epochs=1"], "evidence", "--poses none selects"),
        (["poses=none", "views.flip=false"], "evidence", "--poses none selects"),
        (["poses=none", "backbone=timm/resnet18.a1_in1k"], "evidence", "you set backbone"),
        (["normal=good"], "inspection", "--normal selects"),
    ],
)
def test_the_learner_is_chosen_for_a_reason(changes, learner, words):
    choice = choose(None, parse_overrides(changes))
    assert choice.recipe.fit == learner and words in str(choice)


@pytest.mark.parametrize(
    ("recipe", "changes", "words"),
    [
        (None, ["poses=none", "echoes=4"], "evidence learner has no key 'echoes'.*--recipe dino"),
        (None, ["poses=none", "views.grey=0"], "no key 'views.grey'.*--recipe dino or quick"),
        (None, ["resolution=840"], "no key 'resolution'.*--recipe inspection$"),
        (None, ["normal=good", "framing.zoom=2"], "no key 'framing.zoom': remove it"),
        ("dino", ["vocabulary=words.txt"], "no key 'vocabulary': remove it.*CHANGELOG.md"),
        ("appearance", [], "the recipe appearance .*CHANGELOG.md"),
        ("dino", ["colour_weight=1"], "volumes learner has no key 'colour_weight': remove it"),
        ("dino", ["vocabulary=built-in"], "no key 'vocabulary': remove it"),
        ("appearance", [], "give dino, evidence, inspection, quick, paper or a TOML file"),
        ("quick-1", [], "give dino, evidence, inspection, quick, paper or a TOML file"),
        ("volumes", [], "volumes is a learner, and no recipe: give dino"),
    ],
)
def test_a_recipe_or_key_that_would_not_be_used_is_refused(recipe, changes, words):
    with pytest.raises(cave.CaveError, match=words):
        choose(recipe, parse_overrides(changes))
