"""The `appearance` learner: a computed decoder, and each class's kinds of cell as its concepts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
import torch
from pydantic import ConfigDict, Field
from torch import Tensor

from cave.arrays import Bools, Floats, unit
from cave.bundle.reading import Bundle
from cave.engine import view_of
from cave.extractor.network import IMAGENET_DEVIATION, IMAGENET_MEAN, network_input
from cave.graph.sessions import release_memory
from cave.head.calibration import BY_MATCH
from cave.head.matching import Head, Payment
from cave.photos.box import Box
from cave.photos.decoding import Photo
from cave.photos.framing import Framing
from cave.photos.grid import Grid
from cave.progress import track
from cave_training.backbones.base import Layer, PatchBackbone, PatchNetwork
from cave_training.backbones.features import FeatureCache, FeatureReader
from cave_training.backbones.registry import new_network
from cave_training.data.dataset import TRAIN, Dataset, Object, evenly
from cave_training.data.training_set import TrainingSet
from cave_training.errors import RecipeError
from cave_training.learners.base import Fitted, Learner
from cave_training.learners.decoders import colour_waves, main_directions, side_by_side
from cave_training.learners.kinds import kinds_of, part_shared, with_kinds
from cave_training.learners.linear import fit_linear
from cave_training.recipes import Count, Recipe, Settings, Weight

BATCH = 8
DIRECTIONS, WHITENING = 192, 0.15
CLOSER = 0.7  # of the box's sides, in every view but the first

View = tuple[Object, int]  # its number among the object's views
SURVEYED, EACH = 600, 96  # the objects that the decoder is computed from, and patches of each
MOST_CELLS = 8000  # kept for each class, so that memory does not grow with the photos
MOST_BACKGROUND = 60_000


class Patches(NamedTuple):
    """One view's, row by row."""

    tokens: Floats  # n, the taps side by side
    colours: Floats  # n, 3
    inside: Bools  # the object's box
    outside: Bools  # the photo around it
    summary: Floats


@dataclass(frozen=True)
class PatchReader:
    features: FeatureReader
    framing: Framing
    seed: int
    flip: bool

    def read(self, views: Sequence[View]) -> Iterator[Patches]:
        for start in range(0, len(views), BATCH):
            drawn = [self._draw(*view) for view in views[start : start + BATCH]]
            found = self.features.entries(image for image, _, _ in drawn)
            for (image, inside, outside), (_, stored) in zip(drawn, found, strict=True):
                tokens, summary = (tap.flatten(0, 1).float().numpy() for tap in stored)
                means = torch.nn.functional.avg_pool2d(image, self._patch).flatten(1).T.numpy()
                colours = means * IMAGENET_DEVIATION + IMAGENET_MEAN
                yield Patches(tokens, colours, inside.ravel(), outside.ravel(), summary[0])

    @property
    def _patch(self) -> int:
        assert isinstance(self.features.backbone, PatchBackbone)
        return self.features.backbone.patch

    def _draw(self, item: Object, number: int) -> tuple[Tensor, Bools, Bools]:
        random = np.random.default_rng([self.seed, int(item.scene.sha256[:8], 16), number])
        box = item.box
        if number:
            size = np.ceil(np.multiply(box.size, CLOSER))
            corner = box[:2] + random.random(2) * (box.size - size)
            box = Box(*np.concatenate([corner, corner + size]).astype(int).tolist())
        frame = self.framing.frame(item.scene.size, box)
        image = network_input(frame.canvas(view_of(Photo(item.scene.path), frame)))
        grid = Grid(frame, self._patch)
        inside = grid.cells_in(item.box.shared_with(frame.region))
        layers = image, inside, grid.cells_in(frame.region) & ~inside
        if number % 2 and self.flip:
            layers = image[..., ::-1].copy(), layers[1][:, ::-1], layers[2][:, ::-1]
        return torch.from_numpy(layers[0]), layers[1], layers[2]


class Mirroring(Settings):
    model_config = ConfigDict(extra="ignore")  # its base recipe has the keys of a trained decoder

    flip: bool


class AppearanceRecipe(Recipe):
    fit: str = "appearance"
    poses: Literal["none"] = "none"
    epochs: Count
    """Views of each object."""
    concepts: Count
    background_concepts: int = Field(ge=0)
    colour_weight: Weight = 0.6
    """How much colour counts beside the backbone's features."""
    payment: Payment = "match"
    half_weights: bool
    views: Mirroring


