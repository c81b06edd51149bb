"""Photos of red, green and blue blocks, read as if each colour had channels of its own."""

from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import cave
from cave.photos.decoding import Photo
from cave_research.posthoc.ace import Ace
from cave_research.posthoc.activations import Craft, Ice, Mcd

SIDE = 12  # cells


def colours(image):
    """(3, H, W): where each of the three is."""
    return np.eye(3, dtype=np.float32)[image.argmax(axis=0)].transpose(2, 0, 1)


@pytest.fixture(scope="module")
def readings(tiny):
    random, found = np.random.default_rng(0), []
    for _ in range(14):
        blocks = random.permutation(np.arange(9) % 3).reshape(3, 3)
        pixels = np.eye(3)[blocks.repeat(64, 0).repeat(64, 1)] * 200 + 20
        photo = Photo(Image.fromarray(pixels.astype(np.uint8)))
        found.append(tiny.engine.read(photo, cave.Box(0, 0, 192, 192)))
    return found


def shares(reading):
    """(cells, 3), over the photo alone."""
    x0, y0, x1, y1 = reading.frame.placed
    layers = colours(reading.image)[:, y0:y1, x0:x1]
    small = [Image.fromarray(layer).resize((SIDE, SIDE), Image.Resampling.BOX) for layer in layers]
    return np.array(small).reshape(3, -1).T


def matched(strengths, truth):
    """The correlation of each colour with the concept that follows it best."""
    return np.corrcoef(truth, strengths)[: len(truth), len(truth) :].max(axis=1)


@pytest.mark.parametrize("kind", [Craft, Ice, Mcd])
def test_a_post_hoc_method_recovers_the_colours(tiny, readings, kind, monkeypatch):
    random = np.random.default_rng(1)
    planes = random.uniform(0.2, 1, (3, 2, 24)) * (
        np.arange(24) // 8 == np.arange(3)[:, None, None]
    )

    def cells(self, reading):
        mix = shares(reading)[..., None] * random.uniform(0.5, 1, (SIDE**2, 3, 2))
        return np.einsum("nck,ckd->nd", mix, planes) + random.uniform(0, 0.01, (SIDE**2, 24))

    monkeypatch.setattr(kind, "_cells", cells)
    method, name = kind(tiny), tiny.classes[0]
    method.fit(name, readings[1:5], 3, 0)
    strengths, parts = method._split(readings[0], 0, method.concepts[name])
    assert matched(strengths, shares(readings[0]).T).min() > 0.9
    channels = np.abs(parts).sum(axis=1).reshape(3, 3, 8).sum(axis=2)
    assert (channels.max(axis=1) > 0.85 * channels.sum(axis=1)).all()


def test_ace_recovers_the_colours_and_ranks_the_one_that_the_class_needs_first(readings):
    random = np.random.default_rng(1)

    def pooled(image, kept, _):
        own = np.einsum("nhw,chw->nc", kept, colours(image)) / kept.sum(axis=(1, 2))[:, None]
        return own + random.normal(0, 0.02, own.shape)

    weight = np.array([[-1.0, 2, -1], [1, -2, 1]])
    classifier = SimpleNamespace(
        features=pooled, patches=pooled, weight=weight, bias=np.zeros(2), classes=["green", "rest"]
    )
    method = Ace(classifier)
    method.fit("green", readings[1:], 3, 0)
    found = sorted(method.explain(readings[0], "green").values(), key=lambda f: -f.importance)
    x0, y0, x1, y1 = readings[0].frame.placed
    maps = np.array([each.map[y0:y1, x0:x1].ravel() for each in found])
    truth = colours(readings[0].image)[:, y0:y1, x0:x1].reshape(3, -1)
    assert matched(maps, truth).min() > 0.8 and matched(maps[:1], truth).argmax() == 1
    assert [round(each.importance) for each in found] == [1, 0, 0]
    assert all(0 <= each.importance <= 1 for each in found)
