"""Export a graph from a photo's pixels to the answer, with its names in the metadata."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from onnx import ModelProto, TensorProto, helper

from cave.bundle.network import StoredNetwork
from cave.bundle.reading import Bundle
from cave.close_ups.head import CloseUpHead
from cave.errors import OptionError
from cave.extractor.network import IMAGE, IMAGENET_DEVIATION, IMAGENET_MEAN
from cave.extractor.transformer import TransformerNetwork
from cave.graph.builder import Graph
from cave.graph.standard import Standard
from cave.head.base import CellHead
from cave.options import check_rate, parse_rate
from cave.outputs.guard import check_file, write_file
from cave.outputs.seal import BLANK
from cave.photos.framing import Framing
from cave.photos.tiling import TiledFraming
from cave.standalone.answer import add_answer
from cave.standalone.close_ups import Scores, close_up_scores
from cave.standalone.framing import GraphFraming
from cave.standalone.network import features_of

EXPORT_VERSION = 1
LARGEST = 2e9  # bytes; protobuf holds no more


def export(bundle: Bundle, path: Path, force: bool = False, miss_rate: float | None = None) -> None:
    if path.suffix.lower() != ".onnx":
        raise OptionError(f"the file's name must end with .onnx, and {path} does not")
    if miss_rate is not None:
        check_rate(bundle.head, parse_rate(miss_rate))
    check_file(path, force)
    write_file(path, as_onnx(bundle, miss_rate).SerializeToString(), force)


def as_onnx(bundle: Bundle, miss_rate: float | None = None) -> ModelProto:
    head, framing, add = bundle.head, bundle.manifest.framing, Standard()
    network, framed = StoredNetwork.of(bundle).read(), GraphFraming(add, add.floats(IMAGE), framing)
    pixels = framed.canvas()
    if not isinstance(framing, TiledFraming):  # A runtime plans better when it knows the shape.
        pixels = add.reshape(pixels, 1, framing.height, framing.width, 3)
    scaled = add("Div", add("Sub", pixels, 255 * IMAGENET_MEAN), 255 * IMAGENET_DEVIATION)
    if isinstance(head, CloseUpHead):
        assert isinstance(network, TransformerNetwork)
        _check_size([network.packed("fp32")])
        inside = add.floats(add.reshape(_counted(add, pixels, framing, 1), *network.canvas))
        planes = add("Transpose", scaled, perm=(0, 3, 1, 2))
        scores = close_up_scores(add, network, head, planes, inside)
    else:
        _check_size(stages := network.stages())
        scores = _cell_scores(add, bundle, stages, pixels, scaled)

    classes, concepts = len(head.classes), head.most_concepts
    add("Identity", scores.contributions, output="contributions")
    add("Identity", scores.evidence, output="evidence")
    area = add("ReduceProd", add.floats(framed.size))
    large = add.floats(add("GreaterOrEqual", area, float(head.calibration.least_area)))
    recognition = add("Mul", add.reshape(scores.recognition, 1), large, output="recognition")
    logits = add("Identity", add.total(scores.contributions, 2, keep=False), output="logits")
    lifted = add("Log", add("Add", logits, head.calibration.floor))
    chances = add("Softmax", add("Mul", lifted, head.calibration.power), output="probabilities")
    add_answer(add, head, chances, recognition, miss_rate)

    shapes: dict[str, list[int | str]] = {
        "probabilities": [1, classes],
        "logits": [1, classes],
        "contributions": [1, classes, concepts],
        "evidence": [1, classes, "rows", "columns"],
        "recognition": [1],
    }
    describe = helper.make_tensor_value_info
    outputs = [describe(name, TensorProto.FLOAT, shape) for name, shape in shapes.items()]
    outputs += [describe(name, TensorProto.STRING, [1]) for name in ("label", "decision")]
    model = add.whole([describe(IMAGE, TensorProto.UINT8, [1, "height", "width", 3])], outputs)
    helper.set_model_props(model, _metadata(bundle))
    return model


def _check_size(stages: Sequence[Graph]) -> None:
    if sum(each.nbytes for stage in stages for each in stage.weights.values()) > LARGEST:
        raise OptionError("this backbone is too large for one ONNX file, which holds 2 GB")


def _cell_scores(
    add: Standard, bundle: Bundle, stages: Sequence[Graph], pixels: str, scaled: str
) -> Scores:
    head, framing = bundle.head, bundle.manifest.framing
    assert isinstance(head, CellHead)
    stride, classes = bundle.start(device="cpu").extractor.stride, len(head.classes)
    if isinstance(framing, TiledFraming):
        features = _tile_by_tile(add, stages, scaled, framing, stride)
    else:
        features = features_of(add, stages, add("Transpose", scaled, perm=(0, 3, 1, 2)))
        features = add("Transpose", features, perm=(0, 2, 3, 1))
    cells = add.reshape(features, -1, head.vectors.shape[1])
    cells = add("Div", cells, add("Max", add("ReduceL2", cells, np.array([1])), 1e-12))
    paid = head.exported(add, cells, _counted(add, pixels, framing, stride))
    divided = add("Mul", add.reshape(paid.payments, -1, classes, 1), paid.winners)
    grid = add("Concat", add("Shape", features, end=3), np.array([classes]), axis=0)
    evidence = add("Transpose", add("Reshape", paid.payments, grid), perm=(0, 3, 1, 2))
    return Scores(add.total(divided, 0), evidence, paid.recognition)


def _metadata(bundle: Bundle) -> dict[str, str]:
    manifest = bundle.manifest
    facts = {
        "version": EXPORT_VERSION,
        "model": {"name": manifest.name, "version": manifest.version, "terms": manifest.terms},
        "classes": manifest.classes,
        "concepts": [page.names for page in bundle.atlas],
        "parts": [[facts.group for facts in page.concepts] for page in bundle.atlas],
        "framing": manifest.framing.model_dump(),
        "threshold": manifest.calibration.threshold,
        "seal": BLANK,
    }
    return {name: json.dumps(value, ensure_ascii=False) for name, value in facts.items()}


def _counted(add: Standard, pixels: str, framing: Framing, stride: int) -> str:
    """Mark the counted cells (cells, 1): all but those on the padding at the canvas's sides."""
    painted = add.most(add("Abs", add("Sub", pixels, np.array(framing.padding, float))))
    lines = []
    for axis in 1, 2:
        line, along = add.most(painted, 3 - axis), np.array(axis)
        inside = add("Min", *(add("CumSum", line, along, reverse=way) for way in (0, 1)))
        centres = add("Slice", inside, *np.array([[stride // 2], [2**30], [axis], [stride]]))
        lines.append(add("GreaterOrEqual", centres, add("Min", add.most(centres, axis), 1.0)))
    counted = add("And", *lines)
    if framing.unread:  # They are painted as padding too, but may lie anywhere.
        steps = np.array([[stride // 2] * 2, [2**30] * 2, [1, 2], [stride] * 2])
        counted = add("And", counted, add("Greater", add("Slice", painted, *steps), 0.0))
    return add.reshape(counted, -1, 1)


def _tile_by_tile(
    add: Standard, stages: Sequence[Graph], canvas: str, framing: TiledFraming, stride: int
) -> str:
    """Add `TiledFraming.tiles` and `.stitched`, for a canvas (1, H, W, 3) of any tile count."""
    tiles, counts, owned = canvas, list[str](), list[str]()
    for axis, tile in (2, framing.width), (1, framing.height):
        length, step = add("Gather", add("Shape", canvas), np.array(axis)), tile - framing.overlap
        starts = add("Range", np.array(0), add("Sub", length, np.array(tile - 1)), np.array(step))
        tiles = add(
            "Gather", tiles, add("Add", add.reshape(starts, -1, 1), np.arange(tile)), axis=axis
        )
        counts.insert(0, add("Shape", starts))
        cells = add("Range", np.array(0), add("Div", length, np.array(stride)), np.array(1))
        past = add("Sub", cells, np.array(framing.overlap // 2 // stride))
        number = add("Div", past, np.array(step // stride))  # it rounds towards zero
        last = add("Sub", counts[0], np.array(1))
        number = add("Where", add("Less", number, last), number, last)
        owned.insert(0, add("Add", cells, add("Mul", number, np.array(framing.overlap // stride))))
    tiles = add("Transpose", tiles, perm=(0, 1, 3, 5, 2, 4))
    features = features_of(add, stages, add.reshape(tiles, -1, 3, framing.height, framing.width))
    channels = add("Shape", features, start=1, end=2)
    features = add(
        "Reshape", features, add("Concat", *counts, add("Shape", features, start=1), axis=0)
    )
    rows = add("Mul", counts[0], np.array(framing.height // stride))
    whole = add("Concat", np.array([1]), rows, np.array([-1]), channels, axis=0)
    features = add("Reshape", add("Transpose", features, perm=(0, 3, 1, 4, 2)), whole)
    return add("Gather", add("Gather", features, owned[0], axis=1), owned[1], axis=2)
