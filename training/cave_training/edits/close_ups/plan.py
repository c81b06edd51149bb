"""A plan, with the finder and the concepts that its edits have left."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from cave.arrays import Floats
from cave.close_ups.finder import Finder
from cave.close_ups.head import CloseUpHead
from cave.errors import OptionError, quoted
from cave.head.calibration import Calibration
from cave_training.edits.plan import Concept, Plan
from cave_training.learners.evidence.memory import identity


@dataclass(frozen=True)
class CloseUpPlan(Plan):
    finder: Finder = field(kw_only=True)
    looks: Floats = field(kw_only=True)  # classes, slots, C

    def head(self, calibration: Calibration) -> CloseUpHead:
        """Return a head that lacks only its readout."""
        count, slots, _ = self.looks.shape
        live = np.array([not facts.off for page in self.pages for facts in page.concepts])
        vectors, owners = self.looks.reshape(count * slots, -1), np.arange(count).repeat(slots)
        names = [[facts.group for facts in page.concepts] for page in self.pages]
        vectors = np.where(live[:, None], vectors, 0)
        return CloseUpHead(self.classes, vectors, owners, calibration, names, finder=self.finder)

    def switched(self, concepts: Iterable[Concept], off: bool) -> "CloseUpPlan":
        pages = list(self.pages)
        if not (concepts := [each for each in concepts if self.is_off(each) != off]):
            return self
        for label, slot in concepts:
            facts = list(pages[label].concepts)
            facts[slot] = facts[slot].model_copy(update={"off": off})
            if all(each.off for each in facts):
                raise OptionError(f"that would leave {quoted(pages[label].name)} no part")
            pages[label] = replace(pages[label], concepts=facts)
        return replace(self, pages=pages)

    def _own(self) -> object:
        return identity(self.finder)

    def needs(self, name: str) -> bool:
        return True
