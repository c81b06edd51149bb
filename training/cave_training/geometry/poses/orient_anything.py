"""Orient-Anything (Wang et al., 2025): DINOv2, and a head that scores each whole degree."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from cave.bundle.backbone import remedy_for
from cave.errors import quoted
from cave.extractor.network import network_input
from cave.geometry.camera import Pose
from cave.photos.decoding import Photo
from cave_training.data.dataset import Object
from cave_training.errors import EstimatorError
from cave_training.features.backbones.base import under
from cave_training.features.devices import best_device

REPOSITORY, FILE = "Viglong/Orient-Anything", "croplargeEX2/dino_weight.pt"
REVISIONS = {FILE: "5249ecae5cf2b8371874a88e9ab766ce81760242"}  # Other files may be newer.
SIDE = 224
FILL = 0.85 * 256 / SIDE  # Its authors pad to 85%, resize to 256 px, and then crop.
_THETA_BINS = {722: 180, 902: 360}  # by the number of outputs


def download(file: str) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(REPOSITORY, file, revision=REVISIONS.get(file)))
    except Exception as error:  # the hub's client lets its transport's errors through
        raise EstimatorError(
            f"cannot download {file} of {REPOSITORY} from huggingface.co "
            f"({type(error).__name__}): {remedy_for(error)}, or give --estimator a file"
        ) from error


class OrientAnything:
    def __init__(self, path: Path) -> None:
        try:
            state = torch.load(path, map_location="cpu", weights_only=True)
            self._body, self._head = (
                _body(under(state, "dinov2.")),
                _head(under(state, "down_sampler.")),
            )
        except Exception as error:  # torch reports a wrong file in many ways
            raise EstimatorError(
                f"{path} is not an Orient-Anything checkpoint ({quoted(error, 120)})"
            ) from error
        for module in (self._body, self._head):
            module.eval().to(best_device())

    @torch.inference_mode()
    def __call__(self, objects: Sequence[Object]) -> list[tuple[Pose, float]]:
        images = torch.from_numpy(np.array([network_input(square(item)) for item in objects]))
        token = self._body(pixel_values=images.to(best_device())).last_hidden_state[:, 0]
        return [decode(outputs) for outputs in self._head(token).cpu()]


def square(item: Object) -> Image.Image:
    """Crop the object's box onto a white square, of whose side it fills 97%."""
    scale = SIDE * FILL / max(item.box.size)
    width, height = (max(1, round(side * scale)) for side in item.box.size)
    canvas = Image.new("RGB", (SIDE, SIDE), "white")
    crop = Photo(item.photo.path).crop(item.box, (width, height))
    canvas.paste(crop, ((SIDE - width) // 2, (SIDE - height) // 2))
    return canvas


def decode(outputs: Tensor) -> tuple[Pose, float]:
    bins = _THETA_BINS[len(outputs)]
    *angles, sure = outputs.split([360, 180, bins, 2])
    azimuth, elevation, theta = (float(scores.argmax()) for scores in angles)
    return Pose(azimuth, elevation - 90, theta - bins // 2), float(sure.softmax(dim=0)[0])


def _body(state: dict[str, Tensor]) -> nn.Module:
    """Build the DINOv2 backbone, at the size that its weights imply."""
    from transformers import Dinov2Config, Dinov2Model
    from transformers.utils import logging

    _, positions, width = state["embeddings.position_embeddings"].shape
    config = Dinov2Config(
        hidden_size=width,
        num_hidden_layers=len({key.split(".")[2] for key in state if key.startswith("encoder.")}),
        num_attention_heads=width // 64,
        image_size=14 * round((positions - 1) ** 0.5),
        patch_size=14,
    )
    logging.disable_progress_bar()  # type: ignore[no-untyped-call, unused-ignore]
    # Unlike load_state_dict, this knows the names that older releases gave the weights.
    loaded: Any = Dinov2Model.from_pretrained(
        None, config=config, state_dict=state, output_loading_info=True
    )
    model, report = loaded
    if report["missing_keys"]:
        raise ValueError(f"dinov2.{min(report['missing_keys'])} is missing")
    return model


def _head(state: dict[str, Tensor]) -> nn.Module:
    outputs, width = state["net1.0.weight"].shape
    if outputs not in _THETA_BINS:
        raise ValueError(f"its head has {outputs} outputs, not 722 or 902")
    head = nn.Sequential()
    head.net1 = nn.Sequential(nn.Linear(width, outputs), nn.BatchNorm1d(outputs), nn.ReLU())
    head.net2 = nn.Sequential(nn.Linear(outputs, outputs), nn.BatchNorm1d(outputs))
    head.load_state_dict(state)
    return head
