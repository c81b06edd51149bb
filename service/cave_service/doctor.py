"""`cave doctor`, which checks that this machine gives the right answers, and times it."""

import platform
import statistics
import timeit
from functools import partial

import cave
from cave.arrays import Floats
from cave.engine import CellEngine
from cave.graph import gpu
from cave.graph.sessions import RUNTIME
from cave.known_answer import ALLOWED
from cave.photos.box import Box
from cave.photos.decoding import Photo
from cave.terminal import printable
from cave_service.settings import Settings

ROUNDS = 5


def examine(settings: Settings) -> None:
    """Print each check as it is made, and raise the first fault, whose message has the remedy."""
    card = gpu.find_card()
    _say("CAVE", f"{cave.__version__}, with ONNX Runtime {RUNTIME}, on {platform.platform()}")
    _say("Card", str(card or "none: no NVIDIA driver lists one"))
    if card and settings.device == "auto" and settings.precision != "int8":
        settings = settings.model_copy(update={"device": "cuda"})  # a fallback would hide a fault
    for name in settings.models:
        model = settings.load_model(name=name)
        extractor, stored = model.engine.extractor, model.bundle.known is not None
        _say("Model", f"{model.name}, version {model.version}")
        _say("Provider", f"{extractor.provider}, in {extractor.precision}")
        errors = model.self_check()
        if stored or extractor.device != "cpu":
            allowed = ALLOWED[extractor.precision]
            said = map("{} off by {:.1e} (at most {:g})".format, errors._fields, errors, allowed)
            _say("Answers", f"right, by {'the bundle' if stored else 'the CPU'}: {', '.join(said)}")
        else:
            _say("Answers", "finite and repeatable; this bundle has no known answer to compare")
        assert model.bundle.known
        photo = model.bundle.known["canvas"]
        for title, call in ("Classify", model.classify), ("Explain", partial(_explain, model)):
            times = timeit.repeat(partial(call, photo), number=1, repeat=ROUNDS)
            _say(title, f"{1000 * statistics.median(times):,.0f} ms")


def _explain(model: cave.Model, canvas: Floats) -> None:
    """Trace every cell, since no concept matches a drawn canvas and `explain` would trace none."""
    if not isinstance(engine := model.engine, CellEngine):
        model.explain(canvas)  # Some close-up pays whatever it shows.
        return
    photo = Photo(canvas)
    reading = engine.read(photo, Box(0, 0, *photo.size))
    engine.trace(reading, reading.grid.counted / reading.grid.counted.sum())


def _say(title: str, text: str) -> None:
    print(f"{title:<9} {printable(text)}", flush=True)
