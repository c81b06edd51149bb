"""The pieces of a model of close-ups, each against an independent answer."""

import numpy as np
import onnxruntime
import pytest
import torch
from onnx import TensorProto, helper
from PIL import Image
from transformers import AutoModel

from cave.close_ups.extractor import ShotExtractor
from cave.close_ups.outline import along_edges, main_blobs
from cave.close_ups.shots import Shot
from cave.close_ups.tracer import ShotTracer
from cave.close_ups.windows import bounds, crop, sources
from cave.graph.standard import Standard
from cave.graph.symbolic import Symbol
from tests.support.engines import tiny_dinov2, write_tiny_dinov2

RANDOM = np.random.default_rng(0)


def test_a_crop_is_pillows():
    plane, window = RANDOM.random((60, 80), np.float32), np.array([10, 4, 70, 58], "f")
    for shape in (9, 10), (100, 90):
        wanted = Image.fromarray(plane[4:58, 10:70]).resize(shape[::-1], Image.Resampling.BILINEAR)
        assert crop(plane, window, shape) == pytest.approx(np.asarray(wanted), abs=1e-5)


def test_the_sources_of_some_squares_are_the_pixels_that_reach_them():
    marked, window = np.eye(3, dtype="f"), np.array([2.3, -1, 17.8, 14.5], "f")
    alone = np.eye(16 * 20, dtype="f").reshape(-1, 16, 20)
    reaching = (crop(alone, window, (6, 6)) * np.kron(marked, np.ones((2, 2)))).any(axis=(1, 2))
    assert ((sources(marked, window, 2, (16, 20)) > 0).ravel() == reaching).all()


def test_a_speck_is_no_part_of_the_object():
    scores = np.zeros((16, 16), np.float32)
    scores[2:8, 3:9] = scores[14, 14] = 1
    assert bounds(scores).tolist() == [3, 2, 15, 15]
    assert bounds(scores * main_blobs(scores)).tolist() == [3, 2, 9, 8]


def test_an_outline_follows_the_colours_within_a_patch():
    image, scores = np.zeros((3, 112, 112), np.float32), np.zeros((8, 8), np.float32)
    image[0, :, :48], scores[:, :3], scores[:, 3] = 3, 1, 0.5  # The edge cuts the fourth patch.
    outline = along_edges(scores, np.ones((8, 8), np.float32), image) > 0.5
    assert outline[:, :23].all() and not outline[:, 25:].any()


def started(folder, **settings):
    network = tiny_dinov2(write_tiny_dinov2(folder, **settings))
    network.backbone.taps = [2, 4]
    stored = network.stored(112, 112, frozen=True, half=False, bare=True)
    return stored, ShotExtractor(stored.read, "cpu")


def shots_of(*sides):
    return [
        Shot(
            RANDOM.normal(size=(3, 14 * side, 14 * side)).astype("f"),
            (RANDOM.random(side**2) < 0.6).astype("f"),
            np.ones(side**2, "f"),
        )
        for side in sides
    ]


@pytest.mark.parametrize("packs", [False, True])
@pytest.mark.parametrize("settings", [{}, {"num_register_tokens": 3}])
def test_a_shot_is_what_torch_makes_of_its_kept_patches_alone(tmp_path, settings, packs):
    extractor, shots = started(tmp_path, image_size=84, **settings)[1], shots_of(8, 5, 5)
    model, first = AutoModel.from_pretrained(tmp_path), 1 + settings.get("num_register_tokens", 0)
    extractor.packs = packs
    for shot, found in zip(shots, extractor.read(shots), strict=True):
        with torch.no_grad():
            x = model.embeddings(torch.from_numpy(shot.image)[None])
            states = [x[:, np.flatnonzero(np.append(np.ones(first), shot.kept))]]
            states += (layer(states[-1]) for layer in model.encoder.layer)
            early, last = (model.layernorm(states[depth])[0].numpy() for depth in (2, 4))
        wanted = last[0], last[first:].mean(axis=0), early[first:].mean(axis=0)
        assert found == pytest.approx(np.array(wanted), abs=2e-4)


def test_shots_in_one_row_are_traced_as_they_are_alone(tmp_path):
    (stored, extractor), shots, found = started(tmp_path), shots_of(8, 5, 5), []
    directions = {n: RANDOM.normal(size=(3, 32)).astype("f") for n in (0, 2)}
    for extractor.packs in False, True:
        passes = extractor.passes(shots)
        found.append(
            ShotTracer(stored.read, extractor).trace(passes, directions, 0 * directions[0])
        )
    for number in directions:
        alone, kept = found[0][number].ravel(), shots[number].kept > 0
        assert alone.sum() == pytest.approx(1) and not alone[~kept].any() and alone[kept].std() > 0
        assert found[1][number].ravel() == pytest.approx(alone, abs=1e-4)


def test_symbols_compute_what_numpy_does():
    def work(x):
        rows = np.stack([x[0], x[2] * (x[1] > 0.5), np.ones(4)]).T[[3, 0, 0], 1:, None]
        return np.exp(-rows.clip(0.2, 0.9)).sum(axis=(0, 2)) / np.abs(np.eye(3) @ x).max() ** 2

    add, x = Standard(), RANDOM.random((3, 4), np.float32)
    found = work(Symbol(add, "x", x.shape))
    ends = ("x", x.shape), (found.name, found.shape)
    model = add.whole(*([helper.make_tensor_value_info(n, TensorProto.FLOAT, s)] for n, s in ends))
    session = onnxruntime.InferenceSession(model.SerializeToString())
    assert session.run(None, {"x": x})[0] == pytest.approx(work(x), abs=1e-6)
    with pytest.raises(TypeError, match="cannot branch"):
        bool(found)
