"""LF-CBM's phrases, and how much each view looks like each of them to SigLIP."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import interpolate, normalize

from cave.errors import OptionError
from cave_training.backbones.devices import best_device, in_bfloat16
from cave_training.backbones.siglip import load_siglip
from cave_training.data.table import read_text

BUILT_IN = Path(__file__).with_name("phrases.txt")
LONGEST, LIKE_A_CLASS, LIKE_ANOTHER, RAREST = 30, 0.85, 0.9, 0.1


class Phrasebook:
    def __init__(self, file: Path | None, classes: Sequence[str]) -> None:
        lines = read_text(file or BUILT_IN).splitlines()
        given = dict.fromkeys(line.partition("#")[0].strip() for line in lines)
        phrases = [phrase for phrase in given if 0 < len(phrase) <= LONGEST]
        if len(phrases) < 2:
            raise OptionError(f"{file} needs two phrases or more, of up to {LONGEST} characters")
        model, processor = load_siglip("which LF-CBM learns from", "leave lf-cbm out of --methods")
        self._model = model.to(best_device())
        texts = [*classes, *phrases]
        tokens = processor(text=texts, padding="max_length", truncation=True, return_tensors="pt")
        with torch.no_grad():
            vectors = model.text_model(tokens["input_ids"].to(model.device)).pooler_output.cpu()
        kept = distinct(vectors, len(classes))
        self.phrases, self._vectors = [texts[i] for i in kept], normalize(vectors[kept], dim=1)

    @torch.no_grad()
    def embed(self, pictures: Tensor) -> Tensor:
        """`pictures` (B, 3, H, W) run from 0 to 1."""
        device, side = self._model.device, self._model.config.vision_config.image_size
        pixels = interpolate(2 * pictures.to(device) - 1, side, mode="bilinear")
        with in_bfloat16(device):
            return normalize(self._model.vision_model(pixels).pooler_output.float().cpu(), dim=1)

    def guides(self, embedded: Tensor) -> tuple[list[str], Tensor]:
        """The phrases that the views show, and their likeness (views, phrases)."""
        likeness = embedded @ self._vectors.T
        shown = likeness.topk(min(5, len(likeness)), dim=0).values.mean(dim=0)
        kept = (shown >= shown.quantile(RAREST)).nonzero()[:, 0]
        return [self.phrases[i] for i in kept], likeness[:, kept]


def distinct(vectors: Tensor, classes: int) -> list[int]:
    """The rows after the classes' that are like no class, and like no row kept before."""
    # SigLIP's texts all share one direction, which would make any two look alike.
    centred = normalize(vectors - vectors.mean(dim=0), dim=1)
    cosines, kept = centred @ centred.T, list[int]()
    for index, row in enumerate(cosines[classes:], classes):
        if (row[:classes] <= LIKE_A_CLASS).all() and (row[kept] <= LIKE_ANOTHER).all():
            kept.append(index)
    return kept
