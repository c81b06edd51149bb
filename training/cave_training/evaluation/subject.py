"""The model under test, the photos that it is tested on, and scoring one with the other."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from rich.progress import Progress

from cave.arrays import Bools, Floats, Ints
from cave.engine import Engine, Reading
from cave.matching import Calibration, Dictionary
from cave.photos.decoding import Photo
from cave_training.data.dataset import Object, Scene
from cave_training.data.volumes import frame_by_camera
from cave_training.evaluation.conditions import BY_CAMERA, Case, Conditions

BASELINE_FILE = "baseline.safetensors"
CAVE, BASELINE = "accuracy", "baseline"


@dataclass(frozen=True)
class Scores:
    """One condition's logits, by model: CAVE, the baseline, and any other dictionaries."""

    logits: dict[str, Floats]  # n, classes
    truth: Ints
    recognition: Floats

    def right(self, model: str = CAVE) -> Bools:
        """A CAVE logit of 0 means that nothing matched, which is never a right answer."""
        logits = self.logits[model]
        return (logits.argmax(axis=1) == self.truth) & (logits.max(axis=1) != 0)


@dataclass(frozen=True)
class Subject:
    engine: Engine
    classes: list[str]
    calibration: Calibration
    baseline: Mapping[str, Floats] | None = None
    variants: Mapping[str, Dictionary] = field(default_factory=dict)

    def all_logits(self, reading: Reading) -> dict[str, Floats]:
        """Every model's, from the one forward pass."""
        logits, counted = {CAVE: reading.match.logits}, reading.frame.counted()
        for name, dictionary in self.variants.items():
            logits[name] = dictionary.match(reading.forward.features, counted).logits
        if self.baseline:
            weight = self.baseline["weight"]
            # Activations are listed from the end, so this finds the backbone's last.
            wide = [
                a for a in reading.forward.activations.values() if a.shape()[3] == weight.shape[1]
            ]
            pooled = min(wide, key=lambda a: a.shape()[2]).numpy()[0].mean(axis=(0, 1))
            logits[BASELINE] = weight @ pooled + self.baseline["bias"]
        return logits


@dataclass(frozen=True)
class Trial:
    subject: Subject
    objects: Sequence[Object]
    dominant: Sequence[Object]  # those that can be recognised without their box
    strangers: Sequence[Scene]  # photos of none of the model's classes
    conditions: Conditions
    progress: Progress

    def readings(
        self, objects: Sequence[Object], condition: str, doing: str = "Scoring"
    ) -> Iterator[tuple[Object, Case, Reading]]:
        if not objects:  # its bar would never end
            return
        for item in self.progress.track(objects, description=f"{doing}: {condition}"):
            case = self.conditions.case(item, condition)
            engine = self.subject.engine
            place = frame_by_camera(engine.framing, item) if condition == BY_CAMERA else case.box
            yield item, case, engine.read(case.photo, place)

    def score(self, objects: Sequence[Object], condition: str) -> Scores:
        rows, recognition = [], []
        for _, _, reading in self.readings(objects, condition):
            rows.append(self.subject.all_logits(reading))
            recognition.append(reading.match.recognition)
        logits = {model: np.array([row[model] for row in rows]) for model in rows[0]}
        truth = np.array([self.subject.classes.index(item.label) for item in objects])
        return Scores(logits, truth, np.array(recognition))

    def stranger_scores(self) -> Floats:
        scenes = self.progress.track(self.strangers, description="Scoring: no known class")
        read = self.subject.engine.read
        return np.array([read(Photo(s.path), s.whole, False).match.recognition for s in scenes])
