"""The `evidence` learner. docs/research/method.md gives its reasons."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Literal

import numpy as np
from pydantic import Field

from cave.arrays import Weights, unit
from cave.bundle.reading import Bundle
from cave.engine import Engine
from cave.graph.threads import one_blas_thread
from cave.head.base import Head
from cave.head.calibration import BY_MATCH
from cave.head.gated import GatedHead, GatedMatch, gate_of
from cave.progress import track
from cave_training.data.dataset import TRAIN, Dataset, Object, evenly
from cave_training.errors import RecipeError
from cave_training.features.backbones.base import PatchNetwork
from cave_training.features.backbones.registry import new_network
from cave_training.features.reader import FeatureCache, FeatureReader
from cave_training.features.views import read_object
from cave_training.learners.base import Fitted, Learner
from cave_training.learners.centroids import centroids_of
from cave_training.learners.decoders import side_by_side
from cave_training.learners.evidence.features import TokenReader
from cave_training.learners.evidence.fitting import DRAWN, Fitting
from cave_training.learners.evidence.parts import (
    Drawn,
    Parts,
    by_class,
    find_parts,
    keeping,
    used_by,
    with_own,
)
from cave_training.learners.evidence.readout import Moments
from cave_training.learners.evidence.teaching import Lesson, taught
from cave_training.learners.evidence.views import Viewer
from cave_training.learners.training_set import TrainingSet
from cave_training.recipes import Count, Recipe, Settings

NEW_CENTROIDS = 12  # The gate and recognition know an added class by this many centroids.
MOST_READ = 400  # objects, for new parts


class Mirroring(Settings):
    flip: bool = True


class EvidenceRecipe(Recipe):
    fit: str = "evidence"
    poses: Literal["none"] = "none"
    epochs: int = Field(0, ge=0, le=16)
    """The number of views of each object; 0 suits it to the data."""
    concepts: Count = 20
    """The most concepts that a class may have."""
    views: Mirroring = Mirroring()


class Evidence(Learner[EvidenceRecipe]):
    """The gated head's learner. It needs no checkpoint: the feature cache holds the slow part."""

    Settings = EvidenceRecipe
    validates = names_parts = names_colours = True
    surveyed = 30, 200

    @one_blas_thread  # Otherwise BLAS's threads would spin while torch's threads work.
    def fit(self, data: TrainingSet) -> Fitted:
        dataset, recipe, framing = data.dataset, self.recipe, self.recipe.framing
        network = new_network(recipe.backbone)
        if not isinstance(network, PatchNetwork) or (depth := max(network.backbone.taps)) < 3:
            raise RecipeError(
                "the evidence recipe needs a DINOv2 backbone: for a ResNet, use --recipe quick"
            )
        network.backbone.taps = [1, max(2, depth // 4), depth]
        features = FeatureReader(network, FeatureCache(self.work, recipe.cache_gb), served=True)
        viewer = Viewer(
            framing, network.backbone.patch, recipe.seed, recipe.views.flip, dataset.crowded
        )
        fitting = Fitting(TokenReader(features, viewer), dataset, recipe.epochs, recipe.seed)
        found, decoder = fitting.run(), fitting.decoder
        network.set_decoder(side_by_side(*decoder.parts))
        return Fitted(
            network.stored(framing.height, framing.width, frozen=True, half=False),
            self._head(dataset.classes, found.weights, found.parts, found.drawn),
            found.baseline,
            recall=partial(decoder.recall, features),
            validation=found.validation,
        )

    def add_class(self, model: Fitted, photos: Dataset) -> Fitted:
        """Add a class. The gate's direction stays; the readout is solved exactly from moments."""
        head, seed = model.head, self.recipe.seed
        assert isinstance(head, GatedHead)
        engine, weights = model.network.start(self.recipe.framing, head), dict(head.weights)
        readings = (
            read_object(engine, item) for item in track(photos.objects, "Reading the new class")
        )
        every = [unit(each.features[:, each.grid.counted].T)[::3] for each in readings]
        local, random = weights["known"].any(axis=0), np.random.default_rng(seed)
        usual = centroids_of(np.concatenate(every) * local, NEW_CENTROIDS, seed)
        weights["usual"] = np.vstack([weights["usual"], usual])
        # The class has no parts yet, so a switched-off concept must not bar any of its cells.
        gates = [gate_of(weights, cells, np.ones(len(cells), bool)) for cells in every]
        pooled = np.array([gate @ cells for gate, cells in zip(gates, every, strict=True)], "f")
        drawn = np.concatenate(
            [random.choice(cells, DRAWN, p=gate) for gate, cells in zip(gates, every, strict=True)]
        )
        known = centroids_of(drawn * local, NEW_CENTROIDS, seed)
        moments = Moments.kept_in(weights).with_class(len(head.rows), pooled)
        weights |= moments.solved(weights["penalties"])
        weights["known"] = np.vstack([weights["known"], known])

        names = [name for own in head.names for name in own]
        rows = {name: row for name, row in zip(names, np.concatenate(head.rows), strict=True)
                if row not in head.off}  # fmt: skip
        cells = unit(drawn * head.vectors.any(axis=0))
        parts = with_own(Parts(head.vectors[list(rows.values())], list(rows)), cells, seed)
        used = used_by(parts, cells, self.recipe.concepts)
        head = replace(head, weights=weights, names=[*head.names, [parts.names[n] for n in used]])
        return replace(model, head=head.with_class(photos.classes[0], parts.vectors[used]))

    def teach(self, model: Fitted, photos: Dataset, usual: int) -> Fitted:
        head = model.head
        assert isinstance(head, GatedHead)
        engine = model.network.start(self.recipe.framing, head)
        readings = (
            (read_object(engine, item), item.label)
            for item in track(photos.objects, "Reading the corrected photos")
        )
        lessons = [Lesson.of(r.features, r.match, head.classes.index(c)) for r, c in readings]
        return replace(model, head=taught(head, lessons, usual))

    def extract_concepts(self, model: Bundle, data: TrainingSet) -> Head:
        """Find the parts again. They only divide a logit, so no answer changes."""
        head, engine, objects = model.head, model.start(), data.dataset.objects_in(TRAIN)
        assert isinstance(head, GatedHead)
        each = max(2, MOST_READ // len(head.classes))
        some = [o for c in head.classes for o in evenly(data.dataset.objects_in(TRAIN, c), each)]
        labelled = evenly([item for item in objects if item.keypoints or item.parts], MOST_READ)
        seen, labels = [
            [self._drawn(engine, item, every) for item in track(items, "Reading the photos")]
            for items, every in ((some, False), (labelled, True))
        ]
        named = np.array([c.named_by == "owner" for page in model.atlas for c in page.concepts])
        own = head.vectors[np.concatenate(head.rows)[named]]
        parts = keeping(find_parts(seen, labels, self.recipe.seed), own)
        return replace(
            self._head(head.classes, head.weights, parts, seen), conformal=head.conformal
        )

    def describe(self) -> str:
        return (
            "A gate says how much each cell of a photo counts, and a linear readout what it pays "
            "each class. A concept is a class's part, and classes share the parts that look alike."
        )

    def _drawn(self, engine: Engine, item: Object, every: bool) -> Drawn:
        reading = read_object(engine, item)
        assert isinstance(reading.match, GatedMatch)
        cells = reading.features.reshape(len(reading.features), -1).T
        gate, random = reading.match.gate.ravel(), np.random.default_rng(self.recipe.seed)
        some = (
            np.flatnonzero(reading.grid.counted)
            if every
            else random.choice(len(gate), DRAWN, p=gate)
        )
        places = reading.grid.centres.reshape(-1, 2)[some]
        return Drawn(item, unit(cells[some] * engine.head.vectors.any(axis=0)), places)

    def _head(
        self, classes: list[str], weights: Weights, parts: Parts, seen: Sequence[Drawn]
    ) -> GatedHead:
        cells = by_class(seen)
        used = [used_by(parts, cells[name], self.recipe.concepts) for name in classes]
        return GatedHead(
            classes,
            parts.vectors[np.concatenate(used)].astype(np.float32),
            np.repeat(np.arange(len(classes)), list(map(len, used))),
            BY_MATCH,
            [[parts.names[n] for n in own] for own in used],
            weights=weights,
        )
