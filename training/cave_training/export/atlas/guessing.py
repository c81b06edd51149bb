"""Name a concept from its patches, with an image-text model and a list of words."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import normalize

from cave_training.backbones.siglip import load_siglip
from cave_training.data.table import read_text
from cave_training.errors import RecipeError
from cave_training.export.atlas.examples import Examples

BUILT_IN = "built-in"
PATCHES = 4  # of each concept
AGREEING = 0.5  # of them must each have the word among their first three


class Guesser:
    def __init__(self, vocabulary: str) -> None:
        """A word is on each line. One after `class:` is offered only to that class."""
        path = Path(__file__).with_name("vocabulary.txt") if vocabulary == BUILT_IN else vocabulary
        lines = [
            line.partition("#")[0].rpartition(":") for line in read_text(Path(path)).splitlines()
        ]
        self._words = [(own.strip().casefold(), w.strip()) for own, _, w in lines if w.strip()]
        if not self._words:
            raise RecipeError(f"the vocabulary {vocabulary} has no words: put one on each line")

    def __call__(self, label: str, concepts: Mapping[int, Examples]) -> dict[int, str]:
        """A word for each concept whose patches agree on one."""
        words = [word for own, word in self._words if own == label.casefold()]
        words = words or [word for own, word in self._words if not own]
        patches = {
            index: own.patches(PATCHES, 224) for index, own in concepts.items() if own.places
        }
        if not (words and patches):
            return {}
        texts, guesses = self.texts(label, words), {}
        for index, own in patches.items():
            scores = self.pictures(own) @ texts.T
            best = int(scores.mean(dim=0).argmax())
            if ((scores > scores[:, best, None]).sum(dim=1) < 3).float().mean() >= AGREEING:
                guesses[index] = words[best]
        return guesses

    @torch.no_grad()
    def texts(self, label: str, words: Sequence[str]) -> Tensor:
        """Less the prompt with no word, which leaves what each word adds."""
        model, processor = self.loaded
        prompts = [f"a close-up photo of the {word} of a {label}" for word in ("", *words)]
        tokens = processor(text=prompts, padding="max_length", truncation=True, return_tensors="pt")
        vectors = normalize(model.text_model(tokens["input_ids"]).pooler_output, dim=1)
        return normalize(vectors[1:] - vectors[0], dim=1)

    @torch.no_grad()
    def pictures(self, patches: Sequence[Image.Image]) -> Tensor:
        model, processor = self.loaded
        pixels = processor(images=list(patches), return_tensors="pt")["pixel_values"]
        return normalize(model.vision_model(pixels).pooler_output, dim=1)

    @cached_property
    def loaded(self) -> tuple[Any, Any]:
        return load_siglip("which names concepts", 'add --set vocabulary=""')
