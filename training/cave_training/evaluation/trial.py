"""The method under test, the photos that it is tested on, and scoring one with the other."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path

import numpy as np

from cave.arrays import Bools, Floats, Ints
from cave.bundle.reading import Bundle
from cave.engine import Engine, Reading
from cave.errors import OptionError, quoted
from cave.geometry.mesh import Mesh
from cave.photos.decoding import Photo
from cave.progress import track
from cave_training.data.dataset import HELD_OUT, TEST, TRAIN, VAL, Dataset, Object, PhotoFile
from cave_training.data.training_photos import TrainingPhotos
from cave_training.errors import DataError
from cave_training.evaluation.conditions import BY_CAMERA, CLEAN, Case, Conditions
from cave_training.evaluation.figures import Results
from cave_training.evaluation.options import Options
from cave_training.geometry.mesh_files import find_mesh, read_mesh
from cave_training.geometry.volumes import frame_by_camera
from cave_training.methods.cave import Cave
from cave_training.methods.protocol import Look, Method, Verdict

OWN = "accuracy"  # the name of the method's own logits, among those that are scored alongside
ALL = "all"
UNKNOWN = -1  # the class of a kind of defect that the model has not learnt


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
        logits = {
            name: np.array([row[name] for row in others])
            for name in others[0]
            if all(name in row for row in others)
        }
        rest = map(np.array, (truth, confidence, recognition, recognised))
        return cls({OWN: np.array(own)} | logits, *rest)

    def joined(self, other: "Scores") -> "Scores":
        logits = {name: np.vstack([own, other.logits[name]]) for name, own in self.logits.items()}
        pairs = zip(astuple(self)[1:], astuple(other)[1:], strict=True)
        return Scores(logits, *map(np.concatenate, pairs))

    def right(self, model: str = OWN) -> Bools:
        """Return whether each answer is right. A top logit of 0 is no match, and never right."""
        logits = self.logits[model]
        return (logits.argmax(axis=1) == self.truth) & (logits.max(axis=1) != 0)


@dataclass(frozen=True)
class Trial:
    method: Method
    objects: Sequence[Object]
    dominant: Sequence[Object]  # those that can be recognised without their box
    outliers: Sequence[PhotoFile]  # photos of none of the method's classes
    conditions: Conditions
    untaught: Sequence[Object] = ()  # with a normal class, defects of kinds that it lacks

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
        """Yield each object's reading, for measures that need CAVE's cells, volumes or tracer."""
        for item, case in self._cases(objects, condition, doing):
            yield item, engine.read(case.photo, case.box)

    def score(self, objects: Sequence[Object], condition: str) -> Scores:
        verdicts = [look.verdict() for _, _, look in self.looks(objects, condition)]
        numbers = {name: number for number, name in enumerate(self.method.classes)}
        return Scores.of(verdicts, [numbers.get(item.label, UNKNOWN) for item in objects])

    def with_untaught(self, scores: Scores) -> tuple[list[Object], Scores]:
        """Add the defects of unknown kinds to the objects and to their `scores`."""
        if self.untaught:
            scores = scores.joined(self.score(self.untaught, CLEAN))
        return [*self.objects, *self.untaught], scores

    def score_outliers(self) -> Scores:
        photos = track(self.outliers, "Scoring: no known class")
        return Scores.of([self.method.look(Photo(s.path), s.whole).verdict() for s in photos])

    def _cases(
        self, objects: Sequence[Object], condition: str, doing: str
    ) -> Iterator[tuple[Object, Case]]:
        for item in track(objects, f"{doing}: {condition}"):
            yield item, self.conditions.case(item, condition)


def choose_split(dataset: Dataset, wanted: str | None) -> str:
    if wanted is None:
        return next((split for split in (VAL, TEST) if dataset.objects_in(split)), ALL)
    if wanted not in (TRAIN, VAL, TEST, ALL):
        raise OptionError(f"--split is {quoted(wanted)}: give train, val, test or all")
    return wanted


def splits_of(split: str) -> tuple[str, ...]:
    return (TRAIN, VAL, TEST) if split == ALL else (split,)


def unseen(
    dataset: Dataset,
    split: str,
    models: Mapping[str, TrainingPhotos | None],
    keep: bool,
    notes: list[str],
    cross_validated: bool = False,
) -> Dataset:
    """Leave out the split's photos that one of the `models` was made from, unless told to `keep`.

    A `cross_validated` model set none of its data aside, so that is kept if there is no other.
    """
    notes += [
        f"{name} has no list of the photos that it was trained on, so any here are scored too."
        for name, seen in models.items()
        if seen is None
    ]
    scored = {photo for photo in dataset.photos if photo.split in splits_of(split)}
    old = {s for s in scored if any(seen and s in seen for seen in models.values())}
    if not old:
        return dataset
    who = "the model" if len(models) == 1 else "one of the models"
    cause = f"{len(old)} of the {len(scored)} photos were used to fit or calibrate {who}"
    if keep or split == TRAIN:
        notes.append(f"{cause}. They are scored as you asked, so the figures are too good.")
        return dataset
    if not any(item.photo in scored and item.photo not in old for item in dataset.objects):
        if cross_validated:
            notes.append(f"{cause}, so only a cross-validated accuracy is fair. Give other photos.")
            return dataset
        raise DataError(f"{cause}: give other photos, or add --fitted to score these")
    notes.append(f"{cause}, and are left out. Add --fitted to score them too.")
    return dataset.moved(lambda photo: HELD_OUT if photo in old else photo.split)


def make_trial(method: Method, dataset: Dataset, options: Options, results: Results) -> Trial:
    split = choose_split(dataset, options.split)
    splits = splits_of(split)
    rows = [item for item in dataset.objects if item.photo.split in splits]
    known = {name.casefold(): name for name in method.classes}
    if unknown := [name for name in options.classes if name.casefold() not in known]:
        raise OptionError(
            f"--classes: the model has no {quoted(unknown[0])}, only {', '.join(method.classes)}"
        )
    wanted = {known[name.casefold()] for name in options.classes} or set(method.classes)
    objects = [item for item in rows if item.label in wanted]
    if not objects:
        where = "the data" if split == ALL else f"the {split} split"
        raise DataError(f"{where} has no object of the classes {', '.join(sorted(wanted))}")

    backgrounds = [photo for photo in dataset.backgrounds if photo.split in splits]
    outliers = dict.fromkeys(backgrounds)
    others = [item for item in rows if item.label not in method.classes]
    inspects = isinstance(method, Cave) and method.engine.head.normal is not None
    if others and not inspects:
        with_known = {item.photo for item in rows if item.label in method.classes}
        outliers |= dict.fromkeys(o.photo for o in others if o.photo not in with_known)
        results.notes.append(
            f"The model does not know {', '.join(sorted({o.label for o in others}))} "
            f"({len(others)} rows). Photos with nothing else do not count towards accuracy, "
            "and should get no label."
        )
    if (bare := sum(not item.outlined for item in objects)) and not inspects:
        results.notes.append(
            f"{bare} of the {len(objects)} objects have no box or mask. For those, the box is the "
            "whole photo, and occluders hide a share of the photo."
        )
    if not backgrounds and _occludes(options):
        results.notes.append("There are no background photos, so occluders are coloured noise.")
    dominant = [item for s in splits for item in dataset.dominant_in(s) if item.label in wanted]
    # Occluders are the data's own backgrounds, so that adding others changes no accuracy.
    occluders = [s for s in backgrounds if not s.origin] or backgrounds
    conditions = Conditions(occluders, options.seed, method.framing.levels)
    return Trial(method, objects, dominant, list(outliers), conditions, others * inspects)


def _occludes(options: Options) -> bool:
    by_level = {"occlusion", "consistency", "dictionaries"} if options.levels else set()
    return bool({"clusters", *by_level} & set(options.measure))


def surfaces(
    bundle: Bundle, folder: Path, objects: Sequence[Object]
) -> dict[str, tuple[Mesh, str]]:
    """Return each posed class's CAD model in `folder`, or else the bundle's mesh, and a source."""
    found = {}
    for atlas in bundle.atlas:
        if any(item.camera and item.label == atlas.name for item in objects):
            path = find_mesh(folder, atlas.name)
            own = atlas.mesh, f"the bundle's ({atlas.measured_on.mesh})"
            found[atlas.name] = (read_mesh(path), path.name) if path else own
    return found
