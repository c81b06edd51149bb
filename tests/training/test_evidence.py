"""The evidence learner: its arithmetic, its folds, and a model of drawn discs."""

import numpy as np
import pytest
import sklearn.linear_model
from PIL import Image, ImageDraw

import cave
from cave.arrays import unit
from cave.close_ups.head import CloseUpHead
from cave.photos.box import Box
from cave.photos.decoding import Photo
from cave.progress import reporting
from cave_training import audit, compare, edit, train
from cave_training.data.reader import read_dataset
from cave_training.data.source import Source
from cave_training.edits.log import EditLog, Mend, Name, Place, Point
from cave_training.edits.session import Session
from cave_training.evaluation.figures import proportion
from cave_training.learners.base import Validation
from cave_training.learners.evidence import parts
from cave_training.learners.evidence.reader import Table
from cave_training.learners.evidence.readout import Regression, vectors_of
from cave_training.learners.evidence.ridge import Ridge
from cave_training.learners.evidence.views import Change
from cave_training.learners.folds import folds_of
from cave_training.learners.gated import readout
from cave_training.learners.stored import learner_of
from cave_training.packaging.draft import Draft
from cave_training.packaging.quality import poor_figures, weaknesses
from tests.support.engines import write_shallow_dinov2
from tests.support.exported import assert_agrees
from tests.support.photos import blobs, motorbike
from tests.support.servers import command
from tests.support.shapes import COLOURS, ODD, drawn, lay_out

NAMES = list(COLOURS)[:3]


@pytest.mark.parametrize("width", [7, 50])  # With more columns than rows, it solves the dual.
def test_held_out_predictions_are_those_of_a_fit_that_never_saw_the_fold(width):
    random = np.random.default_rng(0)
    x, targets = random.normal(2, size=(30, width)).astype("f"), random.normal(size=(30, 3))
    weights, folds, rows = random.uniform(0.5, 2, 30), np.arange(30) % 4, np.arange(30) > 2
    ridge = Ridge(x[:20])
    ridge.extend(x[20:])
    weight, found = ridge.solve(weights * rows, targets, 0.1, folds)
    plain = sklearn.linear_model.Ridge(0.1 * (x[rows] ** 2).sum(1).mean())
    plain.fit(x[rows], targets[rows], weights[rows])
    for own in weight, ridge.solve(weights * rows, targets, 0.1).weight:
        assert own == pytest.approx(plain.coef_.T, abs=1e-4)
    for fold in range(4):
        own = rows & (folds != fold)
        wanted = plain.fit(x[own], targets[own], weights[own]).predict(x[folds == fold])
        assert found[folds == fold] == pytest.approx(wanted, abs=1e-4)


def table_of(features, changes=(Change.PLAIN,)):
    count = len(features) // len(changes)
    owners = np.arange(count).repeat(len(changes))
    return Table(features, owners, np.tile(changes, count), None, None)


FINDER = parts.without_parts({"mean": np.zeros(8), "hidden": np.zeros(1)})
FINDER = parts.with_slots(FINDER, np.eye(2, 8), np.ones(2))


def fitted(table, labels, live=(True, True, True)):
    """Fit three slots, of which the last class may use only those that are `live`."""
    folds, live = np.arange(len(labels)) % 5, np.array([[True] * 3] * labels.max() + [live])
    return Regression(table, labels, folds, FINDER).fit(labels, folds, live)


@pytest.mark.parametrize(("telling", "least", "most"), [([0, 1, 2], 0, 0.1), ([0], 0.9, 1.001)])
def test_the_whole_object_takes_only_what_the_parts_cannot_explain(telling, least, most):
    labels, features = np.arange(200) % 2, np.random.default_rng(0).normal(size=(200, 3, 3, 8))
    features[:, telling] += 4 * labels[:, None, None, None]
    weights = fitted(table_of(features), labels)
    vectors = vectors_of(weights, features[labels > 0])
    paid = ((vectors * weights["readout"][1]).sum(axis=2) + weights["bias"][1]).clip(min=0)
    assert least <= paid[:, 0].sum() / paid.sum() <= most


def test_the_other_slots_make_up_for_one_that_is_off_or_out_of_sight():
    labels, features = np.arange(200) % 2, np.random.default_rng(0).normal(size=(200, 3, 3, 8))
    features += 4 * labels[:, None, None, None]
    owners, seen = np.arange(2).repeat(3), features[labels > 0]

    def paid(weights, features):
        head = CloseUpHead(["a", "b"], np.ones((6, 8)), owners, weights=weights, finder=FINDER)
        return head.scored(vectors_of(weights, features))[0][:, 1].mean(axis=0)

    usual = paid(weights := fitted(table_of(features), labels), seen)
    off = paid(fitted(table_of(features), labels, (True, False, True)), seen)
    assert off[1] == 0 and off.sum() == pytest.approx(usual.sum(), rel=0.1)
    alone = paid(weights, seen * np.array([1, 0, 0])[:, None, None])
    assert usual[0] < 0.1 * usual.sum() and alone[0] > 0.8 * usual.sum() and not alone[1:].any()


