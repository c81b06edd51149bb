"""Which of a data set's photos an evaluation scores."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from cave.bundle.reading import Bundle
from cave.errors import OptionError, quoted
from cave.geometry.mesh import Mesh
from cave_training.data.dataset import HELD_OUT, TEST, TRAIN, VAL, Dataset, Object
from cave_training.data.geometry.mesh_files import find_mesh, read_mesh
from cave_training.data.training_photos import TrainingPhotos
from cave_training.errors import DataError
from cave_training.evaluation.conditions import Conditions
from cave_training.evaluation.findings import Findings
from cave_training.evaluation.options import Options
from cave_training.evaluation.subject import Trial
from cave_training.methods.protocol import Method

ALL = "all"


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
) -> Dataset:
    """Without the split's photos that one of the `models` was made from, unless asked to `keep`."""
    notes += [
        f"{name} has no list of the photos that it was trained on, so any here are scored too."
        for name, seen in models.items()
        if seen is None
    ]
    scored = {scene for scene in dataset.scenes if scene.split in splits_of(split)}
    old = {s for s in scored if any(seen and s in seen for seen in models.values())}
    if not old:
        return dataset
    who = "the model" if len(models) == 1 else "one of the models"
    cause = f"{len(old)} of the {len(scored)} photos were used to fit or calibrate {who}"
    if keep or split == TRAIN:
        notes.append(f"{cause}. They are scored as you asked, so the figures are too good.")
        return dataset
    if not any(item.scene in scored and item.scene not in old for item in dataset.objects):
        raise DataError(f"{cause}: give other photos, or add --fitted to score these")
    notes.append(f"{cause}, and are left out. Add --fitted to score them too.")
    return dataset.moved(lambda scene: HELD_OUT if scene in old else scene.split)


def make_trial(method: Method, dataset: Dataset, options: Options, findings: Findings) -> Trial:
    split = choose_split(dataset, options.split)
    splits = splits_of(split)
    rows = [item for item in dataset.objects if item.scene.split in splits]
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

    backgrounds = [scene for scene in dataset.backgrounds if scene.split in splits]
    strangers = dict.fromkeys(backgrounds)
    if others := [item for item in rows if item.label not in method.classes]:
        with_known = {item.scene for item in rows if item.label in method.classes}
        strangers |= dict.fromkeys(o.scene for o in others if o.scene not in with_known)
        findings.notes.append(
            f"The model does not know {', '.join(sorted({o.label for o in others}))} "
            f"({len(others)} rows). Photos with nothing else count towards rejection, not accuracy."
        )
    if bare := sum(not item.outlined for item in objects):
        findings.notes.append(
            f"{bare} of the {len(objects)} objects have no box or mask. For those, the box is the "
            "whole photo, and occluders hide a share of the photo."
        )
    if not backgrounds and _occludes(options):
        findings.notes.append("There are no background photos, so occluders are coloured noise.")
    dominant = [item for s in splits for item in dataset.dominant_in(s) if item.label in wanted]
    # The data's own, so that more background photos change no accuracy.
    conditions = Conditions([s for s in backgrounds if not s.kind] or backgrounds, options.seed)
    return Trial(method, objects, dominant, list(strangers), conditions)


def _occludes(options: Options) -> bool:
    by_level = {"occlusion", "consistency", "dictionaries"} if options.levels else set()
    return bool({"clusters", *by_level} & set(options.measure))


def surfaces(
    bundle: Bundle, folder: Path, objects: Sequence[Object]
) -> dict[str, tuple[Mesh, str]]:
    """For each class with viewpoints, its CAD model in `folder` or else the bundle's own mesh."""
    found = {}
    for atlas in bundle.atlas:
        if any(item.camera and item.label == atlas.name for item in objects):
            path = find_mesh(folder, atlas.name)
            own = atlas.mesh, f"the bundle's ({atlas.measured_on.mesh})"
            found[atlas.name] = (read_mesh(path), path.name) if path else own
    return found
