"""The `volumes` learner."""

from dataclasses import replace
from pathlib import Path

import torch

from cave.bundle.atlas import NamedBy
from cave.bundle.reading import Bundle
from cave.errors import quoted
from cave.geometry.volume import NeuralVolume, Volume
from cave.head.base import Head
from cave.head.matching import MatchingHead
from cave.outputs.staging import check_writable
from cave.progress import say
from cave_training.data.dataset import Dataset
from cave_training.data.marks import with_marks
from cave_training.data.source import Source
from cave_training.errors import RecipeError
from cave_training.features import ranks
from cave_training.features.backbones.base import PatchNetwork
from cave_training.features.backbones.registry import can_rebuild, rebuilt_network
from cave_training.geometry.anatomy import class_anatomies
from cave_training.geometry.meshes import BUILT_IN, FLAT, atlas_mesh, flat_mesh
from cave_training.geometry.poses.estimates import kept_estimates, needing, with_estimates
from cave_training.geometry.volumes import flatten, make_volumes, place_cameras
from cave_training.learners.base import Fitted, Learner
from cave_training.learners.centroids import with_centroids
from cave_training.learners.linear import fit_linear
from cave_training.learners.training_set import TrainingSet, read_for_training
from cave_training.learners.volumes.checkpoint import checkpoint_path
from cave_training.learners.volumes.concepts import extract, split_busiest
from cave_training.learners.volumes.detectors import with_detectors
from cave_training.learners.volumes.feeding import Feed
from cave_training.learners.volumes.loop import fit
from cave_training.learners.volumes.recipe import VolumesRecipe


class Volumes(Learner[VolumesRecipe]):
    Settings, distributed = VolumesRecipe, True

    @property
    def marked_by(self) -> NamedBy:
        return self.recipe.marked_by

    def prepare(self, source: Source, model: Bundle | None = None) -> TrainingSet:
        if not model:
            return self.on_shapes(source, None, {})
        shapes = {name: volume.shape for name, volume in model.volumes.items()}
        data = self.on_shapes(source, model.manifest.classes, shapes)
        # The owner's files may be gone, but a built-in mesh may have gained parts.
        stored = (page for page in model.atlas if page.measured_on.mesh != BUILT_IN)
        own = (page for page in stored if page.name not in self.recipe.meshes)
        return replace(
            data, meshes=data.meshes | {p.name: (p.mesh, p.measured_on.mesh) for p in own}
        )

    def on_shapes(
        self, source: Source, classes: list[str] | None, shapes: dict[str, Volume]
    ) -> TrainingSet:
        """Prepare the data. Given a model's `classes`, those with none of `shapes` are flat."""
        recipe = self.recipe
        dataset, facts = read_for_training(source, recipe.credit, classes)
        if recipe.marks and not classes:  # a model has learnt them already
            dataset = with_marks(dataset, Path(recipe.marks))
        solid = [n for n, shape in shapes.items() if not shape.flat] if classes else dataset.classes
        solid = [] if recipe.poses == "none" else solid
        dataset = flatten(dataset, but=solid)
        if wanted := tuple(o for o in needing(dataset, recipe.poses) if o.label in solid):
            some = replace(dataset, objects=wanted)
            found = ranks.from_first(lambda: kept_estimates(some, self.estimator, self.work))
            dataset, facts["poses"] = with_estimates(dataset, found), "estimated"
        dataset = dataset.for_training(recipe.held_out, recipe.seed)
        if not classes:
            shapes = dict(zip(dataset.classes, make_volumes(dataset, recipe), strict=True))
        meshes = {
            name: atlas_mesh(name, shapes[name], dataset, recipe)
            if name in solid
            else (flat_mesh(), FLAT)
            for name in dataset.classes
        }
        return TrainingSet(place_cameras(dataset, shapes), facts, meshes, shapes)

    def train(self, data: TrainingSet) -> Feed:
        """Train the model, or finish an interrupted run, and return the feed that holds it."""
        path = ranks.from_first(lambda: checkpoint_path(self.work, data, self.recipe))
        check_writable(path)
        say(f"The checkpoint is {path}")
        say(f"Watch with: tensorboard --logdir {path.with_suffix('')}")
        return fit(data.dataset, list(data.shapes.values()), self.recipe, path)

    def fit(self, data: TrainingSet) -> Fitted | None:
        names = self._part_names(data)  # a mistake must show before the long work
        feed = self.train(data)
        if not ranks.is_first():
            return None
        model, recipe, classes = feed.model, self.recipe, data.dataset.classes
        baseline = fit_linear(*feed.pooled(), len(classes)) if feed.frozen else None
        framing, head = recipe.framing, model.head(classes)
        features = model.banks.gaussians.detach().cpu().numpy()
        volumes = map(NeuralVolume, data.shapes.values(), features, model.visibility)
        network = model.network.stored(
            framing.height, framing.width, bool(feed.frozen), recipe.half_weights
        )
        if recipe.split_idle:
            engine = network.start(framing, head, threads=torch.get_num_threads())
            kept = model.parts.fixed if model.parts else None
            head = head.with_concepts(split_busiest(engine, data.dataset, kept))
        taught = {
            name: [names[name][part] for part in model.parts.of_concepts[label]]
            for label, name in enumerate(classes)
            if model.parts and name in names
        }
        head = head.with_parts(taught) if recipe.part_gate else head
        by_class = dict(zip(classes, volumes, strict=True))
        return Fitted(network, head, baseline, by_class, taught=taught)

    def _part_names(self, data: TrainingSet) -> dict[str, list[str]]:
        """Return the part names of each class with marks, after the recipe's `part_names`."""
        if not self.recipe.marks:
            return {}
        pairs = zip(data.dataset.classes, class_anatomies(data.dataset, data.meshes), strict=True)
        own, given = {name: a.names for name, a in pairs if a.taught}, self.recipe.part_names
        if unknown := given.keys() - {f"{name}/{part}" for name in own for part in own[name]}:
            raise RecipeError(
                f"part_names has {quoted(min(unknown))}: give CLASS/PART, for a class with marks"
            )
        return {name: [given.get(f"{name}/{part}", part) for part in own[name]] for name in own}

    def add_class(self, model: Fitted, photos: Dataset) -> Fitted:
        # A decoder that was trained on some classes has learnt to discard what tells others apart.
        network = model.network
        widens = can_rebuild(network.architecture) and isinstance(
            rebuilt_network(network), PatchNetwork
        )
        return (with_detectors if widens else with_centroids)(model, photos, self.recipe.framing)

    def extract_concepts(self, model: Bundle, data: TrainingSet) -> Head:
        recipe = self.recipe
        assert isinstance(model.head, MatchingHead)
        head = model.head.with_concepts(extract(model.volumes.values(), recipe))
        head = replace(head, payment=recipe.payment)
        if recipe.split_idle:
            engine = model.start(threads=torch.get_num_threads())
            head = head.with_concepts(split_busiest(replace(engine, head=head), data.dataset))
        return head.with_parts({}) if recipe.part_gate else head

    def describe(self) -> str:
        recipe, backbone = (
            self.recipe,
            "was trained too" if self.recipe.train_backbone else "is frozen",
        )
        return (
            f"Each class has {recipe.concepts} concepts, on a volume that was trained with the "
            f"`{recipe.decoder}` decoder.\nThe backbone {backbone}."
        )
