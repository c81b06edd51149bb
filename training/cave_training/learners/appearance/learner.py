"""The `appearance` recipe: a computed decoder, and each class's kinds of cell as its concepts."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from rich.progress import Progress
from sklearn.linear_model import LogisticRegression

from cave.arrays import Floats, Ints, Weights, unit
from cave.engine import Recall
from cave.graph.sessions import release_memory
from cave.head.matching import Head
from cave_training.backbones.dinov2 import Dinov2Network
from cave_training.backbones.registry import new_network
from cave_training.data.dataset import TRAIN, Dataset, Object, evenly
from cave_training.errors import RecipeError
from cave_training.learners.appearance.decoder import compute_decoder
from cave_training.learners.appearance.kinds import kinds_of, part_shared
from cave_training.learners.appearance.patches import PatchReader
from cave_training.recipes import Recipe

SURVEYED, EACH = 600, 96  # the objects that the decoder is computed from, and patches of each
MOST_CELLS = 8000  # kept for each class, so that memory does not grow with the photos
MOST_BACKGROUND = 60_000


class Appearance(NamedTuple):
    network: Dinov2Network
    head: Head
    baseline: Weights | None
    recall: Recall


def fit_appearance(dataset: Dataset, recipe: Recipe, cache: Path, progress: Progress) -> Appearance:
    network, random = new_network(recipe), np.random.default_rng(recipe.seed)
    if not isinstance(network, Dinov2Network) or network.backbone.taps == [1]:
        raise RecipeError("the appearance recipe needs a DINOv2 backbone: use --recipe quick")
    network.backbone.taps = [1, network.backbone.taps[-1]]
    reader = PatchReader(network, recipe, cache)
    _set_decoder(network, reader, dataset, recipe, progress)

    groups = [
        [(item, n) for item in dataset.objects_in(TRAIN, name) for n in range(recipe.epochs)]
        for name in dataset.classes
    ]
    groups.append([(Object(s, "", s.whole), 0) for s in dataset.backgrounds_in(TRAIN)])
    task = progress.add_task("Reading the photos", total=sum(map(len, groups)))
    cells, around, summaries = [], [], []
    for views in filter(None, groups):
        own, most = [], -(-MOST_CELLS // len(views))
        for patches in reader.read(views):
            with torch.no_grad():
                tokens = torch.from_numpy(patches.tokens).T[None, ..., None]
                features = unit(network.decoder.layers(tokens)[0, ..., 0].T.numpy())
            own.append(random.permutation(features[patches.inside])[:most].copy())
            around.append(
                random.permutation(features[patches.outside])[: most // 4].astype(np.float16)
            )
            summaries.append(patches.summary)
            progress.advance(task)
        cells.append(random.permutation(np.concatenate(own)).astype(np.float16))
        release_memory()  # or what is kept would pin the freed batches between it

    size = len(dataset.classes)
    concepts, shared = part_shared(cells[:size], recipe.concepts, recipe.seed)
    rest = random.permutation(np.concatenate([*shared, *around, *cells[size:]]))[:MOST_BACKGROUND]
    count = min(recipe.background_concepts, len(rest))
    background = kinds_of(rest, count, recipe.seed) if count else concepts[0][:0]
    labels = np.repeat(np.arange(size), list(map(len, groups[:size])))
    baseline = _linear(np.array(summaries[: len(labels)]), labels) if size > 1 else None
    head = Head.of(dataset.classes, concepts, background)
    return Appearance(network, head, baseline, reader.features)


def _set_decoder(
    network: Dinov2Network,
    reader: PatchReader,
    dataset: Dataset,
    recipe: Recipe,
    progress: Progress,
) -> None:
    views = [(item, 0) for item in evenly(dataset.objects_in(TRAIN), SURVEYED)]
    random, tokens, colours = np.random.default_rng(recipe.seed), [], []
    for patches in progress.track(reader.read(views), len(views), description="Surveying"):
        some = random.permutation(np.flatnonzero(patches.inside | patches.outside))[:EACH]
        tokens.append(patches.tokens[some])
        colours.append(patches.colours[some])
    early, late = np.hsplit(np.concatenate(tokens), 2)
    layers = compute_decoder(
        early, late, np.concatenate(colours), recipe.colour_weight, recipe.seed
    )
    network.load_decoder(
        {
            f"layers.{2 * n}.{name}": torch.tensor(values, dtype=torch.float32)
            for n, (weight, bias) in enumerate(layers)
            for name, values in (("weight", weight[..., None, None]), ("bias", bias))
        }
    )


def _linear(summaries: Floats, labels: Ints) -> Weights:
    """A plain classifier of the same views, to compare with."""
    mean, scale = summaries.mean(axis=0), summaries.std(axis=0) + 1e-3
    fitted = LogisticRegression(C=0.1, max_iter=500).fit((summaries - mean) / scale, labels)
    weight, bias = fitted.coef_ / scale, fitted.intercept_ - fitted.coef_ @ (mean / scale)
    if len(weight) == 1:  # of two classes, it gives only the second's lead
        weight, bias = np.vstack([-weight, weight]), np.append(-bias, bias)
    return {"weight": weight.astype(np.float32), "bias": bias.astype(np.float32)}
