"""Cut a framed photo into segments with SAM. Each result is kept on disk, since SAM is slow."""

import contextlib
import hashlib
import os
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

from cave.arrays import Bools, Floats, Ints
from cave.bundle.backbone import REVISIONS, remedy_for
from cave.engine import Reading
from cave.errors import OptionError, quoted
from cave.extractor.network import network_input
from cave.outputs.staging import put_files
from cave.pictures.encoding import picture_file
from cave_research.options import SamOptions
from cave_training.features.devices import best_device, in_bfloat16

LEAST_SHARE = 0.01  # of the photo, for a segment
LEAST_QUALITY, LEAST_STABILITY = 0.8, 0.85
POINTS_AT_ONCE = 32


class Segmenter:
    def __init__(self, options: SamOptions, cache: Path) -> None:
        self.options, self.cache = options, cache / "segments"

    def __call__(self, reading: Reading) -> Bools:
        """Return disjoint masks (n, H, W) on the canvas, which together cover the photo."""
        frame, view = reading.frame, reading.view
        identity = repr((self.options, view.size, frame.placed.size)).encode() + view.tobytes()
        path = self.cache / f"{hashlib.sha256(identity).hexdigest()[:32]}.png"
        labels = None
        with contextlib.suppress(OSError, SyntaxError), Image.open(path) as stored:
            labels = np.array(stored)
        if labels is None:  # The cached file is missing or damaged.
            labels = overlay(*self._masks(view, frame.placed.size)).astype(np.uint8)
            put_files({path: picture_file(Image.fromarray(labels), path)}, f".{os.getpid()}")
        segments = np.zeros((len(np.unique(labels)), *reading.image.shape[1:]), bool)
        x0, y0, x1, y1 = frame.placed
        segments[:, y0:y1, x0:x1] = labels == np.unique(labels)[:, None, None]
        return segments

    @torch.no_grad()
    def _masks(self, view: Image.Image, size: tuple[int, int]) -> tuple[Bools, Floats]:
        """Prompt SAM on a grid of points. Return its good masks at `size`, and their quality."""
        model, side, count = self._model, self.options.sam_size, self.options.sam_points
        # SAM reads the photo at the top left of a square, and gives masks at a quarter of that.
        width, height = (4 * max(1, round(side * s / max(view.size) / 4)) for s in view.size)
        pixels = torch.tensor(network_input(view.resize((width, height))), device=model.device)
        steps = (torch.arange(count, device=model.device) + 0.5) / count
        points = torch.cartesian_prod(steps * width, steps * height)
        found: list[Tensor] = []
        qualities: list[Tensor] = []
        with in_bfloat16(model.device):
            square = functional.pad(pixels, (0, side - width, 0, side - height))
            embedding = model.get_image_embeddings(square[None]).float()
            for some in points.split(POINTS_AT_ONCE):
                output = model(image_embeddings=embedding, input_points=some[None, :, None])
                logits = output.pred_masks[0].flatten(0, 1)[:, : height // 4, : width // 4].float()
                quality = output.iou_scores.flatten().float()
                stability = (logits > 1).sum(dim=(1, 2)) / (logits > -1).sum(dim=(1, 2))
                good = (quality > LEAST_QUALITY) & (stability > LEAST_STABILITY)
                found.append(logits[good])
                qualities.append(quality[good])
        masks = functional.interpolate(torch.cat(found)[:, None], size[::-1], mode="bilinear") > 0
        return masks[:, 0].cpu().numpy(), torch.cat(qualities).cpu().numpy()

    @cached_property
    def _model(self) -> Any:
        from transformers import SamModel, logging  # This is slow, and a full cache avoids it.

        logging.disable_progress_bar()
        try:
            model: Any = SamModel.from_pretrained(
                self.options.sam, revision=REVISIONS.get(self.options.sam, "main")
            )
        except Exception as error:  # the hub's client lets its transport's errors through
            raise OptionError(
                f"cannot load the SAM model {quoted(self.options.sam, 200)} "
                f"({type(error).__name__}): {remedy_for(error)}, or give --sam a folder"
            ) from error
        if self.options.sam_size != model.config.vision_config.image_size:
            _resize(model, self.options.sam_size)
        return model.to(best_device()).eval()


def overlay(masks: Bools, qualities: Floats) -> Ints:
    """Number each pixel's segment from 1. Better masks choose first, and 0 is what none took."""
    labels = np.zeros(masks.shape[1:], int)
    for mask in masks[np.argsort(-qualities, kind="stable")]:
        if (free := mask & (labels == 0)).mean() > LEAST_SHARE:
            labels[free] = labels.max() + 1
    return labels


def _resize(model: Any, side: int) -> None:
    """Let SAM read a smaller square, by shrinking its table of positions."""
    encoder, prompts = model.vision_encoder, model.prompt_encoder
    cells = side // model.config.vision_config.patch_size
    table = functional.interpolate(encoder.pos_embed.permute(0, 3, 1, 2), cells, mode="bicubic")
    encoder.pos_embed = nn.Parameter(table.permute(0, 2, 3, 1))
    encoder.patch_embed.image_size = side, side
    prompts.input_image_size, prompts.image_embedding_size = side, (cells, cells)
    model.config.prompt_encoder_config.image_embedding_size = cells
