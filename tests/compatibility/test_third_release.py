"""What commit 3917de5 stored still opens, and gives the same answers."""

import json
import shutil

import pytest

import cave
import cave_training
from cave_training import stages
from cave_training.data.source import Source
from cave_training.edits.log import EditLog
from cave_training.learners.registry import load_recipe
from cave_training.studio.session import Session
from tests.support.answers import assert_holds
from tests.support.photos import FIXTURES
from tests.support.shapes import lay_out

RELEASED = FIXTURES / "released-3"
DATA = RELEASED / "data"
BUNDLES = "volumes", "appearance", "evidence", "inspection", "edited", "decided"


def recorded(name):
    return json.loads((RELEASED / name).read_bytes())


@pytest.mark.parametrize("name", BUNDLES)
def test_a_bundle_gives_its_answers(name):
    model, (whole, hidden) = cave.load(RELEASED / name), recorded("answers.json")[name]
    answer = model.explain(DATA / "28.png", versus="auto", verify=True)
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


def test_the_studios_decisions_open_whole_and_make_the_model_that_they_made(tmp_path):
    file = RELEASED / "evidence.decisions.json"
    stored = EditLog.read(file)
    assert stored.encode() == file.read_bytes()
    session = Session(cave.load(RELEASED / "evidence"), Source(DATA), tmp_path)
    session.replay(stored)
    assert tuple(session.steps) == stored.decisions
    ours, theirs = session.refit.head, cave.load(RELEASED / "decided").engine.head
    # Training may read its features in int8, which each kind of CPU rounds in its own way.
    assert ours.owners.tolist() == theirs.owners.tolist()
    assert ours.vectors == pytest.approx(theirs.vectors, abs=0.05)


@pytest.mark.parametrize(
    "name", ["dino", "evidence", "inspection", "first-quick.toml", "no-words.toml"]
)
def test_a_recipe_means_what_it_meant(name):
    recipe = load_recipe(RELEASED / name if "." in name else name)
    assert_holds(recorded("recipes.json")[name], recipe.model_dump(mode="json"))
