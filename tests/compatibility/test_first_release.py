"""What commit 19b133f stored, and what it answered, still holds."""

import json
import shutil

import numpy as np
import pytest

import cave
from cave_research.table import merge
from cave_training import evaluate
from cave_training.evaluation.report.document import read_report
from cave_training.learners.registry import load_recipe
from tests.support.answers import assert_holds
from tests.support.photos import FIXTURES, MOTORBIKE_BOX, TINY, motorbike

RELEASED = FIXTURES / "released-1"
METHODS = ("cave", "ice", "mcd", "pcx")


def recorded(name):
    return json.loads((RELEASED / name).read_bytes())


def test_the_released_model_gives_its_answer_and_its_maps(resnet_model):
    answer = resnet_model.explain(motorbike(), box=MOTORBIKE_BOX, pose=True, objects=True)
    assert answer.model.version == "412f5e1e50d7bc29"
    assert_holds(answer.to_dict("none"), recorded("built-in.json"), tolerance=1e-3)
    maps, ours = (
        np.load(RELEASED / "built-in.npy"),
        [c.heatmap[::16, ::16] for c in answer.concepts],
    )
    assert np.abs(ours - maps).sum() < 1e-4 * maps.sum()


@pytest.mark.parametrize("name", ["quick", "quick-1", "paper"])
def test_a_recipe_file_means_what_it_meant(name, tmp_path):
    (tmp_path / "mine.toml").write_text(f'version = 1\nbase = "{name}"')
    recipe, before = load_recipe(tmp_path / "mine.toml"), recorded("recipes.json")[name]
    assert_holds(recipe.model_dump(mode="json"), before)
    assert set(recipe.model_dump(exclude_defaults=True)) <= set(before)


def test_a_recipe_file_with_no_base_names_the_line_that_restores_its_meaning(tmp_path):
    with pytest.raises(cave.CaveError, match=r'names no base.*meant base = "quick"'):
        load_recipe(RELEASED / "recipe.toml")
    (tmp_path / "mine.toml").write_text('base = "quick"\n' + (RELEASED / "recipe.toml").read_text())
    recipe = load_recipe(tmp_path / "mine.toml")
    assert_holds(recipe.model_dump(mode="json"), recorded("recipes.json")["recipe.toml"])


def test_an_owners_names_still_apply(tmp_path):
    shutil.copy(RELEASED / "names.toml", shutil.copytree(TINY, tmp_path / "mine"))
    assert cave.load(tmp_path / "mine").atlas("kettle").names[:2] == ["part 0", "Tülle"]


def test_reports_give_the_same_table():
    assert merge([read_report(RELEASED / f"report-{m}.json") for m in METHODS]) == recorded(
        "table.json"
    )


@pytest.mark.parametrize("method", METHODS)
def test_a_bundle_and_its_discoveries_measure_as_they_did(tiny, tmp_path, method):
    before = read_report(RELEASED / f"report-{method}.json")
    method, measure = method if method == "cave" else RELEASED / method, before.options["measure"]
    now = evaluate(tiny, RELEASED / "data", measure=measure, levels=2, method=method, work=tmp_path)
    # Factorising and clustering so few cells turn on the last digit. Vanilla LRP needs a network
    # that torch can rebuild, which this made-up one is not.
    unsteady = ("nmf", "pca", "silhouette", "davies", "sparsity", "fdd", "vanilla")
    steady = {k: f.value for k, f in before.figures.items() if not any(w in k for w in unsteady)}
    assert len(steady) > 10 and all(
        name in now.figures or "vanilla" in name for name in before.figures
    )
    assert {name: now.figures[name].value for name in steady} == pytest.approx(steady, abs=2e-3)