class Appearance(Learner[AppearanceRecipe]):
    """It needs no checkpoint: the feature cache holds the slow part."""

    Settings, colours = AppearanceRecipe, True

    def fit(self, data: TrainingSet) -> Fitted:
        dataset, recipe = data.dataset, self.recipe
        network, random = new_network(recipe.backbone), np.random.default_rng(recipe.seed)
        if not isinstance(network, PatchNetwork) or network.backbone.taps == [1]:
            raise RecipeError("the appearance recipe needs a DINOv2 backbone: use --recipe quick")
        network.backbone.taps = [1, network.backbone.taps[-1]]
        features = FeatureReader(network, FeatureCache(self.work, recipe.cache_gb))
        reader = PatchReader(features, recipe.framing, recipe.seed, recipe.views.flip)
        network.set_decoder(self._decoder(reader, dataset))

        groups = [
            [(item, n) for item in dataset.objects_in(TRAIN, name) for n in range(recipe.epochs)]
            for name in dataset.classes
        ]
        groups.append([(Object(s, "", s.whole), 0) for s in dataset.backgrounds_in(TRAIN)])
        cells, around, summaries, total = [], [], list[Floats](), sum(map(len, groups))
        for views in filter(None, groups):
            own, most = [], -(-MOST_CELLS // len(views))
            for patches in track(reader.read(views), "Reading the photos", total, len(summaries)):
                found = unit(network.decode_patches(patches.tokens))
                own.append(random.permutation(found[patches.inside])[:most].copy())
                around.append(
                    random.permutation(found[patches.outside])[: most // 4].astype(np.float16)
                )
                summaries.append(patches.summary)
            cells.append(random.permutation(np.concatenate(own)).astype(np.float16))
            release_memory()  # or what is kept would pin the freed batches between it

        size = len(dataset.classes)
        concepts, shared = part_shared(cells[:size], recipe.concepts, recipe.seed)
        rest = random.permutation(np.concatenate([*shared, *around, *cells[size:]]))[
            :MOST_BACKGROUND
        ]
        count = min(recipe.background_concepts, len(rest))
        background = kinds_of(rest, count, recipe.seed) if count else concepts[0][:0]
        labels = np.repeat(np.arange(size), list(map(len, groups[:size])))
        head = Head.of(dataset.classes, concepts, background)
        return Fitted(
            network.stored(recipe.framing.height, recipe.framing.width, True, recipe.half_weights),
            replace(head, payment=recipe.payment, calibration=BY_MATCH),
            fit_linear(np.array(summaries[: len(labels)]), labels, size),
            recall=partial(features.recall, network.decoder),
        )

    def add_class(self, model: Fitted, photos: Dataset) -> Fitted:
        return with_kinds(model, photos, self.recipe.framing)

    def extract_concepts(self, model: Bundle, data: TrainingSet) -> Head:
        recipe, head = self.recipe, model.head
        own = (head.concepts(label) for label in range(len(head.classes)))
        concepts = [kinds_of(each, recipe.concepts, recipe.seed) for each in own]
        return replace(head.with_concepts(concepts), payment=recipe.payment)

    def describe(self) -> str:
        return (
            f"Each class's {self.recipe.concepts} concepts are kinds of appearance, in the frozen "
            "backbone's features and in colour."
        )

    def _decoder(self, reader: PatchReader, dataset: Dataset) -> Sequence[Layer]:
        views = [(item, 0) for item in evenly(dataset.objects_in(TRAIN), SURVEYED)]
        recipe, tokens, colours = self.recipe, [], []
        random = np.random.default_rng(recipe.seed)
        for patches in track(reader.read(views), "Surveying", len(views)):
            some = random.permutation(np.flatnonzero(patches.inside | patches.outside))[:EACH]
            tokens.append(patches.tokens[some])
            colours.append(patches.colours[some])
        early, late = np.hsplit(np.concatenate(tokens), 2)
        return side_by_side(
            colour_waves(early, np.concatenate(colours), recipe.colour_weight, recipe.seed),
            main_directions(late, DIRECTIONS, WHITENING),
        )
