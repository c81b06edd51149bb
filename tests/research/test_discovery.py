import json
from functools import partial

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from sklearn.metrics import adjusted_rand_score
from torchvision.models import resnet18

import cave
from cave.photos.decoding import Photo
from cave_research.faithfulness import SHARES, assign_pixels, trace_curves
from cave_research.options import DiscoveryOptions as Options
from cave_research.options import SamOptions
from cave_research.posthoc import segments
from cave_research.posthoc.activations import Pcx
from cave_research.posthoc.classifiers import ResNetClassifier
from cave_research.posthoc.method import load_discovery
from cave_research.posthoc.runner import discover, load_finder
from cave_research.posthoc.segments import Segmenter, overlay
from cave_research.posthoc.subspaces import Subspaces, sparse_subspace_clusters
from cave_research.table import merge
from cave_training import evaluate
from cave_training.data.source import Source
from cave_training.methods.protocol import Found
from tests.support.photos import MOTORBIKE_BOX, motorbike
from tests.support.servers import assert_one_line_error, command

IMAGE = np.random.default_rng(0).normal(size=(3, 96, 96)).astype(np.float32)


@pytest.fixture(scope="module")
def resnet():
    torch.manual_seed(0)
    network = resnet18(num_classes=3)
    network(torch.randn(8, 3, 96, 96))  # moves batch norm's statistics
    return network.eval()


@pytest.fixture(scope="module")
def classifier(resnet):
    return ResNetClassifier(resnet.state_dict(), ["a", "b", "c"], half=False)


@pytest.mark.parametrize("masking", ["input", "colour", "crop"])
def test_a_full_mask_gives_the_plain_networks_logits(resnet, classifier, masking):
    features = classifier.features(IMAGE, np.ones((1, 96, 96), bool), masking)
    expected = resnet(torch.tensor(IMAGE)[None]).detach().numpy()
    assert features @ classifier.weight.T + classifier.bias == pytest.approx(expected, abs=1e-4)


def test_under_input_masking_only_pixels_at_a_segments_edge_get_in(classifier):
    mask, near = np.zeros((2, 1, 96, 96), bool)
    mask[:, 30:60, 20:50], near[:, 25:65, 15:55] = True, True
    own = classifier.features(IMAGE, mask, "input")
    assert own.any()
    assert np.array_equal(classifier.features(np.where(near, IMAGE, -IMAGE), mask, "input"), own)
    assert not np.allclose(classifier.features(np.where(mask, IMAGE, -IMAGE), mask, "input"), own)

    large = ~mask  # it is eroded, so not even the hole's rim gets in
    own = classifier.features(IMAGE, large, "input")
    inner = np.zeros_like(mask)
    inner[:, 31:59, 21:49] = True
    assert np.array_equal(classifier.features(np.where(inner, -IMAGE, IMAGE), large, "input"), own)


def test_the_other_maskings_are_a_grey_photo_and_its_enlarged_crop(resnet, classifier):
    mask = np.zeros((1, 96, 96), bool)
    mask[:, 30:60, 20:50] = True
    crop = torch.nn.functional.interpolate(
        torch.tensor(IMAGE[None, :, 30:60, 20:50]), 96, mode="bilinear"
    )
    for masking, image in (("colour", torch.tensor(IMAGE * mask)[None]), ("crop", crop)):
        logits = classifier.features(IMAGE, mask, masking) @ classifier.weight.T + classifier.bias
        assert logits == pytest.approx(resnet(image).detach().numpy(), abs=1e-4)


def test_planted_subspaces_are_recovered_and_relevances_add_up():
    random = np.random.default_rng(0)
    planted = [np.linalg.qr(random.normal(size=(40, d)))[0].T for d in (2, 3, 4)]
    points = np.concatenate([random.normal(size=(80, len(b))) @ b for b in planted])
    points += random.normal(0, 0.005, points.shape)
    clusters = sparse_subspace_clusters(points, 3, 0)
    assert adjusted_rand_score(np.repeat(range(3), 80), clusters) > 0.97
    spaces = Subspaces.of([points[clusters == clusters[80 * i]] for i in range(3)])
    for index, basis in enumerate(planted):
        found = spaces.basis[spaces.owners == index]
        assert len(basis) - 1 <= len(found) <= len(basis)
        assert np.linalg.norm(found @ basis.T, axis=1).min() > 0.99
    features, weight = random.normal(size=(5, 40)), random.normal(size=40)
    assert spaces.relevances(features, weight).sum(axis=0) == pytest.approx(features @ weight)
    assert np.abs(spaces.parts(features)[-1] @ spaces.basis.T).max() < 1e-5