def test_an_object_that_is_left_out_shapes_nothing():
    features = np.random.default_rng(0).normal(size=(60, 3, 3, 8))
    labels = np.where(np.arange(60) < 12, -1, np.arange(60) % 3)
    before = fitted(table_of(features), labels)
    features[:12] *= -50
    for name, values in fitted(table_of(features), labels).items():
        assert (values == before[name]).all()


@pytest.mark.parametrize("change", [Change.MIRRORED, Change.COVERED, Change.SHIFTED])
def test_a_change_that_turns_one_class_into_another_is_not_learnt_for_them(change):
    random, labels = np.random.default_rng(0), np.arange(90) % 3
    shown = np.stack([labels, np.array([1, 0, 2])[labels]], axis=1).ravel()
    features = 2 * random.normal(size=(3, 3, 3, 8))[shown] + random.normal(size=(180, 3, 3, 8))
    found = Regression(
        table_of(features, [Change.PLAIN, change]), labels, np.arange(90) % 5, FINDER
    )
    assert found.unfit == {(0, change), (1, change)}


def test_a_part_that_is_another_thing_in_one_class_is_not_shared():
    differences = np.tile(np.eye(3, 6), (5, 1, 1))  # five classes, each with the same three parts
    differences[1, 2], differences[3, 0] = np.eye(6)[5], unit(np.array([2, 3, 0, 0, 0, 0.0]))
    assert np.argwhere(~parts.shared(differences)).tolist() == [[1, 2], [3, 0]]


def test_a_gated_readout_is_balanced_ridge_regression_even_when_a_class_is_added_later():
    labels = np.repeat([0, 1, 2], [20, 5, 9])
    pooled = np.random.default_rng(0).normal(size=(34, 6)).astype(np.float32) + labels[:, None]
    moments = readout.Moments.of(pooled[:25], labels[:25], 2).with_class(2, pooled[25:])
    found, shares = moments.solved(np.full(6, 0.4)), 1 / np.bincount(labels)[labels] / 3
    variance = np.cov(pooled.T, aweights=shares, bias=True).trace() / 6
    ridge = sklearn.linear_model.Ridge(0.4 * variance)
    ridge.fit(pooled, np.eye(3)[labels] - 1 / 3, shares)
    assert np.allclose(found["readout"], readout.SCALE * ridge.coef_, atol=1e-4)
    assert np.allclose(found["bias"], readout.SCALE * ridge.intercept_, atol=1e-4)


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

    def said(logits, things):
        found = Validation(truth, logits, np.ones(40), np.ones(0), truth, things, {})
        return " ".join(weaknesses(found, ["a", "b"]))

    assert not said(np.eye(2)[truth], [20, 20])
    assert "b (4)" in said(np.ones((40, 2)), [36, 4])
    for right, words in (22, ["guessing", "linear"]), (32, ["linear"]), (36, []):
        hits = {"accuracy.folds": right, "baseline.folds": 36}
        figures = {name: proportion(np.arange(40) < n).model_dump() for name, n in hits.items()}
        lines = poor_figures(figures, 2)
        assert all(
            w in line and "`cave-train " in line for w, line in zip(words, lines, strict=True)
        )


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    folder = tmp_path_factory.mktemp("evidence")
    write_shallow_dinov2(folder / "backbone")
    for number, name in enumerate(NAMES):
        lay_out(folder / "data", name, range(100 * number, 100 * number + 14))
    return folder


def fit(work, data, **changes):
    changes |= {"backbone": work / "backbone", "framing.size": 112}
    return train(data, data.with_name("model"), poses="none", set=changes, work=work)


@pytest.fixture(scope="module")
def discs(work):
    return fit(work, work / "data")


@pytest.mark.slow
def test_it_looks_at_the_disc_and_its_maps_add_up(discs):
    assert discs.bundle.manifest.recipe["fit"] == "evidence"
    for name in NAMES:
        why = discs.explain(drawn(name, 900), concepts=20)
        assert why.label == name and why.conservation.error < 1e-4
        assert why.conservation.expected == pytest.approx(why.logits[name])
        heat = sum(concept.heatmap for concept in why.concepts)
        assert heat[14:98, 14:98].sum() > 0.75 * heat.sum()
        assert all(parts.is_numbered(p.name) or p.name == "whole object" for p in why.parts)
    assert discs.classify(motorbike()).label is None


