"""What commit c342a19 stored still opens, and gives the same answers."""

import json
import shutil

import pytest

import cave
import cave_training
from cave_research import commands
from cave_training import stages
from cave_training.auditing.report import Audit
from cave_training.evaluation.comparison import Comparison
from cave_training.evaluation.report.document import read_report
from cave_training.learners.registry import load_recipe
from tests.support.answers import assert_holds
from tests.support.photos import FIXTURES, MOTORBIKE_BOX, blobs, motorbike

RELEASED = FIXTURES / "released-2"


def recorded(name):
    return json.loads((RELEASED / name).read_bytes())


@pytest.mark.parametrize("name", ["volumes", "edited"])
def test_a_bundle_gives_its_answer(name):
    answer = cave.load(RELEASED / name).explain(RELEASED / "data/15.png", pose=True)
    assert_holds(answer.to_dict("none"), recorded("answers.json")[name], tolerance=1e-3)


def test_the_built_in_model_opens_from_a_folder_and_shares_todays_backbone(former_models, model):
    former = cave.load(former_models / "pascal12-mesh")
    answer = former.classify(motorbike(), box=MOTORBIKE_BOX, pose=True)
    assert answer.model.version == "367d1735ce1a057d"
    before = json.loads((FIXTURES / "built-in-2.json").read_bytes())
    assert_holds(answer.to_dict(), before, tolerance=1e-3)
    first, second = (each.engine.extractor.session.sessions[0] for each in (model, former))
    assert first is second


def test_a_recipe_means_what_it_meant():
    before, recipe = recorded("recipes.json")["dino"], load_recipe("dino")
    fields = type(recipe).model_fields
    added = fields.keys() - before.keys()
    assert all(
        getattr(recipe, k) == fields[k].get_default(call_default_factory=True) for k in added
    )
    assert_holds(before, recipe.model_dump(mode="json", exclude=added))


def test_a_rival_measures_as_it_did(tmp_path):
    model, data, before = (
        RELEASED / "volumes",
        RELEASED / "data",
        read_report(RELEASED / "report-tesnet.json"),
    )
    now = cave_training.evaluate(
        model, data, measure="accuracy", method=RELEASED / "tesnet", work=tmp_path
    )
    values = [{name: each.value for name, each in r.figures.items()} for r in (now, before)]
    assert values[0] == pytest.approx(values[1], abs=0.02)


def test_an_audit_and_a_comparison_are_read_whole_and_can_be_replaced(tmp_path):
    for kind, file in (Audit, "audit/audit.json"), (Comparison, "comparison/compare.json"):
        stored = {
            key: value for key, value in recorded(file).items() if key not in ("files", "seal")
        }
        read = kind.model_validate(stored)
        assert read.model_dump(mode="json", by_alias=True, exclude_unset=True) == stored
    out = shutil.copytree(RELEASED / "audit", tmp_path / "audit")
    found = cave_training.audit(RELEASED / "edited", RELEASED / "data", out, force=True)
    assert found.objects == recorded("audit/audit.json")["objects"]
    assert sorted(path.name for path in out.iterdir()) == ["audit.html", "audit.json"]


@pytest.mark.parametrize("name", ["volumes", "edited"])
def test_a_bundle_takes_a_class_that_sorts_first_and_then_every_stage(name, tmp_path):
    data = tmp_path / "data"
    shutil.copytree(RELEASED / "data", data)
    rows = (data / "objects.csv").read_text()
    for label in ["bowl", "cup"] if name == "edited" else ["bowl"]:
        (data / label).mkdir()
        for seed in range(10):
            blobs(100 * len(label) + seed, (32, 24)).save(data / f"{label}/{seed}.png")
            rows += f"{label}/{seed}.png,{label},train,,\n"
    (data / "objects.csv").write_text(rows)
    more = cave_training.edit(RELEASED / name, tmp_path / "more", add=data / "bowl")
    assert more.classes[-1] == "bowl" and "bowl" not in more.bundle.volumes
    again = stages.atlas(more, data, tmp_path / "again")
    assert (again.classes, again.version) == (more.classes, more.version)
    assert again.bundle.manifest.data["objects"]["bowl"] == {"train": 10, "held-out": 0, "val": 0}
    commands.rivals(more, data, tmp_path / "r", methods="tesnet", views=40, epochs=1, work=tmp_path)
    assert json.loads((tmp_path / "r/tesnet/rival.json").read_bytes())["classes"] == more.classes
