"""The evidence learner: its arithmetic, its folds, and a model of drawn discs."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge

import cave
from cave.arrays import unit
from cave.photos.box import Box
from cave_training import audit, compare, edit, train
from cave_training.data.reader import read_dataset
from cave_training.data.source import Source
from cave_training.learners.base import Validation
from cave_training.learners.evidence import gate, readout
from cave_training.learners.evidence.backdrop import backdrop_of, rim
from cave_training.learners.evidence.folds import folds_of
from cave_training.learners.evidence.parts import Drawn, Parts, evened, shared_parts
from cave_training.learners.evidence.selection import Settings, best_settings
from cave_training.packaging.quality import behind_linear, weaknesses
from cave_training.stages import concepts
from tests.support.engines import write_shallow_dinov2
from tests.support.exported import assert_agrees
from tests.support.photos import motorbike
from tests.support.servers import command
from tests.support.shapes import COLOURS, ODD, drawn, lay_out

NAMES = list(COLOURS)[:3]


def test_the_closed_form_is_a_fit_without_each_group():
    random = np.random.default_rng(0)
    pooled, targets = random.normal(size=(30, 7)), random.normal(size=(30, 3))
    groups = random.integers(0, 12, 30)
    found = gate.held_out_predictions(*map(torch.tensor, (pooled, targets)), gate.blocks_of(groups))
    penalty = gate.RIDGE * 30 * pooled.var(axis=0).mean()
    for group in set(groups):
        ridge = Ridge(penalty).fit(pooled[groups != group], targets[groups != group])
        assert np.allclose(
            found[groups == group], ridge.predict(pooled[groups == group]), atol=2e-3
        )


def test_the_readout_is_balanced_ridge_regression_even_when_a_class_is_added_later():
    labels = np.repeat([0, 1, 2], [20, 5, 9])
    pooled = np.random.default_rng(0).normal(size=(34, 6)).astype(np.float32) + labels[:, None]
    moments = readout.Moments.of(pooled[:25], labels[:25], 2).with_class(2, pooled[25:])
    found, shares = moments.solved(np.full(6, 0.4)), 1 / np.bincount(labels)[labels] / 3
    variance = np.cov(pooled.T, aweights=shares, bias=True).trace() / 6
    ridge = Ridge(0.4 * variance).fit(pooled, np.eye(3)[labels] - 1 / 3, shares)
    assert np.allclose(found["readout"], readout.SCALE * ridge.coef_, atol=1e-4)
    assert np.allclose(found["bias"], readout.SCALE * ridge.intercept_, atol=1e-4)


def test_a_backdrop_keeps_to_the_rim_and_is_no_one_classs():
    kinds = np.zeros((4, 8, 8), int)  # the ground, around an object, with a mark in one class
    kinds[:, 1:-1, 1:-1], kinds[:2, 0, :2] = 1, 2
    on_rim = np.tile(rim(np.ones((8, 8), bool)).ravel(), 4)
    labels = np.repeat([0, 0, 1, 1], 64)
    assert backdrop_of(kinds.ravel(), on_rim, labels, 4).tolist() == [1, 0, 0, 0]
    assert not backdrop_of(0 * labels, on_rim, labels, 1).any()  # it fills the photo


def test_a_regular_part_is_not_favoured_over_a_varied_one():
    cells = np.array([[0.9, 0, 0.436], [0.9, 0, 0.436], [0, 0.45, 0.893]])
    scaled = evened(Parts(np.eye(2, 3), ["vein", "spot"]), [Drawn(None, cells)])
    assert (cells @ scaled.T).max(axis=1) == pytest.approx([0.9] * 3)


def test_among_a_few_photos_a_part_is_not_one_photo():
    axes = np.eye(16, dtype=np.float32)  # each of eight photos is more unlike than its eight parts
    seen = [Drawn(SimpleNamespace(label="a"), unit(2 * axes[8 + n] + axes[:8])) for n in range(8)]
    parts = shared_parts(seen, [], seed=0)
    assert all(len(set((each.cells @ parts.vectors.T).argmax(axis=1))) >= 7 for each in seen)


def test_a_setting_must_beat_the_plain_one_and_the_class_token_by_more():
    def chosen(**gains):
        def quality(settings):
            return sum(gains.get(k, {}).get(v, 0) for k, v in settings._asdict().items())

        return best_settings(SimpleNamespace(plainly=0, quality=quality))

    assert chosen(context={1: 0.01}, texture={2: 0.01}, ridge={1: 0.004}) == Settings(texture=2)
    assert chosen(context={1: 0.02, 2: 0.021}) == Settings(context=2)


def test_a_group_stays_in_one_fold():
    groups = np.array([0, 0, 1, 1, 2, 2, 3, 4, 5, 6, 7, 8])
    folds = folds_of(np.zeros(12, int), groups, seed=0)
    assert (folds[:6:2] == folds[1:6:2]).all() and set(np.bincount(folds)) == {2, 3}


def test_a_group_is_a_column_or_a_pattern(tmp_path):
    lay_out(tmp_path, "red", [10, 11, 20])
    table = tmp_path / "objects.csv"
    table.write_text("image,class,Plant\nred/10.png,red,a\nred/11.png,red,b\nred/20.png,red,b\n")
    for group, wanted in ("plant", "abb"), (r"^(\d)", "112"):
        dataset = read_dataset(Source(table, group=group))
        assert "".join(item.photo.group for item in dataset.objects) == wanted
        assert ("Plant" in str(dataset.notes)) == (group != "plant")
    with pytest.raises(cave.OptionError, match=r"tells no photos apart.*'plant'"):
        read_dataset(Source(table, group="tree"))


def test_a_poor_model_is_called_poor():
    truth = np.arange(40) % 2

    def said(logits, border, things):
        found = Validation(truth, logits, np.ones(40), np.ones(0), truth, border, things, {})
        return " ".join(weaknesses(found, ["a", "b"]))

    assert not said(np.eye(2)[truth], 0.2, [20, 20])
    poor = said(np.ones((40, 2)), 0.7, [36, 4])
    assert "guessing" in poor and "border, which gives 70%" in poor and "b (4)" in poor
    for ours, warned in (0.4, True), (0.75, False):
        figures = {"accuracy.folds": {"value": ours}, "baseline.folds": {"value": 0.75}}
        assert bool(behind_linear(figures)) == warned


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    folder = tmp_path_factory.mktemp("evidence")
    write_shallow_dinov2(folder / "backbone")
    for number, name in enumerate(NAMES):
        lay_out(folder / "data", name, range(100 * number, 100 * number + 14))
    return folder


@pytest.fixture(scope="module")
def discs(work):
    changes = {"backbone": work / "backbone", "framing.size": 112}
    return train(work / "data", work / "discs", poses="none", set=changes, work=work)


@pytest.mark.slow
def test_it_looks_at_the_disc_and_its_maps_add_up(discs):
    assert discs.bundle.manifest.recipe["fit"] == "evidence"
    for name in NAMES:
        why = discs.explain(drawn(name, 900), concepts=20)
        assert why.label == name and why.conservation.error < 1e-4
        assert why.conservation.expected == pytest.approx(why.logits[name])
        heat = sum(concept.heatmap for concept in why.concepts)
        assert heat[14:98, 14:98].sum() > 0.75 * heat.sum()
        assert all(part.name.startswith("part ") for part in why.parts)
    assert discs.classify(motorbike()).label is None


@pytest.mark.slow
def test_every_option_works_with_it(discs):
    photo = drawn("red", 901)
    why = discs.explain(photo, versus=ODD, verify=True, objects=True, pose=True)
    assert why.contrast.margin == pytest.approx(why.logits["red"] - why.logits[ODD], abs=1e-6)
    assert why.contrast.heatmaps.for_.any() and why.pose is None
    assert [each.label for each in why.objects] == ["red"]
    hidden = discs.classify(photo, hide=why.parts[0].name)
    assert hidden.logits["red"] - why.logits["red"] == pytest.approx(why.parts[0].effect, abs=1e-5)
    assert discs.classify(photo, hide=Box(10, 10, 102, 102)).logits["red"] < why.logits["red"] / 2
    assert cave.load(discs.bundle.folder, precision="int8").classify(photo).label == "red"
    assert why.concepts[0].example is not None and discs.atlas("red").picture


@pytest.mark.slow
def test_it_can_be_audited_edited_and_compared(discs, work, tmp_path):
    assert not audit(discs, work / "data").wrong_labels
    pink = lay_out(tmp_path / "new", "pink", range(300, 310))
    edited = edit(discs, tmp_path / "edited", add=pink, drop="yellow", off="red/1")
    labels = [edited.classify(drawn(name, 902)).label for name in COLOURS]
    assert labels == ["red", ODD, None, "pink"]
    tests = lay_out(tmp_path / "tests", "pink", range(400, 408)).parent
    lay_out(tests, "red", range(410, 414))
    assert compare(discs, edited, tests).verdict == "better"


@pytest.mark.slow
@pytest.mark.parametrize(("classes", "photos"), [(3, 5), (1, 5), (2, 1)])
def test_a_few_photos_train_with_a_warning(work, tmp_path, classes, photos):
    for number, name in enumerate(NAMES[:classes]):
        lay_out(tmp_path / "data", name, range(100 * number, 100 * number + photos))
    changes = "--set", f"backbone={work / 'backbone'}", "--set", "framing.size=112"
    where = "--out", tmp_path / "few", "--work", work, "--set", "epochs=1"
    done = command("cave-train", "run", tmp_path / "data", "--poses", "none", *changes, *where)
    assert done.returncode == 0, done.stderr
    assert "too small to measure" in done.stdout and "Serve it with" not in done.stdout
    assert cave.load(tmp_path / "few").classify(drawn("red", 0)).target == "red"


def test_taught_photos_count_as_weighted_rows_of_the_regression():
    labels = np.repeat([0, 1, 2, 1, 0], [10, 10, 10, 2, 1])
    pooled = np.random.default_rng(0).normal(size=(33, 6)).astype(np.float32) + labels[:, None]
    weights = np.append(np.full(30, 0.1), [0.3, 0.05, 0.7])
    moments = readout.Moments.of(pooled[:30], labels[:30], 3)
    found = moments.with_photos(pooled[30:], labels[30:], weights[30:]).solved(np.full(6, 0.4))
    variance = np.cov(pooled.T, aweights=weights, bias=True).trace() / 6
    ridge = Ridge(0.4 * variance).fit(pooled, np.eye(3)[labels], weights / weights.sum())
    assert np.allclose(found["readout"], readout.SCALE * ridge.coef_, atol=1e-4)


@pytest.mark.slow
def test_one_corrected_photo_is_right_afterwards_and_the_rest_stay(discs, model, tmp_path):
    (folder := tmp_path / "corrected" / "Yellow").mkdir(parents=True)
    (photo := drawn("pink", 950)).save(folder / "1.png")
    assert discs.classify(photo).label != "yellow"
    taught = edit(discs, tmp_path / "taught", teach=folder.parent)
    assert taught.classify(photo).label == "yellow"
    assert all(taught.classify(drawn(c, n)).label == c for c in NAMES for n in range(960, 964))
    assert "taught 1 corrected photo of yellow." in (tmp_path / "taught/MODEL_CARD.md").read_text()
    folder.rename(folder.with_name("car"))
    with pytest.raises(cave.CaveError, match=r"no class 'car'.*--add"):
        edit(discs, tmp_path / "other", teach=folder.parent)
    with pytest.raises(cave.OptionError, match="train again"):
        edit(model, tmp_path / "other", teach=folder.parent)


@pytest.mark.slow
def test_a_name_keeps_the_version_and_follows_its_part(discs, work, tmp_path):
    photo = drawn("red", 901)
    part = discs.classify(photo).parts[0].name
    named = edit(discs, tmp_path / "named", name=f"{part}=a=b")
    named = edit(named, tmp_path / "again", name={"A=B": "rim", "yellow/0": "spot"})
    assert named.version == discs.version
    assert named.bundle.manifest.figures == discs.bundle.manifest.figures
    assert "mostly for its rim (" in named.classify(photo).summary
    assert named.atlas("yellow").names[0] == "spot"
    with pytest.raises(cave.OptionError, match=r"no part or concept 'beak'.*rim"):
        edit(named, tmp_path / "other", name="beak=bill")
    fresh = concepts(named, work / "data", tmp_path / "fresh")
    assert "rim" in [each.name for each in fresh.classify(photo).parts]


@pytest.mark.slow
def test_its_export_agrees_even_with_a_concept_off_and_a_class_dropped(discs, tmp_path):
    first = discs.classify(drawn("red", 903)).concepts[0].id
    edited = edit(discs, tmp_path / "edited", off=first, drop="yellow")
    photos = [*(drawn(name, 903) for name in COLOURS), drawn("red", 904).resize((300, 80))]
    assert_agrees(edited, tmp_path / "edited.onnx", photos)
