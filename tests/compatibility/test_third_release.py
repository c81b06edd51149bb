"""What commit 3917de5 stored still opens, and gives the same answers."""

import json
import shutil

import pytest

import cave
import cave_training
from cave.progress import reporting
from cave_training import stages
from cave_training.edits.log import EditLog
from cave_training.learners.registry import load_recipe
from tests.support.answers import assert_conserved, assert_holds
from tests.support.photos import FIXTURES
from tests.support.shapes import ODD, drawn, lay_out

RELEASED = FIXTURES / "released-3"
DATA = RELEASED / "data"
BUNDLES = "volumes", "appearance", "evidence", "inspection", "edited", "decided"


def recorded(name):
    return json.loads((RELEASED / name).read_bytes())


@pytest.mark.parametrize("name", BUNDLES)
def test_a_bundle_gives_its_answers(name):
    model, (whole, hidden) = cave.load(RELEASED / name), recorded("answers.json")[name]
    answer = model.explain(DATA / "28.png", versus="auto", verify=True)
    if name == "inspection":  # It now decides, and outlines its findings and its heatmaps anew.
        first = whole.pop("findings")[0]
        assert answer.findings[0].label == first["label"] and answer.decision.outcome == "reject"
        assert answer.findings[0].box == pytest.approx(first["box"], abs=1)
        del whole["decision"], whole["summary"], whole["conservation"], hidden["summary"]
        del whole["concepts"][0]["relevance"], whole["concepts"][0]["padding"]
        assert_conserved(answer)
    if name == "decided":  # The sentence now also says what `verify` found.
        whole["summary"] += " Hiding the Mitte ö raises the score, so do not rely on that reason."
    assert_holds(answer.to_dict("none"), whole, tolerance=1e-3)
    assert answer.logits == pytest.approx(whole["logits"], abs=1e-5)
    answer = model.classify(DATA / "30.png", hide=(0, 0, 16, 16), objects=True)
    assert_holds(answer.to_dict(), hidden, tolerance=1e-3)


@pytest.mark.parametrize("name", ["volumes", "appearance", "evidence", "inspection"])
def test_a_bundle_gets_a_new_atlas_in_its_own_place_and_keeps_its_version(name, tmp_path):
    folder = shutil.copytree(RELEASED / name, tmp_path / name)
    again = stages.atlas(RELEASED / name, DATA, folder, force=True)
    assert again.version == recorded("answers.json")[name][0]["model"]["version"]


def test_a_bundle_of_the_appearance_learner_can_be_edited(tmp_path):
    more = lay_out(tmp_path, "more", [])
    for number in range(10):
        shutil.copy(DATA / f"{number}.png", more)
    edited = cave_training.edit(
        RELEASED / "appearance", tmp_path / "edited", off="red/0", drop="pink", add=more
    )
    assert edited.classes == ["red", "yellow", "more"] and edited.atlas("red").concepts[0].off


def test_the_studios_decisions_open_whole_and_carry_over_to_a_new_model(tmp_path, tiny_backbone):
    file = RELEASED / "evidence.decisions.json"
    stored = EditLog.read(file)
    assert stored.encode() == file.read_bytes()
    with pytest.raises(cave.OptionError, match=r"train it again.*--decisions"):
        cave_training.api.studio(
            shutil.copytree(RELEASED / "evidence", tmp_path / "old"), DATA, port=0
        )
    changes = {"backbone": tiny_backbone, "framing.size": 56, "epochs": 1}
    with reporting((said := []).append):
        cave_training.train(
            DATA, tmp_path / "new", poses="none", set=changes, work=tmp_path, decisions=file
        )
    # The first two were written without their parts' places, so they fit no other model.
    assert str(said).count("Left out, since no part of this model is where") == 2
    assert EditLog.read(tmp_path / "new/decisions.json").decisions == stored.decisions[2:]


def test_a_gated_bundle_can_be_taught_and_given_a_class(tmp_path):
    more, lesson = lay_out(tmp_path, "more", []), lay_out(tmp_path / "lessons", "yellow", [])
    for number in range(10):
        drawn(ODD, number).resize((32, 32)).save(more / f"{number}.png")
    shutil.copy(DATA / "0.png", lesson)
    assert cave.load(RELEASED / "evidence").classify(DATA / "0.png").target != "yellow"
    edited = cave_training.edit(
        RELEASED / "evidence", tmp_path / "edited", add=more, teach=lesson.parent
    )
    assert edited.classify(DATA / "0.png").target == "yellow"
    assert edited.classify(drawn(ODD, 50).resize((32, 32))).target == "more"


@pytest.mark.parametrize(
    "name", ["dino", "evidence", "inspection", "first-quick.toml", "no-words.toml"]
)
def test_a_recipe_means_what_it_meant(name):
    recipe = load_recipe(RELEASED / name if "." in name else name)
    wanted = recorded("recipes.json")[name]
    if wanted["fit"] == "evidence":  # It now learns close-ups, which need a larger canvas.
        wanted |= {"reading": "auto", "parts": 5, "poses": "labelled", "meshes": {}}
        wanted["framing"] |= {"height": 448, "width": 448, "max_stretch": 1.0}
    if wanted["fit"] == "inspection":
        wanted |= {"miss_rate": 0.1, "false_alarm_rate": 0.05, "ignore": []}
    assert_holds(wanted, recipe.model_dump(mode="json"))
