"""What a session needs of one kind of model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from cave.arrays import Floats
from cave.engine import Recall
from cave.head.base import Head
from cave.photos.framing import Frame
from cave_training.data.dataset import Object
from cave_training.edits.log import Edit, Name, Place, Switch
from cave_training.edits.plan import Plan
from cave_training.learners.entries import Answered

Translate = Callable[[Name | Switch, Any], Edit]


@dataclass(frozen=True)
class Refit:
    head: Head  # as it will be saved
    fit: Answered  # with the answers of fits that left each object out
    lessons: dict[str, bool]  # whether the head gets each taught photo right, by its key


class Editor(ABC):
    first: Plan  # of the model as it is stored
    origin: str  # identifies the training, and so what the names of its parts mean
    recall: Recall | None = None  # for its atlas, if an edit surveys that again

    @abstractmethod
    def after(self, plan: Any, edit: Edit) -> Plan:
        """Make an edit that is particular to this kind of model, or refuse it."""

    @abstractmethod
    def refitted(self, plan: Any) -> Refit:
        """Fit and calibrate quickly, with what earlier plans have made ready."""

    @abstractmethod
    def final(self, plan: Any) -> tuple[bytes, Refit]:
        """Fit in a way that does not depend on how the plan came about. Return its features too."""

    @abstractmethod
    def chances(self, head: Any, keys: Sequence[str]) -> Floats:
        """Return the probabilities (n, classes) that a refitted head gives to some new photos."""

    def translator(self, plan: Any, foreign: Sequence[Edit]) -> Translate:
        """Return what carries the `foreign` edits, which name another model's parts, over."""
        return lambda edit, _: edit.model_copy(update={"model": None})

    def spots(
        self, plan: Any, refit: Refit, part: str, only: str | None
    ) -> list[tuple[str, Place]]:
        """Return a part's best places, with their photos' keys, if it has places."""
        return []

    def head_for(self, refit: Refit, key: str) -> Head:
        """Return the head whose answer to that object is the one that is counted."""
        return refit.head

    def read_pixels(self, plan: Any, item: Object) -> tuple[Frame, Floats] | None:
        """Return an object's frame, and how much of each of its pixels is read, unless all are."""
        return None
