"""The `inspection` learner. docs/research/method.md gives its reasons."""

from dataclasses import replace
from typing import Literal

import numpy as np
from pydantic import Field

from cave.bundle.reading import Bundle
from cave.errors import OptionError, quoted
from cave.photos.framing import Framing
from cave.photos.tiling import TiledFraming
from cave.progress import say
from cave_training.data.dataset import TRAIN, Object
from cave_training.data.defects import UNUSUAL, as_whole_photos
from cave_training.data.reader import read_dataset
from cave_training.data.source import Source
from cave_training.errors import DataError, RecipeError
from cave_training.features.backbones.base import PatchNetwork
from cave_training.features.backbones.registry import new_network
from cave_training.features.reader import FeatureCache, FeatureReader
from cave_training.geometry.volumes import flatten
from cave_training.learners.base import Fitted, Learner, Mirroring
from cave_training.learners.inspection.cells import CellReader
from cave_training.learners.inspection.fitting import Fit, Fitting
from cave_training.learners.linear import fit_linear
from cave_training.learners.training_set import TrainingSet, facts_about, flat_set
from cave_training.recipes import Recipe

LEAST_NORMAL = 5  # photos
TILES = 1, 2, 5, 9  # along a photo's long side, in the order that they are tried
FINE = 0.45  # canvas pixels to a photo's, at which a defect of 20 px fills most of a patch
# The folds' AUROC is enough at GOOD, or at POOR once the resolution is FINE. GAIN may be chance.
GOOD, POOR, GAIN = 0.98, 0.9, 0.01
MOST_MIRRORED = 600  # passes; a larger set has no need of mirrored views


class InspectionRecipe(Recipe):
    fit: str = "inspection"
    framing: TiledFraming | Framing
    poses: Literal["none"] = "none"
    normal: str = Field("", coerce_numbers_to_str=True)
    """The class that has no defect, as `--normal` gives it."""
    resolution: int = Field(0, ge=0, le=4000)
    """The number of pixels along a photo's long side. With 0, the learner chooses it."""
    epochs: int = Field(0, ge=0, le=16)
    """The number of views of each photo; 0 suits it to the data. With 1, none is mirrored."""
    views: Mirroring = Mirroring()


class Inspection(Learner[InspectionRecipe]):
    """The learner of defects. It needs no checkpoint, as the feature cache holds the slow part."""

    Settings = InspectionRecipe
    validates = names_parts = True
    surveyed = 10, 200  # A photo may take many passes.

    def prepare(self, source: Source, model: Bundle | None = None) -> TrainingSet:
        if not (wanted := " ".join(self.recipe.normal.split())):
            raise OptionError("say which class is the absence of the others, as in --normal good")
        dataset = read_dataset(source)
        for note in dataset.notes:
            say(note)
        normal = next((c for c in dataset.classes if c.casefold() == wanted.casefold()), wanted)
        self.recipe = self.recipe.model_copy(update={"normal": normal})
        dataset = as_whole_photos(dataset, normal)
        if normal not in dataset.classes:
            names = ", ".join(dataset.classes)
            raise OptionError(f"--normal: there is no class {quoted(wanted)}, only {names}")
        if (count := len(dataset.objects_in(TRAIN, normal))) < LEAST_NORMAL:
            raise DataError(f"--normal needs {LEAST_NORMAL} photos of {normal}, and has {count}")
        classes = sorted({item.label for item in dataset.objects_in(TRAIN)})
        if classes == [UNUSUAL]:
            raise OptionError(f"the normal class cannot be called {UNUSUAL}: rename it")
        classes = model.manifest.classes if model else classes + [UNUSUAL] * (len(classes) == 1)
        dataset = replace(flatten(as_whole_photos(dataset, normal, classes)), order=tuple(classes))
        facts = facts_about(dataset, source, self.recipe.credit)
        return flat_set(dataset, facts)

    def fit(self, data: TrainingSet) -> Fitted:
        recipe, objects, classes = self.recipe, data.dataset.objects_in(TRAIN), data.dataset.classes
        network = new_network(recipe.backbone)
        if not isinstance(network, PatchNetwork):
            raise RecipeError("--normal needs a DINOv2 backbone")
        # The last blocks encode what an object is, and have lost its blemishes.
        depth = max(network.backbone.taps)
        network.backbone.taps = sorted({max(1, depth * n // 4) for n in (1, 2, 3)})
        features = FeatureReader(network, FeatureCache(self.work, recipe.cache_gb))
        usual = np.median([max(item.photo.size) for item in objects])
        tried: list[tuple[Fit, TiledFraming]] = []
        for framing in self._framings(objects, network.backbone.patch, usual):
            passes = len(objects) * (framing.side / max(framing.width, framing.height)) ** 2
            views = 1 + (recipe.views.flip and recipe.epochs != 1 and passes <= MOST_MIRRORED)
            fitting = Fitting(
                CellReader(network, features, framing), objects, classes, recipe.normal
            )
            tried.append((found := fitting.run(views, recipe.seed), framing))
            if found.separation is None:
                break
            say(f"At {framing.side} px, the folds' AUROC is {found.separation:.1%}.")
            if found.separation >= (POOR if framing.side >= FINE * usual else GOOD):
                break
        best = max(fit.separation or 0 for fit, _ in tried)
        found, framing = next(pair for pair in tried if (pair[0].separation or 0) >= best - GAIN)
        self.recipe = recipe.model_copy(update={"framing": framing})
        network.set_decoder(found.decoder)
        whole = framing.side <= min(framing.width, framing.height)
        return Fitted(
            network.stored(framing.height, framing.width, frozen=True, half=False),
            found.head,
            fit_linear(found.summaries, found.validation.truth, len(classes)) if whole else None,
            recall=lambda image: features.recall(network.decoder, image),
            validation=found.validation,
        )

    def describe(self) -> str:
        return (
            "One class is normal. A photo is judged by its most anomalous cells, both by a "
            "perceptron that knows the other classes and by how unlike any normal cell they are."
        )

    def _framings(self, objects: list[Object], patch: int, usual: float) -> list[TiledFraming]:
        """Return the framings to try, the coarsest first."""
        recipe = self.recipe
        tile = min(recipe.framing.width, recipe.framing.height)
        overlap = 2 * patch * min(2, tile // (6 * patch))
        sides = [tile + (n - 1) * (tile - overlap) for n in TILES]
        sides = [side for side in sides if side == tile or side <= 1.1 * usual]
        # With no defect to show how small one can be, the first fine resolution is taken.
        if all(item.label == recipe.normal for item in objects):
            sides = [next((side for side in sides if side >= FINE * usual), sides[-1])]
        longest = max(max(item.photo.size) for item in objects)
        values = recipe.framing.model_dump() | {"longest": longest, "overlap": overlap}
        return [
            TiledFraming(**values | {"side": side})
            for side in ([max(recipe.resolution, 32)] if recipe.resolution else sides)
        ]