@pytest.mark.slow
@pytest.mark.parametrize(("precision", "packs"), [("fp32", False), ("int8", False), ("fp32", True)])
def test_a_contribution_depends_only_on_the_pixels_shown_for_it(discs, precision, packs):
    engine = cave.load(discs.bundle.folder, "cpu", precision=precision).engine
    engine.extractor.packs = packs  # as on a GPU
    reading = engine.read(Photo(drawn("red", 905)), Box(0, 0, 112, 112))
    noise = np.random.default_rng(0).normal(size=reading.image.shape).astype("f")

    def paid(changed):
        features = engine.close_ups(np.where(changed, noise, reading.image), reading.found)[2]
        return engine.head.judged(features)[0]

    before, red = paid(False), discs.classes.index("red")
    assert before[red] == pytest.approx(reading.match.contributions[red], abs=1e-5)
    maps = engine.all_maps(reading, red)
    assert len(maps) > 2
    for slot, heat in maps.items():
        shown = reading.masks[slot] > 0
        assert (paid(~shown)[:, slot] == before[:, slot]).all()
        assert paid(shown)[red, slot] != before[red, slot]
        left, top, right, bottom = reading.found.windows[slot]
        ys, xs = np.add(np.nonzero(heat), 0.5)
        assert left < xs.min() < xs.max() < right and top < ys.min() < ys.max() < bottom
        assert not heat[~shown].any() and heat.sum() == pytest.approx(before[red, slot], rel=1e-3)


