"""The `inspection` learner. docs/research/method.md gives its reasons."""

import math
from dataclasses import replace
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator, Field

from cave.answers import UNUSUAL
from cave.bundle.manifest import FEATURES
from cave.bundle.reading import Bundle
from cave.errors import OptionError, quoted
from cave.head.calibration import BY_MATCH
from cave.head.inspection import MISS_RATE
from cave.photos.box import Box, parse_box
from cave.photos.decoding import Limits
from cave.photos.framing import Framing
from cave.photos.grid import Grid
from cave.photos.tiling import TiledFraming
from cave.progress import say
from cave_training.data.dataset import TRAIN, Object
from cave_training.data.defects import as_whole_photos
from cave_training.data.reader import read_dataset
from cave_training.data.source import Source
from cave_training.errors import DataError, RecipeError
from cave_training.features.backbones.base import PatchNetwork
from cave_training.features.backbones.registry import new_network
from cave_training.features.reader import FeatureCache, FeatureReader
from cave_training.geometry.volumes import flatten
from cave_training.learners.base import Fitted, Learner, Mirroring
from cave_training.learners.entries import auroc
from cave_training.learners.inspection.cells import CellReader
from cave_training.learners.inspection.fitting import Fitting
from cave_training.learners.linear import fit_linear
from cave_training.learners.training_set import TrainingSet, facts_about, flat_set
from cave_training.recipes import Recipe

TILES = 1, 2, 5, 9  # along a photo's long side, in the order that they are tried
FINE = 0.45  # canvas pixels to a photo's, at which a defect of 20 px fills most of a patch
ENOUGH, GAIN = 0.9, 0.01  # of the folds' AUROC; a smaller gain from a finer reading may be chance
MOST_MIRRORED = 600  # passes; a larger set has no need of mirrored views


def _boxes(value: Any) -> list[Box]:
    items = filter(str.strip, value.split(";")) if isinstance(value, str) else value
    try:
        return list(map(parse_box, items))
    except (OptionError, TypeError) as error:
        raise ValueError(str(error)) from None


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
    miss_rate: float = Field(MISS_RATE, gt=0, lt=1)
    """The default share of each kind of defect that may pass, if there are enough to tell."""
    false_alarm_rate: float = Field(0.05, ge=1e-6, lt=0.5)
    """The default share of normal photos that may count as unusual."""
    ignore: Annotated[tuple[Box, ...], BeforeValidator(_boxes)] = ()
    """Regions that are never looked at, as `x0,y0,x1,y1` in a photo's pixels, with `;` between."""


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
        if not dataset.objects_in(TRAIN, normal):
            raise DataError(f"--normal needs a photo of {normal} in the train split")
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
        features = FeatureReader(network, FeatureCache(self.work, recipe.cache_gb), exact=True)
        usual = np.median([max(item.photo.size) for item in objects])
        rates = recipe.model_dump(include={"miss_rate", "false_alarm_rate"})
        defects, tried = any(item.label != recipe.normal for item in objects), []
        for framing in self._framings(objects, network.backbone.patch, usual):
            reader = CellReader(network, features, framing)
            self._check_ignored(reader, objects)
            passes = len(objects) * (framing.side / max(framing.width, framing.height)) ** 2
            mirrored = (
                defects and recipe.views.flip and recipe.epochs != 1 and passes <= MOST_MIRRORED
            )
            fitting = Fitting(reader, objects, classes, recipe.normal)
            found = fitting.run(1 + mirrored, recipe.seed, BY_MATCH.model_copy(update=rates))
            area = auroc(found.answers.validation(), fitting.normal)
            tried.append((area or 1.0, found, framing))
            if area is not None:
                say(f"At {framing.side} px, the folds' AUROC is {area:.1%}.")
            if area is None or area >= ENOUGH:
                break
        best = max(area for area, _, _ in tried)
        _, found, framing = next(each for each in tried if each[0] >= best - GAIN)
        self.recipe = recipe.model_copy(update={"framing": framing})
        network.set_decoder(found.decoder)
        whole = framing.side <= min(framing.width, framing.height)
        return Fitted(
            network.stored(framing.height, framing.width, frozen=True, half=False),
            found.answers.head,
            fit_linear(found.summaries, found.answers.labels, len(classes)) if whole else None,
            recall=lambda image: features.recall(network.decoder, image),
            validation=found.answers.validation(),
            files={FEATURES: found.answers.memory.encode()},
        )

    def describe(self) -> str:
        return (
            "One class is normal. A photo is judged by its most anomalous cells, both by a "
            "perceptron that knows the other classes and by how unlike any normal cell they are."
        )

    def _check_ignored(self, reader: CellReader, objects: list[Object]) -> None:
        for box in self.recipe.ignore:
            if not any(box.shared_with(item.box).area for item in objects):
                raise RecipeError(f"ignore: {','.join(map(str, box))} lies outside every photo")
        for item in objects if self.recipe.ignore else ():
            frame = reader.framing.frame(item.photo.size, item.box)
            if not Grid(frame, reader.network.backbone.patch).counted.any():
                raise RecipeError(f"ignore: nothing is left of {quoted(item.photo.path.name)}")

    def _framings(self, objects: list[Object], patch: int, usual: float) -> list[TiledFraming]:
        """Return the framings to try, the coarsest first."""
        recipe = self.recipe
        tile = min(recipe.framing.width, recipe.framing.height)
        overlap = 2 * patch * min(2, tile // (6 * patch))
        sides = [tile + (n - 1) * (tile - overlap) for n in TILES]
        sides = [side for side in sides if side == tile or side <= 1.1 * usual]
        # No coarser one is tried, or a few plain defects would make it blind to finer ones.
        sides = [side for side in sides if side >= FINE * usual] or sides[-1:]
        longest = max(max(item.photo.size) for item in objects)
        values = recipe.framing.model_dump() | {"longest": longest, "overlap": overlap}
        values["ignored"] = recipe.ignore
        if recipe.resolution:  # By default, a service must not refuse the training photos.
            most = tile + (math.isqrt(Limits.max_tiles) - 1) * (tile - overlap)
            sides = [min(max(recipe.resolution, 32), most)]
        return [TiledFraming(**values | {"side": side}) for side in sides]
