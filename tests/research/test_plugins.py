from types import SimpleNamespace

import numpy as np
import pytest

import cave
from cave.photos.decoding import Photo
from cave_research.attribution import find_function
from cave_research.plugins import load_plugin
from cave_training.methods.protocol import Found
from tests.support.photos import blobs


def coarse(model):
    look = SimpleNamespace(concepts=lambda name: {0: Found(np.ones((7, 7)), 1)})
    return SimpleNamespace(classes=["a"], framing=model.engine.framing, look=lambda *_: look)


def test_a_researchers_mistake_is_named(tiny):
    for name, words in (
        ("nowhere:build", "cannot be imported"),
        ("math:pi", "not a function"),
        ("builtins:repr", "has no classes"),
        ("operator:add", r"must take \(model\)"),
    ):
        with pytest.raises(cave.OptionError, match=words):
            load_plugin(name, tiny)
    method = load_plugin("tests.research.test_plugins:coarse", tiny).method
    look = method.look(Photo(blobs(0)), cave.Box(0, 0, 40, 40))
    with pytest.raises(cave.OptionError, match=r"finite maps of shape .* \(7, 7\)"):
        look.concepts("a")
    with pytest.raises(cave.OptionError, match=r"no verdict\(\).* without accuracy, occlusion"):
        look.verdict()
    with pytest.raises(cave.OptionError, match=r"must take \(model, image, concepts\)"):
        find_function("tests.research.test_plugins:coarse")


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        ({0: np.ones((7, 7))}, "Found, and gave ndarray"),
        ([], "Mapping, and gave list"),
        ({"wheel": Found(np.ones((7, 7)), 1)}, "key to be .*Integral, and gave str"),
        ({np.int64(0): Found(np.ones((7, 7)), None)}, "finite importances"),
    ],
)
def test_an_answer_of_the_wrong_type_is_named(tiny, monkeypatch, answer, words):
    own = SimpleNamespace(concepts=lambda name: answer, verdict=lambda: answer)
    method = SimpleNamespace(classes=["a"], framing=tiny.engine.framing, look=lambda *_: own)
    monkeypatch.setattr(f"{__name__}.coarse", lambda model: method)
    checked = load_plugin(f"{__name__}:coarse", tiny).method
    look = checked.look(Photo(blobs(0)), cave.Box(0, 0, 40, 40))
    with pytest.raises(cave.OptionError, match=words):
        look.concepts("a")
    with pytest.raises(cave.OptionError, match="Verdict, and gave"):
        look.verdict()