@pytest.mark.slow
def test_a_background_that_gives_the_class_away_is_not_learnt(work, tmp_path):
    def on(ground, name, seed):
        photo = blobs(seed, (112, 112)).convert("L").point(lambda x: 90 + x // 6).convert("RGB")
        photo = np.asarray(photo) + np.uint8([[0, 0, 90], [0, 70, 40]][ground])
        disc = np.asarray(drawn(name, seed))
        return Image.fromarray(np.where(np.ptp(disc, axis=2, keepdims=True) > 0, disc, photo))

    for ground, name in enumerate(["red", "pink"]):
        (tmp_path / "data" / name).mkdir(parents=True)
        for seed in range(12 * ground, 12 * ground + 12):
            on(ground, name, seed).save(tmp_path / "data" / name / f"{seed}.png")
    model = fit(work, tmp_path / "data", epochs=1)
    assert (
        "only what lies inside its outline" in (model.bundle.folder / "MODEL_CARD.md").read_text()
    )
    for ground, name in enumerate(["pink", "red"]):
        assert {model.classify(on(ground, name, 900 + n)).target for n in range(5)} == {name}


@pytest.mark.slow
def test_photos_of_no_object_are_read_whole(work, tmp_path):
    def texture(name, seed):
        grain = np.random.default_rng(seed).integers(0, 256, {"a": (28, 28), "b": (4, 56)}[name])
        return Image.fromarray(grain.astype(np.uint8)).resize((112, 112)).convert("RGB")

    for name in "ab":
        (tmp_path / "data" / name).mkdir(parents=True)
        for seed in range(8):
            texture(name, seed).save(tmp_path / "data" / name / f"{seed}.png")
    with reporting((said := []).append):
        model = fit(work, tmp_path / "data", epochs=1)
    assert "each is read whole" in str(said) and "--set reading=object" in str(said)
    why = model.explain(texture("b", 900))
    assert why.label == "b" and {part.name for part in why.parts} <= {*parts.TILE_NAMES}
    assert_agrees(model, tmp_path / "whole.onnx", [texture("a", 901).resize((112, 70))])


@pytest.mark.slow
def test_arrows_are_not_learnt_from_their_mirror_images(work, tmp_path):
    ways = ["right", "up", "left", "down"]

    def arrow(way, seed):
        random, photo = np.random.default_rng(seed), Image.new("RGB", (112, 112), (200, 200, 190))
        outline = np.array([(-3, -1), (0, -1), (0, -3), (3, 0), (0, 3), (0, 1), (-3, 1)])
        outline = outline * random.uniform(9, 12) + random.uniform(48, 64, 2)
        ImageDraw.Draw(photo).polygon(outline.ravel().tolist(), tuple(random.integers(0, 90, 3)))
        return photo.rotate(90 * ways.index(way))

    for number, way in enumerate(ways):
        (tmp_path / "data" / way).mkdir(parents=True)
        for seed in range(10 * number, 10 * number + 10):
            arrow(way, seed).save(tmp_path / "data" / way / f"{seed}.png")
    with reporting((said := []).append):
        model = fit(work, tmp_path / "data", epochs=3)
    assert "No mirrored views are used for left, right," in str(said)
    assert all(model.classify(arrow(way, n)).target == way for way in ways for n in (900, 901, 902))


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
    done = command("cave-train", "run", tmp_path / "data", *changes, *where)
    assert done.returncode == 0 and "most objects have no viewpoint" in done.stderr, done.stderr
    assert "too small to measure" in done.stdout and "Serve it with" not in done.stdout
    assert cave.load(tmp_path / "few").classify(drawn("red", 0)).target == "red"


def test_a_gated_models_lessons_count_as_weighted_rows_of_the_regression():
    labels = np.repeat([0, 1, 2, 1, 0], [10, 10, 10, 2, 1])
    pooled = np.random.default_rng(0).normal(size=(33, 6)).astype(np.float32) + labels[:, None]
    weights = np.append(np.full(30, 0.1), [0.3, 0.05, 0.7])
    moments = readout.Moments.of(pooled[:30], labels[:30], 3)
    found = moments.with_photos(pooled[30:], labels[30:], weights[30:]).solved(np.full(6, 0.4))
    variance = np.cov(pooled.T, aweights=weights, bias=True).trace() / 6
    ridge = sklearn.linear_model.Ridge(0.4 * variance)
    ridge.fit(pooled, np.eye(3)[labels], weights / weights.sum())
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
def test_a_name_keeps_the_version(discs, tmp_path):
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


@pytest.mark.slow
def test_its_export_agrees_even_with_a_concept_off_and_a_class_dropped(discs, tmp_path):
    first = discs.classify(drawn("red", 903)).concepts[0].id
    edited = edit(discs, tmp_path / "edited", off=first, drop="yellow")
    photos = [*(drawn(name, 903) for name in COLOURS), drawn("red", 904).resize((300, 80))]
    assert_agrees(edited, tmp_path / "edited.onnx", photos)


@pytest.fixture
def session(discs, work, tmp_path):
    learner = learner_of(discs.bundle.manifest, work=work)
    session = Session(Draft.of(discs.bundle), learner, [tmp_path])
    session.shelf.add(read_dataset(work / "data"))
    return session


@pytest.mark.slow
def test_another_models_names_find_their_parts_and_none_is_lost(discs, session):
    part = discs.classify(drawn("red", 901)).parts[0].name
    seen = tuple(place for _, place in session.spots(part))
    corner = Place(photo=seen[0].photo, x=1, y=1)
    old = [("part 7", "rim", seen), ("part 8", "edge", seen[:3]), ("part 9", "sky", (corner,))]
    edits = [Name(do="name", part=was, text=text, seen=places) for was, text, places in old]
    before = session.refit.fit.table.features
    session.replay(EditLog(model="another", decisions=edits))
    *made, lost = session.steps
    assert "no part of this model is where 'part 9' was" in lost.fault
    assert lost.edit.model == "another"
    named, pointed = sorted((step.edit for step in made), key=lambda edit: edit.do)
    assert (named.part, pointed.do, {named.text, pointed.text}) == (part, "point", {"rim", "edge"})
    after = session.refit.fit.table.features
    assert (after[:, :-1] == before).all() and after[:, -1].any(axis=(1, 2)).mean() > 0.9
    assert session.refit.fit.right.all()
    with pytest.raises(cave.OptionError, match="does not look there"):
        session.decide(Point(do="point", text="sky", **dict(corner)))


@pytest.mark.slow
def test_a_click_takes_a_thing_into_the_outline_of_other_photos_too(discs, session, tmp_path):
    def with_handle(seed):
        (photo := drawn("red", seed)).paste(blobs(seed, (20, 112)).convert("L"), (0, 0))
        ImageDraw.Draw(photo).rectangle((2, 40, 20, 72), "white", "black", 2)
        return photo

    def outline(plan, seed):
        with_handle(seed).save(path := tmp_path / f"{seed}" / "photo.png")
        (key,) = session.shelf.take_in(str(path.parent)).keys
        return key, session.editor.read_pixels(plan, session.shelf.need(key))[1]

    for seed in 1, 2:
        (tmp_path / f"{seed}").mkdir()
    key, before = outline(session.plan, 1)
    place = {"photo": session.shelf.shot(key), "x": 11, "y": 56}
    session.make(Mend(do="include", **place))
    for seed in 1, 2:
        after = outline(session.plan, seed)[1]
        assert after[46:66, 6:16].mean() > 0.8 > 0.2 > before[46:66, 6:16].mean()
        assert after[:, 100:].mean() < 0.1
    with pytest.raises(cave.OptionError, match="inside the outline already"):
        session.make(Mend(do="include", **place | {"x": 12}))
