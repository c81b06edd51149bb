"""LF-CBM (Oikarinen et al., 2023): a bottleneck of phrases, taught by an image-text model."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from torch import Tensor, nn
from torch.nn.functional import cosine_similarity, interpolate, normalize

from cave.errors import OptionError
from cave_research.rivals.base import CachedViews, Evidence, Rival, step
from cave_research.rivals.siglip import load_siglip
from cave_training.data.table import read_text
from cave_training.errors import DataError
from cave_training.features.devices import best_device, in_bfloat16

STEPS, CHECK_EVERY, CHECKED = 1000, 50, 0.2
LEAST_FIT, L1_SHARE = 0.45, 0.99
BUILT_IN = Path(__file__).with_name("phrases.txt")
LONGEST, LIKE_A_CLASS, LIKE_ANOTHER, RAREST = 30, 0.85, 0.9, 0.1


class LfCbm(Rival):
    """The LF-CBM head. Its `concepts` is the number of phrases, which all classes share."""

    KNOB, TRIED = "penalty", (7e-4, 3e-3, 1.2e-2)
    kept: Tensor

    def __init__(self, channels: int, classes: int, concepts: int) -> None:
        super().__init__(channels, classes, concepts)
        self.projection, self.last = nn.Linear(channels, concepts), nn.Linear(concepts, classes)
        self.register_buffer("kept", torch.ones(concepts, dtype=torch.bool))

    def forward(self, cells: Tensor, counted: Tensor) -> Tensor:
        return self.last(self.projection(_pooled(cells, counted)))

    def evidence(self, cells: Tensor, counted: Tensor, label: int) -> Evidence:
        weights = self.last.weight[label]
        activations = self.projection(_pooled(cells, counted))[0]
        ids = ((weights > 0) & (activations > 0)).nonzero()[:, 0]
        return Evidence(ids, self.projection(cells[0].float()).T[ids], (weights * activations)[ids])

    def fit(self, views: CachedViews, epochs: int, setting: float) -> None:
        assert views.guides is not None
        pooled = torch.cat([_pooled(b.cells, b.counted) for b in views.batches(self.device)])
        guides = views.guides.to(self.device)
        weight, fits = _project(pooled[: len(guides)], guides)
        self.kept = fits > LEAST_FIT
        if not self.kept.any():
            raise DataError("the backbone can tell none of the phrases: give other --phrases")
        deviation, mean = torch.std_mean(pooled @ weight.T, dim=0)
        self.projection.weight.data = weight / deviation[:, None]
        self.projection.bias.data = -mean / deviation
        self._fit_last(self.projection(pooled).detach()[:, self.kept], views.labels, setting)

    def _fit_last(self, activations: Tensor, labels: Tensor, penalty: float) -> None:
        strength = 1 / (penalty * len(labels))
        sparse = LogisticRegression(C=strength, l1_ratio=L1_SHARE, solver="saga", random_state=0)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            sparse.fit(activations.cpu().numpy(), labels.numpy())
        weight, bias = (
            torch.tensor(each).to(activations) for each in (sparse.coef_, sparse.intercept_)
        )
        if self.classes == 2:  # For two classes, scikit-learn keeps only the difference.
            weight, bias = torch.cat([-weight, weight]) / 2, torch.cat([-bias, bias]) / 2
        self.last.weight.data.zero_()[:, self.kept] = weight
        self.last.bias.data = bias


def cubed_cosine(one: Tensor, other: Tensor) -> Tensor:
    """Return the cosine between each pair of columns, once they are centred and cubed.

    Cubing gives the most weight to the photos that show a concept most.
    """
    one, other = ((values - values.mean(dim=0)) ** 3 for values in (one, other))
    return cosine_similarity(one, other, dim=0, eps=1e-30)


def _project(pooled: Tensor, guides: Tensor) -> tuple[Tensor, Tensor]:
    """Return the projection, stopped early on the last views, and each concept's fit on those."""
    cut = int((1 - CHECKED) * len(guides))
    layer = nn.Linear(pooled.shape[1], guides.shape[1], bias=False, device=pooled.device)
    optimiser, found = torch.optim.Adam(layer.parameters(), 1e-3), None
    for count in range(1, STEPS + 1):
        step(optimiser, -cubed_cosine(layer(pooled[:cut]), guides[:cut]).mean())
        if count % CHECK_EVERY == 0:
            fits = cubed_cosine(layer(pooled[cut:]), guides[cut:]).detach()
            if found and fits.mean() <= found[1].mean():
                break
            found = layer.weight.detach().clone(), fits
    assert found
    return found


def _pooled(cells: Tensor, counted: Tensor) -> Tensor:
    return ((counted / counted.sum(dim=1, keepdim=True))[:, None] @ cells.float())[:, 0]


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
        """Return SigLIP's unit embeddings of `pictures` (B, 3, H, W), which run from 0 to 1."""
        device, side = self._model.device, self._model.config.vision_config.image_size
        pixels = interpolate(2 * pictures.to(device) - 1, side, mode="bilinear")
        with in_bfloat16(device):
            return normalize(self._model.vision_model(pixels).pooler_output.float().cpu(), dim=1)

    def guides(self, embedded: Tensor) -> tuple[list[str], Tensor]:
        """Return the phrases that the views show, and each view's likeness (views, phrases)."""
        likeness = embedded @ self._vectors.T
        shown = likeness.topk(min(5, len(likeness)), dim=0).values.mean(dim=0)
        kept = (shown >= shown.quantile(RAREST)).nonzero()[:, 0]
        return [self.phrases[i] for i in kept], likeness[:, kept]


def distinct(vectors: Tensor, classes: int) -> list[int]:
    """List the rows after the first `classes` that are like no class and no earlier kept row."""
    # SigLIP's texts all share one direction, which would make any two look alike.
    centred = normalize(vectors - vectors.mean(dim=0), dim=1)
    cosines, kept = centred @ centred.T, list[int]()
    for index, row in enumerate(cosines[classes:], classes):
        if (row[:classes] <= LIKE_A_CLASS).all() and (row[kept] <= LIKE_ANOTHER).all():
            kept.append(index)
    return kept
