"""The method under test, the photos that it is tested on, and scoring one with the other."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from cave.arrays import Bools, Floats, Ints
from cave.engine import Engine, Reading
from cave.photos.decoding import Photo
from cave.progress import track
from cave_training.data.dataset import Object, Scene
from cave_training.data.geometry.volumes import frame_by_camera
from cave_training.evaluation.conditions import BY_CAMERA, Case, Conditions
from cave_training.methods.protocol import Look, Method, Verdict

OWN = "accuracy"  # the name of the method's own logits, among those that are scored alongside


@dataclass(frozen=True)
class Scores:
    """One condition's verdicts, as a row for each photo."""

    logits: dict[str, Floats]  # n, classes; by model
    truth: Ints
    confidence: Floats
    recognition: Floats
    recognised: Bools

    @classmethod
    def of(cls, verdicts: Sequence[Verdict], truth: Sequence[int] = ()) -> "Scores":
        own, confidence, recognition, recognised, others = zip(*verdicts, strict=True)
        logits = {name: np.array([row[name] for row in others]) for name in others[0]}
        rest = map(np.array, (truth, confidence, recognition, recognised))
        return cls({OWN: np.array(own)} | logits, *rest)

    def right(self, model: str = OWN) -> Bools:
        """A logit of 0 means that nothing matched, which is never a right answer."""
        logits = self.logits[model]
        return (logits.argmax(axis=1) == self.truth) & (logits.max(axis=1) != 0)


@dataclass(frozen=True)
class Trial:
    method: Method
    objects: Sequence[Object]
    dominant: Sequence[Object]  # those that can be recognised without their box
    strangers: Sequence[Scene]  # photos of none of the method's classes
    conditions: Conditions

    def looks(
        self, objects: Sequence[Object], condition: str, doing: str = "Scoring"
    ) -> Iterator[tuple[Object, Case, Look]]:
        for item, case in self._cases(objects, condition, doing):
            by_camera = condition == BY_CAMERA
            place = frame_by_camera(self.method.framing, item) if by_camera else case.box
            yield item, case, self.method.look(case.photo, place)

    def readings(
        self, engine: Engine, objects: Sequence[Object], condition: str, doing: str
    ) -> Iterator[tuple[Object, Reading]]:
        """For the measures of what only CAVE has: cells, volumes and a tracer."""
        for item, case in self._cases(objects, condition, doing):
            yield item, engine.read(case.photo, case.box)

    def score(self, objects: Sequence[Object], condition: str) -> Scores:
        verdicts = [look.verdict() for _, _, look in self.looks(objects, condition)]
        return Scores.of(verdicts, [self.method.classes.index(item.label) for item in objects])

    def score_strangers(self) -> Scores:
        scenes = track(self.strangers, "Scoring: no known class")
        return Scores.of([self.method.look(Photo(s.path), s.whole).verdict() for s in scenes])

    def _cases(
        self, objects: Sequence[Object], condition: str, doing: str
    ) -> Iterator[tuple[Object, Case]]:
        for item in track(objects, f"{doing}: {condition}"):
            yield item, self.conditions.case(item, condition)