def test_oblique_subspaces_by_hand():
    """(3, 2, 4) is 1 along x, 2 along x + y, and 4 in the complement."""
    spaces = Subspaces(np.array([[1, 0, 0], [0.5**0.5, 0.5**0.5, 0]]), np.array([0, 1]))
    weight = np.array([1.0, 2, 2])
    assert spaces.relevances(np.array([[3.0, 2, 4]]), weight)[:, 0] == pytest.approx([1, 6, 8])
    assert spaces.completeness(weight) == pytest.approx(1 - 4 / 9)


def test_better_masks_choose_first_and_slivers_join_the_rest():
    masks = np.zeros((3, 1, 200), bool)
    masks[0, :, :100], masks[1, :, 50:120], masks[2, :, 60:121] = True, True, True
    labels = overlay(masks, np.array([0.9, 0.95, 0.85]))
    assert labels[0].tolist() == [2] * 50 + [1] * 70 + [0] * 80


@pytest.mark.slow
def test_sam_finds_a_real_wheel_and_is_asked_only_once(model, tmp_path, monkeypatch):
    reading = model.engine.read(Photo(motorbike()), cave.Box(*MOTORBIKE_BOX))
    options = SamOptions(sam_size=448, sam_points=8)
    found = Segmenter(options, tmp_path)(reading)
    x0, y0, x1, y1 = reading.frame.placed
    assert len(found) > 4 and (found.sum(axis=0)[y0:y1, x0:x1] == 1).all()
    places = reading.frame.to_canvas(np.array([(662, 400), (400, 480), (100, 450)])).astype(int)
    tyre, floor, more_floor = (found[:, y, x].argmax() for x, y in places)
    assert tyre != floor == more_floor
    monkeypatch.setattr(Segmenter, "_masks", None)
    assert np.array_equal(Segmenter(options, tmp_path)(reading), found)


def test_deletion_and_insertion_by_hand():
    """Concepts 7 and 3 hold a fifth and two fifths of the pixels, and only 7's decide."""
    maps = np.zeros((2, 1, 10))
    maps[0, :, :2], maps[1, :, 1:6], maps[1, :, 1], maps[1, :, 6] = 0.01, 5, 4, 1
    photo = np.ones((1, 10), bool)
    owners = assign_pixels({7: Found(maps[0], 1), 3: Found(maps[1], 0)}, photo)
    assert owners[0].tolist() == [7, 7, 3, 3, 3, 3, -1, -1, -1, -1]
    areas = [
        np.trapezoid(trace_curves(owners, photo, order, lambda kept: kept[:, 0, 0]), SHARES)
        for order in ([7, 3], [3, 7])
    ]
    assert np.ravel(areas) == pytest.approx([0.1, 0.9, 0.5, 0.5])


@pytest.fixture
def quarters(monkeypatch):
    """In SAM's place, which has its own test."""

    def masks(self, view, size):
        rows, columns = np.indices(size[::-1])
        labels = 2 * (rows > size[1] / 2) + (columns > size[0] / 2)
        return labels == np.arange(3)[:, None, None], np.ones(3)

    monkeypatch.setattr(segments.Segmenter, "_masks", masks)


@pytest.mark.parametrize("method", ["hu-mcd", "ace", "craft", "ice", "mcd", "pcx"])
def test_every_method_is_discovered_stored_and_measured(
    trained, rendered, tmp_path, quarters, method
):
    model, data, out = cave.load(trained), Source(rendered), tmp_path / "found"
    options = Options(method=method, classes=["CAR"], sample=6, concepts=4, min_size=2)
    facts = discover(model, data, out, options, work=tmp_path).classes["car"]
    assert 2 <= len(facts.concepts) <= 4 and facts.photos == 6
    page = (out / "class-000.html").read_text("utf-8")
    assert page.count("data:image/jpeg") >= 6 and ("mean effect" in page) == (method != "ace")
    if method == "hu-mcd":
        assert (facts.segments, facts.clusters) == (24, 4) and 0 < facts.completeness < 1

    measure = "accuracy,consistency,localisation,faithfulness"
    report = evaluate(
        model, rendered, measure=measure, method=out, sample=3, levels=0, work=tmp_path
    )
    assert report.options["method"] == method and "accuracy" in report.skipped
    masking = "input" if method == "hu-mcd" else "colour"
    for name in ("consistency.boxed", "coverage.mask", f"insertion.{masking}"):
        assert 0 < report.figures[name].value <= 1 and report.figures[name].n == 3


def test_pcx_conserves_the_dense_logit(resnet_model):
    model = resnet_model  # whose cells are as fine as the layer that PCX reads
    photo, pcx, bike = Photo(motorbike()), Pcx(model), model.class_index("motorbike")
    reading = model.engine.read(photo, cave.Box(0, 0, *photo.size))
    logit = pcx.head.match(reading.features, reading.grid.counted).logits[bike]
    assert logit > 0.02 and pcx._relevance(reading, bike).sum() == pytest.approx(logit, rel=1e-3)


