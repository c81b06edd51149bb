"""What training and editing need of a learner."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

from cave.arrays import Floats, Ints, Weights
from cave.bundle.atlas import NamedBy
from cave.bundle.network import StoredNetwork
from cave.bundle.reading import Bundle
from cave.engine import Recall
from cave.errors import OptionError
from cave.geometry.volume import NeuralVolume
from cave.head.base import EditableHead, Head
from cave_training.data.dataset import Dataset
from cave_training.data.source import Source
from cave_training.geometry.poses import DEFAULT_ESTIMATOR
from cave_training.geometry.volumes import flatten
from cave_training.learners.training_set import TrainingSet, flat_set, read_for_training
from cave_training.recipes import Recipe, Settings

Own = TypeVar("Own", bound=Recipe)
Taught = dict[str, list[str]]  # each concept's part, for the classes whose parts are from marks


class Mirroring(Settings):
    flip: bool = True


@dataclass(frozen=True)
class Validation:
    """The answers to some objects, each from a fit that did not see its group."""

    truth: Ints
    logits: Floats
    recognition: Floats
    outliers: Floats  # the recognition scores of photos with no class
    baseline: Ints  # the linear classifier's answers, or -1
    group_counts: list[int]  # each class's number of groups
    settings: dict[str, Any]  # the settings that the run chose
    groups: Ints | None = None  # each object's group, if some objects share one
    source: str = "cross-validated"  # or the split that the objects are from
    usual: slice = field(default_factory=lambda: slice(None))  # those that set the threshold


@dataclass(frozen=True)
class Fitted:
    """The result of a fit. Export calibrates and names it, and makes the bundle."""

    network: StoredNetwork
    head: Head
    baseline: Weights | None = None  # from `linear.fit_linear`, if the backbone was frozen
    volumes: dict[str, NeuralVolume] = field(default_factory=dict)  # by class
    recall: Recall | None = None  # gives features faster than the network, from the cache
    validation: Validation | None = None  # it calibrates the model, in place of held-out photos
    taught: Taught = field(default_factory=dict)
    files: dict[str, bytes] = field(default_factory=dict)  # for the bundle; they affect no answer


class Learner(ABC, Generic[Own]):
    """A way to learn a model. Only `fit` must be written; `registry.register` makes it a recipe."""

    Settings: ClassVar[type[Recipe]]  # the default of its `fit` is the learner's name
    names_parts = False  # whether its head has each concept's part; else the atlas finds names
    names_colours = False  # whether the atlas may add a telling colour to such a name
    surveyed = 60, 800  # the most objects that the atlas looks at: of a class, and in all
    validates = False  # whether `fit` gives a `Validation`, so that no photo need be set aside
    distributed = False  # whether several processes share `fit`; else only the first runs it

    def __init__(
        self, recipe: Own, work: Path | None = None, estimator: str = DEFAULT_ESTIMATOR
    ) -> None:
        self.recipe, self.work, self.estimator = recipe, work, estimator

    @property
    def marked_by(self) -> NamedBy:
        """Who named the parts that `fit` gives as taught."""
        return "owner"

    def prepare(self, source: Source, model: Bundle | None = None) -> TrainingSet:
        """Read and split the data, either for a fit or to describe an already fitted `model`."""
        recipe = self.recipe
        classes = model.manifest.classes if model else None
        dataset, facts = read_for_training(source, recipe.credit, classes)
        dataset = flatten(dataset)
        if not self.validates:
            dataset = dataset.for_training(recipe.held_out, recipe.seed)
        return flat_set(dataset, facts)

    @abstractmethod
    def fit(self, data: TrainingSet) -> Fitted | None:
        """Fit a model to the data. Of several processes, all but the first return None."""

    def add_class(self, model: Fitted, photos: Dataset) -> Fitted:
        """Return the model with a new last class, learnt from that class's `photos` alone."""
        raise OptionError(f"the {self.recipe.fit} learner cannot add a class: train a new model")

    def teach(self, model: Fitted, photos: Dataset, usual: int) -> Fitted:
        """Correct the model by `photos` of its classes. A class learnt from `usual` photos."""
        raise OptionError(
            f"the {self.recipe.fit} learner cannot be taught single photos, as the evidence "
            "learner can: add them to the data, and train again"
        )

    def extract_concepts(self, model: Bundle, data: TrainingSet) -> Head:
        """Return a head whose concepts are found afresh from the model, by this recipe."""
        raise OptionError(f"the {self.recipe.fit} learner fixes its concepts: train a new model")

    def describe(self) -> str:
        """Say how the learner works, in a sentence or two of Markdown for the model card."""
        return f"It was made by the `{self.recipe.fit}` learner."


def editable(head: Head) -> EditableHead:
    """Return the head, or refuse the edit if its concepts and classes cannot be changed."""
    if not isinstance(head, EditableHead):
        raise OptionError("this model cannot be edited so: change its photos, and train it again")
    return head
