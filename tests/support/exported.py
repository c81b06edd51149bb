"""Run an exported model as docs/export.md says, with nothing from CAVE."""

import json
import math

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image

from cave.standalone.export import export


def framed(photo, framing):
    width, height = framing["width"], framing["height"]
    if "side" in framing:
        scale = framing["side"] / min(max(photo.size), framing["longest"])
        size, step = [side * scale for side in photo.size], width - framing["overlap"]
        width, height = (width + step * max(0, math.ceil((s - width) / step - 1e-6)) for s in size)
    else:
        most = min(width / photo.width, height / photo.height) * framing["max_stretch"]
        size = min(width, photo.width * most), min(height, photo.height * most)
    left, top = round((width - size[0]) / 2), round((height - size[1]) / 2)
    size = round((width + size[0]) / 2) - left, round((height + size[1]) / 2) - top
    canvas = Image.new("RGB", (width, height), tuple(framing["padding"]))
    canvas.paste(photo.convert("RGB").resize(size, Image.BILINEAR), (left, top))
    return np.asarray(canvas)[None]


def assert_agrees(model, path, photos, miss_rate=None):
    export(model.bundle, path, miss_rate=miss_rate)
    onnx.checker.check_model(stored := onnx.load(path), full_check=True)
    assert {node.domain for node in stored.graph.node} == {""}
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    facts = {k: json.loads(v) for k, v in session.get_modelmeta().custom_metadata_map.items()}
    classes, names, framing = (facts[k] for k in ("classes", "concepts", "framing"))
    cases = [(photo, np.asarray(photo.convert("RGB"))[None]) for photo in photos]
    if not framing.get("ignored"):  # A program may still frame a photo itself.
        cases += [(photo, framed(photo, framing)) for photo in (photos[0], photos[-1])]
    for photo, image in cases:
        *numbers, label, decision = (each[0] for each in session.run(None, {"image": image}))
        probabilities, logits, contributions, evidence, recognition = numbers
        answer = model.classify(photo, concepts=model.concepts_per_class, miss_rate=miss_rate)
        assert label == (answer.label or "")
        assert decision == (answer.decision.outcome if answer.decision else "")
        assert dict(zip(classes, probabilities, strict=True)) == pytest.approx(
            answer.probabilities, abs=0.002
        )
        assert list(logits) == pytest.approx(list(answer.logits.values()), abs=0.001)
        assert evidence.sum(axis=(1, 2)) == pytest.approx(logits, abs=1e-4)
        assert recognition == pytest.approx(answer.recognition.score, abs=0.005)
        own = classes.index(answer.target)
        for concept in answer.concepts:
            assert names[own][concept.index] == concept.name
            assert contributions[own, concept.index] == pytest.approx(
                concept.contribution, abs=0.001
            )
