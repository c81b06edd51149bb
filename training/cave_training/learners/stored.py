"""The learner that made a bundle, from the recipe that the bundle records."""

from typing import Any

from cave.bundle.manifest import Manifest
from cave_training.data.dataset import Dataset
from cave_training.errors import RecipeError
from cave_training.learners.base import Fitted, Learner
from cave_training.learners.centroids import with_centroids
from cave_training.learners.gated.learner import Gated
from cave_training.learners.registry import learner_class, validated
from cave_training.learners.training_set import TrainingSet
from cave_training.recipes import Recipe, Values, merged


class Appearance(Learner[Recipe]):
    """A retired learner, which is kept so that the bundles that it made can still be edited."""

    Settings = Recipe

    def fit(self, data: TrainingSet) -> Fitted:
        raise RecipeError("the appearance learner was removed: use --recipe evidence")

    def add_class(self, model: Fitted, photos: Dataset) -> Fitted:
        return with_centroids(model, photos, self.recipe.framing)

    def describe(self) -> str:
        return "Each class's concepts are clusters of the frozen backbone's features and of colour."


def learner_of(manifest: Manifest, changes: Values | None = None, **options: Any) -> Learner[Any]:
    """Rebuild the learner that made a bundle, with `changes` to its recipe."""
    name = manifest.recipe.get("fit", "volumes")
    learner = Appearance if name == "appearance" else learner_class(name)
    if (name, manifest.payment) == ("evidence", "gate"):
        learner = Gated
    # Earlier releases also recorded keys that this learner never read, or that are gone.
    keys = learner.Settings.model_fields.keys() - {"meshes"}  # Only a mesh's name is recorded.
    stored = {key: value for key, value in manifest.recipe.items() if key in keys}
    values = merged(stored | {"framing": manifest.framing.model_dump()}, changes or {})
    return learner(validated(values, learner), **options)
