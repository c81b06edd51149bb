"""A drawn input with a model's answer to it, which shows whether a device computes correctly."""

from typing import NamedTuple

import numpy as np
from PIL import Image

from cave.arrays import Floats, Weights, unit
from cave.engine import Engine
from cave.errors import DeviceError
from cave.extractor.network import network_input

CELLS, BIN = 4, 8  # Features are kept for one cell in four each way, and maps by bins of pixels.
RULES = 2  # This rises whenever relevance is traced in a new way, which outdates stored maps.


class Errors(NamedTuple):
    features: float  # the mean distance between unit features
    logits: float  # the largest difference
    maps: float  # the largest share of a map that has moved


# A near tie may go either way on another device, and so logits get more room than features.
ALLOWED = {
    "fp32": Errors(0.005, 0.02, 0.05),
    "fp16": Errors(0.03, 0.03, 0.1),
    "int8": Errors(0.5, 0.2, 0.5),
}


def record(engine: Engine) -> Weights:
    """Return an input and the engine's answer. It is a pattern, so it gives away no photo."""
    height, width = engine.extractor.canvas
    colours = np.random.default_rng(0).integers(0, 256, (5, 5, 3), np.uint8)
    canvas = np.array(Image.fromarray(colours).resize((width, height), Image.Resampling.NEAREST))
    canvas[np.add(*np.indices((height, width))) % 24 < 6] //= 2
    answer = _answer(engine, canvas)
    answer["features"] = answer["features"].astype(np.float16)
    return {"canvas": canvas, "rules": np.array([RULES], np.int32), **answer}


def is_current(known: Weights | None) -> bool:
    return known is not None and "rules" in known and known["rules"].item() == RULES


def completed(known: Weights | None, reference: Engine) -> Weights:
    """Let the reference's answer stand in for all that a bundle lacks, or for its outdated maps."""
    fresh = record(reference)
    return fresh | (known or {}) | {name: fresh[name] for name in ("maps", "rules")}


def check(engine: Engine, known: Weights) -> Errors:
    """Return the errors in the engine's answer, and raise a DeviceError if one is too large."""
    found, extractor = _answer(engine, known["canvas"]), engine.extractor
    (batched, *_) = extractor.extract([_input(known["canvas"])] * extractor.batch)
    features = np.array([found["features"], _sampled(batched)])
    moved = np.abs(found["maps"] - known["maps"]).sum(axis=(1, 2)) / 2
    errors = Errors(
        float(np.linalg.norm(features - known["features"], axis=-1).mean(axis=(1, 2)).max()),
        float(np.abs(found["logits"] - known["logits"]).max()),
        float(moved.max()),
    )
    for name, error, most in zip(Errors._fields, errors, ALLOWED[extractor.precision], strict=True):
        if not error <= most:  # so that NaN fails too
            remedy = "use --device cpu" if extractor.device == "cuda" else "install CAVE again"
            remedy = remedy if extractor.precision == "fp32" else "use --precision fp32"
            raise DeviceError(
                f"{extractor.provider} gives a wrong answer to the model's known input (its "
                f"{name} are off by {error:.3g}, and {most:g} is allowed): {remedy}"
            )
    return errors


def _answer(engine: Engine, canvas: Floats) -> Weights:
    features, logits, maps = engine.known_answer(_input(canvas))
    for axis in (1, 2):
        maps = np.add.reduceat(maps, np.arange(0, maps.shape[axis], BIN), axis)
    return {"features": _sampled(features), "logits": logits, "maps": maps}


def _input(canvas: Floats) -> Floats:
    return network_input(Image.fromarray(canvas))


def _sampled(features: Floats) -> Floats:
    return unit(features[:, ::CELLS, ::CELLS].transpose(1, 2, 0))
