"""Add a class to a gated model, or teach it. Its gate stays, and its readout is solved again."""

from dataclasses import replace

import numpy as np

from cave.arrays import unit
from cave.head.gated import GatedHead, gate_of
from cave.progress import track
from cave_training.data.dataset import Dataset
from cave_training.errors import RecipeError
from cave_training.features.views import read_object
from cave_training.learners.base import Fitted, Learner
from cave_training.learners.centroids import centroids_of
from cave_training.learners.gated.readout import Moments
from cave_training.learners.gated.teaching import Lesson, taught
from cave_training.learners.training_set import TrainingSet
from cave_training.recipes import Recipe

NEW_CENTROIDS = 12  # The gate and recognition know an added class by this many centroids.
DRAWN = 24  # cells of each photo
LEAST_USE = 0.02  # of a class's cells, for a part to be one of its concepts


class Gated(Learner[Recipe]):
    Settings = Recipe
    validates = names_parts = names_colours = True
    surveyed = 30, 200

    def fit(self, data: TrainingSet) -> Fitted:
        raise RecipeError("the gated learner was removed: use --recipe evidence")

    def add_class(self, model: Fitted, photos: Dataset) -> Fitted:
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

        pairs = zip(
            (name for own in head.names for name in own), np.concatenate(head.rows), strict=True
        )
        parts = {name: head.vectors[row] for name, row in pairs if row not in head.off}
        use = np.bincount((drawn @ np.transpose([*parts.values()])).argmax(axis=1)) / len(drawn)
        names = [
            name
            for name, share in zip(parts, use, strict=False)
            if share >= min(LEAST_USE, use.max())
        ]
        head = replace(head, weights=weights, names=[*head.names, names])
        vectors = np.array([parts[name] for name in names])
        return replace(model, head=head.with_class(photos.classes[0], vectors))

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

    def describe(self) -> str:
        return (
            "A gate says how much each cell of a photo counts, and a linear readout what it pays "
            "each class. A concept is a class's part, and classes share the parts that look alike."
        )
