"""The transformer: its served graph, and relevance through it."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from onnx.reference import ReferenceEvaluator
from PIL import Image

import cave
from cave.arrays import unit
from cave.bundle.network import StoredNetwork
from cave.extractor.linear import Linear
from cave.extractor.network import network_input
from cave.extractor.runtime import Extractor
from cave.graph.builder import Builder
from cave.graph.sessions import Chain, Session
from cave.photos.box import Box
from cave.photos.decoding import Photo
from cave.tracer.attention.pixels import Pixels
from cave.tracer.attention.rules import without_sinks
from tests.support.answers import assert_conserved
from tests.support.attention_oracle import patch_relevance, pixel_relevance
from tests.support.engines import engine_on, stored_network, tiny_dinov2, write_tiny_dinov2
from tests.support.photos import MOTORBIKE_BOX, TINY, blobs, motorbike


def distance(ours, theirs):
    return np.abs(ours - theirs).sum() / theirs.sum()


def assert_as_the_oracle(engine, stored, reading):
    match, picture = reading.match, np.asarray(reading.frame.canvas(reading.view))
    label = int(match.logits.argmax())
    concept = match.strongest(label)[0]
    directions = engine.head.directions(match.nearest, reading.features)
    whole, part = match.paid_to(label), match.payments * match.cells(label, concept)
    oracle = partial(patch_relevance, stored, reading.image, directions)
    (everything, shared), (own,) = oracle(whole, whole, part), oracle(part, part)
    fast, exact = (engine.maps(reading, label, [concept], e)[0] for e in (False, True))
    assert distance(fast, pixel_relevance(picture, everything, shared)) < 1e-3
    assert distance(exact, pixel_relevance(picture, own, own)) < 1e-3
    assert distance(fast, exact) > 1e-2 and min(fast.min(), exact.min()) >= 0


@pytest.mark.parametrize(
    ("decoder", "payment", "settings"),
    [("quick", "lead", {}), ("paper", "match", {}), ("quick", "lead", {"num_register_tokens": 3})],
)
def test_a_tiny_transformer_agrees_with_torch_and_the_oracle(tmp_path, decoder, payment, settings):
    network = tiny_dinov2(write_tiny_dinov2(tmp_path, **settings), decoder)
    engine = engine_on(network, 98, 126)  # not the size of its position embeddings
    engine = replace(engine, head=replace(engine.head, payment=payment))
    reading = engine.read(Photo(motorbike()), Box(0, 0, 741, 500))
    with torch.no_grad():
        patches, summary = network.backbone(torch.tensor(reading.image)[None])
        assert reading.features == pytest.approx(
            network.decoder(patches, None)[0].numpy(), abs=1e-4
        )
        output = network.backbone.model(torch.tensor(reading.image)[None]).last_hidden_state
    assert torch.allclose(patches[0, 32:].flatten(1).T, output[0, -63:], atol=1e-4)
    assert reading.trail.pooled == pytest.approx(summary.ravel().numpy(), abs=1e-4)
    assert_as_the_oracle(engine, stored_network(network, 98, 126), reading)


def test_a_part_gate_agrees_with_the_oracle(tiny_backbone):
    network = tiny_dinov2(tiny_backbone)
    engine = engine_on(network, 98, 126)
    engine = replace(engine, head=engine.head.with_parts({}))
    reading = engine.read(Photo(motorbike()), Box(200, 100, 600, 400))
    assert_as_the_oracle(engine, stored_network(network, 98, 126), reading)


@pytest.mark.slow
def test_the_built_in_model_agrees_with_the_oracle(model):
    reading = model.engine.read(Photo(motorbike()), Box(*MOTORBIKE_BOX))
    assert_as_the_oracle(model.engine, StoredNetwork.of(model.bundle), reading)


def test_a_batch_gives_each_canvas_its_own_features(tiny_backbone):
    extractor = Extractor(stored_network(tiny_dinov2(tiny_backbone), 42, 56).read, batch=4)
    images = [network_input(blobs(seed, (56, 42))) for seed in range(3)]
    for together, image in zip(extractor.extract(images), images, strict=True):
        assert together == pytest.approx(extractor(image), abs=1e-5)


def test_a_sink_by_hand():
    """The median token sends the patches 0.1, 0.1 and 0.7, so the last keeps two sevenths."""
    routes = np.array([[0.2, 0.1, 0.7], [0.1, 0.2, 0.7], [0.1, 0.1, 0.8]])
    wanted = np.array([[0.4, 0.2, 0.4], [0.2, 0.4, 0.4], [0.1, 0.1, 0.8]])
    assert without_sinks(routes) == pytest.approx(wanted)
    assert without_sinks(np.eye(3)) == pytest.approx(np.eye(3))


def to_pixels(image, whole, parts):
    pixels = Pixels(image.shape[1:], whole.shape, lambda g: Chain([Session(g, "cpu", 1)], {}))
    return pixels(image, whole, parts)


def test_patches_print_no_grid():
    image = network_input(Image.new("RGB", (84, 70), (200, 30, 90)))
    (found,) = to_pixels(image, np.ones((5, 6)), np.ones((1, 5, 6)))
    assert found == pytest.approx(np.full((70, 84), 1 / 14**2), rel=0.01)


def test_a_map_follows_an_edge_that_runs_through_patches():
    disc = np.hypot(*(np.indices((140, 140)) - 67)) < 40
    image = network_input(Image.fromarray(np.uint8(np.where(disc[..., None], (200, 0, 0), 255))))
    patches = disc.reshape(10, 14, 10, 14).mean(axis=(1, 3))
    (found,) = to_pixels(image, patches, patches[None])
    blocks = np.kron(patches, np.ones((14, 14))) / 14**2
    assert found.sum() == pytest.approx(patches.sum(), rel=1e-5)
    assert found[~disc].sum() < 0.5 * blocks[~disc].sum()


def test_int8_is_close_to_fp32_and_its_routes_agree(model):
    quick = cave.load(precision="int8")
    answer, full = (m.explain(motorbike(), box=MOTORBIKE_BOX, concepts=20) for m in (quick, model))
    assert (answer.engine.precision, full.engine.precision) == ("int8", "fp32")
    assert quick.classify(motorbike(), box=MOTORBIKE_BOX).logits == answer.logits != full.logits
    assert answer.logits == pytest.approx(full.logits, abs=0.01)
    assert distance(*(sum(c.heatmap for c in a.concepts) for a in (answer, full))) < 0.15
    assert_conserved(answer)
    image = network_input(motorbike().resize((224, 224)))
    ours, theirs = (unit(m.engine.extractor(image), axis=0) for m in (quick, model))
    assert (ours * theirs).sum(axis=0).mean() > 0.99


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"model": TINY, "precision": "int8"}, "needs a DINOv2 backbone"),
        ({"precision": "fp8"}, "fp32, fp16 or int8"),
        ({"precision": "int8", "device": "cuda"}, "only on a CPU"),
    ],
)
def test_a_precision_that_cannot_be_had_is_refused(arguments, words):
    with pytest.raises(cave.OptionError, match=words):
        cave.load(**arguments)


@pytest.mark.parametrize("size", [1e-9, 1, 1e6])
def test_a_product_in_fp16_keeps_three_digits_at_any_size(size):
    """ONNX's reference evaluator rounds as a GPU would, which ONNX Runtime on a CPU does not."""
    random, add = np.random.default_rng(0), Builder()
    layer = Linear(random.normal(size=(16, 24)).astype("f"), np.zeros(24, "f"))
    gradient = (size * random.normal(size=(5, 24))).astype("f")
    graph = add.finish({"x": (5, 24)}, [layer.back(add, "x", "fp16")])
    (found,) = ReferenceEvaluator(graph.model).run(None, {"x": gradient})
    wanted = gradient @ layer.weight.T
    assert 1e-5 < np.abs(found - wanted).max() / np.abs(wanted).max() < 3e-3


@pytest.mark.slow
def test_fp16_passes_the_self_check_and_is_close_to_fp32(model):
    half = cave.load(precision="fp16")
    assert half.self_check().features > 1e-4
    answer, full = (m.explain(motorbike(), box=MOTORBIKE_BOX, concepts=20) for m in (half, model))
    assert answer.logits == pytest.approx(full.logits, abs=0.002)
    assert distance(*(sum(c.heatmap for c in a.concepts) for a in (answer, full))) < 0.03
    assert_conserved(answer)
