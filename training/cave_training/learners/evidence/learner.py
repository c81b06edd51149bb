"""The `evidence` learner. docs/research/method.md gives its reasons."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from pydantic import Field

from cave.bundle.manifest import FEATURES, Poses
from cave.bundle.network import StoredNetwork
from cave.bundle.reading import Bundle
from cave.errors import quoted
from cave.progress import say
from cave_training.data.dataset import TRAIN, Dataset, Object, evenly, key_of
from cave_training.data.groups import group_numbers
from cave_training.data.source import Source
from cave_training.errors import RecipeError
from cave_training.features.backbones.base import PatchNetwork
from cave_training.features.backbones.registry import new_network
from cave_training.features.reader import FeatureCache
from cave_training.geometry.mesh_files import read_mesh
from cave_training.geometry.meshes import own_meshes
from cave_training.geometry.poses import DEFAULT_ESTIMATOR
from cave_training.geometry.poses.estimates import kept_estimates, with_estimates
from cave_training.geometry.volumes import flatten
from cave_training.learners.base import Fitted, Learner, Mirroring
from cave_training.learners.entries import Entry, directions_in
from cave_training.learners.evidence.fits import Fitter
from cave_training.learners.evidence.fitting import Way, fit_finder, unfitted_head
from cave_training.learners.evidence.memory import Memory, identity
from cave_training.learners.evidence.reader import Reader
from cave_training.learners.evidence.views import Change, view_count
from cave_training.learners.folds import folds_of
from cave_training.learners.training_set import TrainingSet, flat_set, read_for_training
from cave_training.recipes import Count, Recipe, Values

MOST_NAMED = 5  # classes
ESTIMATED = 32  # objects of each class get a direction from an estimator


class EvidenceRecipe(Recipe):
    fit: str = "evidence"
    poses: Poses = "labelled"
    meshes: dict[str, str] = Field(default_factory=dict)
    """By class: a file, relative to the recipe, that takes the place of the mesh that is made from
    the outlines. GLB has y up and the front at +z."""
    reading: Way = "auto"
    """With `object`, only what lies inside an outline is scored. With `whole`, all of the photo
    is. `auto` tells which from the photos, without their classes."""
    parts: int = Field(5, ge=0, le=12)
    """The number of parts to find, where the data labels none."""
    epochs: int = Field(0, ge=0, le=16)
    """The number of views of each object; 0 suits it to the data."""
    concepts: Count = 20
    """The most concepts that a class may have for an object and its parts."""
    views: Mirroring = Mirroring()

    def without_paths(self) -> Values:
        meshes = {name: Path(file).name for name, file in self.meshes.items()}
        return super().without_paths() | {"meshes": meshes}


class Evidence(Learner[EvidenceRecipe]):
    """The learner of close-ups. It needs no checkpoint: the feature cache holds the slow part."""

    Settings = EvidenceRecipe
    validates = names_parts = names_colours = True
    surveyed = 30, 200

    def prepare(self, source: Source, model: Bundle | None = None) -> TrainingSet:
        """Keep any viewpoints apart, since they shape only the atlas."""
        recipe, classes = self.recipe, model.manifest.classes if model else None
        dataset, facts = read_for_training(source, recipe.credit, classes)
        if model:  # The owner's files and the estimator may be gone.
            meshes = own_meshes(model.atlas)
        else:
            if unknown := sorted(set(recipe.meshes) - set(dataset.classes)):
                raise RecipeError(
                    f"the recipe has a mesh for {quoted(unknown[0])}, which is no class"
                )
            meshes = {c: (read_mesh(Path(f)), Path(f).name) for c, f in recipe.meshes.items()}
            estimates = recipe.poses == "estimated" or self.estimator != DEFAULT_ESTIMATOR
            if estimates and recipe.poses != "none":
                dataset, facts["poses"] = self._estimated(dataset), "estimated"
        posed = [item for item in dataset.objects if recipe.poses != "none" and not item.truncated]
        given = {key_of(o.photo.sha256, o.box): o.pose for o in posed if o.pose}
        if model and FEATURES in model.manifest.files:
            given |= directions_in(Memory.decode(model.read(FEATURES)).entries)
        return replace(flat_set(flatten(dataset), facts), directions=given, own_meshes=meshes)

    def _estimated(self, dataset: Dataset) -> Dataset:
        by_class = (
            [o for o in dataset.objects_in(TRAIN, c) if not o.pose] for c in dataset.classes
        )
        asked = tuple(item for own in by_class for item in evenly(own, ESTIMATED))
        found = kept_estimates(replace(dataset, objects=asked), self.estimator, self.work)
        return with_estimates(dataset, found)

    def fit(self, data: TrainingSet) -> Fitted:
        dataset, recipe, classes = data.dataset, self.recipe, data.dataset.classes
        network = self._network()
        reader = self.reader(network)
        outliers = [Object(photo, "", photo.whole) for photo in dataset.backgrounds_in(TRAIN)]
        objects = [*dataset.objects_in(TRAIN), *outliers]
        views = view_count(recipe.epochs, len(objects))
        found = fit_finder(reader, dataset, recipe.reading, recipe.parts, recipe.concepts)
        head = unfitted_head(reader, *found, dataset)
        table = reader.table(head.finder, objects, views, recipe.views.flip)

        numbers = {name: n for n, name in enumerate([*classes, ""])}
        labels = np.array([numbers[item.label] for item in objects])
        folds = folds_of(labels, group_numbers(objects), recipe.seed)
        entries = [
            e.facing(data.directions.get(e.key)) for e in map(Entry.of, objects, folds.tolist())
        ]
        looks = head.vectors[np.array(head.rows)]
        memory = Memory(entries, table, labels, folds, classes, looks, identity(head.finder), views)
        say("Fitting the readout, and again without each fold.")
        fit = Fitter(memory, head.finder).fit(head, entries)
        _say_unfit(fit.regression.unfit, classes)
        return Fitted(
            network,
            fit.head,
            fit.linear(),
            recall=reader,
            validation=fit.validation(),
            files={FEATURES: memory.encode()},
        )

    def describe(self) -> str:
        return "Each concept is a close-up that is read alone, and a class's score is their sum."

    def reader(self, network: StoredNetwork) -> Reader:
        recipe = self.recipe
        return Reader(
            network, recipe.framing, FeatureCache(self.work, recipe.cache_gb), recipe.seed
        )

    def _network(self) -> StoredNetwork:
        network, framing = new_network(self.recipe.backbone), self.recipe.framing
        if not isinstance(network, PatchNetwork) or (depth := max(network.backbone.taps)) < 3:
            raise RecipeError(
                "the evidence recipe needs a DINOv2 backbone: for a ResNet, use --recipe quick"
            )
        network.backbone.taps = [max(2, depth // 4), depth]
        return network.stored(framing.height, framing.width, frozen=True, half=False, bare=True)


def _say_unfit(unfit: set[tuple[int, Change]], classes: list[str]) -> None:
    for change in sorted({change for _, change in unfit}):
        names = [name for label, name in enumerate(classes) if (label, change) in unfit]
        more = f" and {len(names) - MOST_NAMED} more" if len(names) > MOST_NAMED else ""
        say(
            f"No {change.name.lower()} views are used for {', '.join(names[:MOST_NAMED])}{more}, "
            "since that can turn one class into another."
        )