def test_pcx_takes_the_channels_that_either_kind_of_photo_relies_on(tiny):
    random = np.random.default_rng(0)
    shares = np.repeat([[0.2, 0, 0.7, 0.1, 0], [0.2, 0.1, 0, 0.1, 0.6]], (16, 4), axis=0)
    shares += random.uniform(0, 0.01, shares.shape)
    assert Pcx(tiny)._fit(shares, 3, random)["channels"].tolist() == [2, 4, 0]


def test_a_table_keeps_two_fits_of_one_method_apart(trained, rendered, tmp_path):
    model, data, reports = cave.load(trained), Source(rendered), []
    for concepts, seed in ((2, 0), (2, 1), (3, 0)):
        options = Options(method="ice", classes=["car"], sample=2, concepts=concepts, seed=seed)
        discover(model, data, tmp_path / "found", options)
        found = tmp_path / "found"
        reports.append(evaluate(model, rendered, measure="localisation", method=found, sample=1))
    reports[-1].save(tmp_path / "report")
    header, row = merge(reports, ["coverage.mask"])
    assert header[1:] == ["fit.concepts=2 (2 runs)", "fit.concepts=3"]
    assert "±" in row[1] and row[2] == reports[2].figures["coverage.mask"].text()
    assert "concepts that ICE found" in (tmp_path / "report/report.html").read_text("utf-8")


def test_a_report_names_its_classes_only_if_some_have_no_concepts(trained, rendered, tmp_path):
    model, data, named = cave.load(trained), Source(rendered), []
    measure = partial(evaluate, model, rendered, method=tmp_path / "found", sample=1)
    for classes in ["car"], []:
        options = Options(method="ice", classes=classes, sample=2, concepts=2)
        discover(model, data, tmp_path / "found", options)
        report = measure(measure="localisation")
        named.append((report.options["classes"], report.data["objects"]))
    with pytest.raises(cave.OptionError, match=r"with ice, .* only consistency, .* faithfulness"):
        measure(measure="accuracy")
    assert named[0][0] == ("car",) and named[1] == ((), len(model.classes) * named[0][1])


def test_a_classifier_that_does_not_fit_says_where(resnet):
    weights = resnet.state_dict()
    for given, classes, words in (
        (weights, "ab", r"fc.weight has the shape \(3, 512\), not \(2, 512\)"),
        ({f"module.{key}": value for key, value in weights.items()}, "abc", "no conv1.weight"),
        (weights | {"head.bias": torch.zeros(3)}, "abc", "head.bias"),
    ):
        with pytest.raises(cave.OptionError, match=words):
            ResNetClassifier(given, list(classes))
    bare = {key: value for key, value in weights.items() if "num_batches" not in key}
    assert ResNetClassifier(bare, list("abc")).weight.shape == (3, 512)


def test_a_users_own_resnet_and_the_stored_format(tiny, rendered, resnet, tmp_path, quarters):
    save_file(resnet.state_dict(), file := tmp_path / "mine.safetensors")
    options, out = Options(classes=["car"], sample=3, min_size=0), tmp_path / "found"
    discover(tiny, Source(rendered), out, options, file, tmp_path)
    file.unlink()
    method, _ = load_finder(out, tiny, tmp_path)
    look = load_discovery(out, tiny, tmp_path).method.look(
        Photo(motorbike()), cave.Box(*MOTORBIKE_BOX)
    )
    expected = resnet(torch.tensor(look.reading.image)[None])[0].detach().numpy()
    assert look.verdict().logits == pytest.approx(expected, abs=0.05)
    assert np.array_equal(method.weight("car"), resnet.fc.weight[1].detach())

    with pytest.raises(cave.OptionError, match="has no class"):
        discover(tiny, Source(rendered), out, Options())
    assert_one_line_error(command("cave-train", "discover", rendered, "--out", out), "--force")
    content = json.loads((out / "discovery.json").read_text())
    (out / "discovery.json").write_text(json.dumps(content | {"version": 2}))
    with pytest.raises(cave.OptionError, match="upgrade"):
        load_finder(out, tiny, tmp_path)


def test_caves_curves_start_and_end_at_its_accuracy(trained, rendered, tmp_path):
    report = evaluate(
        trained, rendered, tmp_path, measure="faithfulness", sample=1, masking="input,crop"
    )
    curves = report.details["faithfulness"]["curves"]
    assert curves["deletion.input"][0] == curves["insertion_random.input"][-1] == 1
    assert curves["deletion.crop"][-1] == curves["insertion.crop"][0] == 0
    area = {name: figure.value for name, figure in report.figures.items()}
    expected = area["deletion_random.crop"] - area["deletion.crop"]
    assert area["deletion_gain.crop"] == pytest.approx(expected)
    assert 'alt="C-Deletion"' in (tmp_path / "report.html").read_text("utf-8")
