"""Compare two models on the same objects, and test whether the new one is worse."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, Field
from scipy.stats import binom

from cave import Explanation, Model
from cave.bundle.manifest import Manifest
from cave.pictures.encoding import data_uri
from cave.progress import track
from cave.terminal import printable
from cave_training.data.dataset import Dataset, Object, evenly
from cave_training.data.defects import kind_of
from cave_training.data.reader import read_dataset, short_name
from cave_training.data.sampling import as_read_by
from cave_training.data.source import Source
from cave_training.data.training_photos import TrainingPhotos
from cave_training.errors import DataError
from cave_training.evaluation.figures import Figure, folds_of, proportion
from cave_training.evaluation.trial import choose_split, splits_of, unseen
from cave_training.folders import page_folder
from cave_training.pages import Result, Shown, render

LEVEL = 0.05  # the chance of calling an equal model worse
GALLERY = 8  # The page shows this many objects for each type of change.


class Pair(NamedTuple):
    """One object, with each model's best class and label."""

    item: Object
    best: tuple[str, ...]
    labels: tuple[str | None, ...]
    outcomes: tuple[str, ...] = ()  # if both models have a normal class
    normal: bool = False  # whether the object is of that class

    @property
    def right(self) -> tuple[bool, ...]:
        """Whether the service would decide rightly, or else give the object's label."""
        if self.outcomes:
            return tuple((outcome == "pass") == self.normal for outcome in self.outcomes)
        return tuple((name or "").casefold() == self.item.label.casefold() for name in self.labels)

    @property
    def change(self) -> str | None:
        if self.right[0] != self.right[1]:
            return "broken" if self.right[0] else "fixed"
        said = self.outcomes or [(name or "").casefold() for name in self.labels]
        return "other" if len(set(said)) > 1 else None


class Tally(BaseModel):
    old: Figure
    new: Figure
    fixed: int  # wrong before, and right now
    broken: int

    @classmethod
    def of(cls, pairs: Sequence[Pair]) -> "Tally":
        old, new = (proportion([pair.right[side] for pair in pairs]) for side in (0, 1))
        changes = [pair.change for pair in pairs]
        return cls(old=old, new=new, fixed=changes.count("fixed"), broken=changes.count("broken"))


class Comparison(Result):
    folder = partial(page_folder, name="compare")

    version: Literal[1] = 1
    old: dict[str, str]
    new: dict[str, str]
    data: str
    verdict: Literal["worse", "better", "no clear difference"]
    p_worse: float
    summary: str
    overall: Tally
    classes: dict[str, Tally]
    changed: list[dict[str, Any]]
    notes: list[str]
    differences: list[str] = Field(default_factory=list)  # how the models themselves differ

    def __str__(self) -> str:
        return "\n".join(map(printable, [*self.notes, self.summary]))


def chance_of(losses: int, wins: int) -> float:
    """Return the p-value of so many losses, by McNemar's exact one-sided test."""
    return float(binom.sf(losses - 1, losses + wins, 0.5))


def compare(
    models: Sequence[Model], data: Source, out: Path | None, split: str | None, fitted: bool
) -> Comparison:
    dataset = read_dataset(data, unposed=False)
    if out:
        page_folder(out, "compare").check(True, dataset.files)
    if normal := models[1].bundle.manifest.normal:
        dataset = as_read_by(dataset, models[1].bundle.manifest)
    inspected = bool(normal and models[0].bundle.manifest.normal)
    objects, notes = _objects(models, dataset, split, fitted, inspected)
    pairs = []
    for item in track(objects, "Comparing"):
        answers = [model.classify(item.photo.path, box=item.box, concepts=0) for model in models]
        best = tuple(a.target if a.logits[a.target] else "" for a in answers)
        outcomes = tuple(a.decision.outcome for a in answers if inspected and a.decision)
        labels = tuple(a.label for a in answers)
        pairs.append(Pair(item, best, labels, outcomes, item.label == normal))

    by_class = defaultdict(list)
    for pair in pairs:
        by_class[kind_of(pair.item)].append(pair)
    classes = {name: Tally.of(own) for name, own in sorted(by_class.items())}
    overall = Tally.of(pairs)
    # More normal photos that pass must not make up for more defects that do.
    sides = [[pair for pair in pairs if pair.normal == side] for side in (False, True)]
    tallies = [overall, *(Tally.of(side) for side in sides if side and inspected)]
    worse = min(chance_of(tally.broken, tally.fixed) for tally in tallies)
    better = chance_of(overall.fixed, overall.broken)
    verdict: Any = (
        "worse" if worse < LEVEL else "better" if better < LEVEL else "no clear difference"
    )
    old, new = ({"name": model.name, "version": model.version} for model in models)
    found = Comparison(
        old=old,
        new=new,
        data=short_name(data.path),
        verdict=verdict,
        p_worse=worse,
        summary=_summary(overall, verdict, min(worse, better), pairs),
        overall=overall,
        classes=dict(sorted(classes.items(), key=lambda row: row[1].fixed - row[1].broken)),
        changed=[_row(pair, dataset) for pair in pairs if pair.change],
        notes=notes,
        differences=_differences(*(model.bundle.manifest for model in models)),
    )
    page = partial(render, "compare.html", found=found, inspected=inspected)
    return found.with_files(
        lambda: {"compare.html": page(gallery=_gallery(models, pairs, dataset))}, dataset.files
    )


def _objects(
    models: Sequence[Model], dataset: Dataset, split: str | None, fitted: bool, inspected: bool
) -> tuple[list[Object], list[str]]:
    notes, split = list(dataset.notes), choose_split(dataset, split)
    sides = dict(zip(("The old model", "The new model"), models, strict=True))
    seen = {side: TrainingPhotos.by(model.bundle, dataset) for side, model in sides.items()}
    folded = any(folds_of(model.bundle.manifest.figures) for model in models)
    dataset = unseen(dataset, split, seen, fitted, notes, folded)
    objects = [o for o in dataset.objects if o.photo.split in splits_of(split)]
    labels, lacked = sorted({item.label for item in objects}), []
    for side, model in sides.items():
        known = {name.casefold() for name in model.classes}
        lacked.append(lacks := [name for name in labels if name.casefold() not in known])
        if lacks and not inspected:
            notes.append(f"{side} lacks {', '.join(lacks)}, so each such object is its error.")
    if lacked == [labels, labels] and not (inspected and labels):
        raise DataError(f"the {split} split has no object of a class that either model knows")
    return objects, notes


def _summary(tally: Tally, verdict: str, chance: float, pairs: Sequence[Pair]) -> str:
    opening = f"The new model is {verdict}."
    if verdict not in ("worse", "better"):
        what = "their decisions" if pairs[0].outcomes else "accuracy"
        opening = f"The two models do not differ in {what} beyond chance."
    if pairs[0].outcomes:
        return f"{opening} {_passing(pairs, False)} {_passing(pairs, True)} (p = {chance:.2g})."
    old, new = (sum(pair.labels[side] is None for pair in pairs) for side in (0, 1))
    return (
        f"{opening} Of {tally.old.n} objects, the old one is right on {tally.old.text()} and the "
        f"new one on {tally.new.text()}: it fixes {tally.fixed} and breaks {tally.broken} "
        f"(p = {chance:.2g}). The old one gives no label to {old}, and the new one to {new}."
    )


def _passing(pairs: Sequence[Pair], normal: bool) -> str:
    own = [pair.outcomes for pair in pairs if pair.normal == normal]
    old, new = (sum(outcomes[side] == "pass" for outcomes in own) for side in (0, 1))
    what = "normal photos" if normal else "defects"
    return f"Of {len(own)} {what}, the old one passes {old} and the new one {new}" + "." * (
        not normal
    )


def _row(pair: Pair, dataset: Dataset) -> dict[str, Any]:
    item = pair.item
    facts = {"image": dataset.name_of(item.photo), "box": list(item.box), "class": kind_of(item)}
    sides = {
        side: {"best": best or None, "label": label}
        for side, best, label in zip(("old", "new"), pair.best, pair.labels, strict=True)
    }
    for side, outcome in zip(sides.values(), pair.outcomes, strict=False):
        side["decision"] = outcome
    return facts | {"change": pair.change} | sides


def _gallery(
    models: Sequence[Model], pairs: Sequence[Pair], dataset: Dataset
) -> dict[str, list[tuple[dict[str, Any], list[Shown]]]]:
    changed = {pair.item: pair for pair in pairs if pair.change}
    gallery = defaultdict(list)
    for kind in "broken", "fixed", "other":
        items = evenly([item for item, pair in changed.items() if pair.change == kind], GALLERY)
        for item in track(items, f"Explaining: {kind}"):
            box = None if item.box == item.photo.whole else item.box
            pictures = [_shown(model.explain(item.photo.path, box=box)) for model in models]
            gallery[kind].append((_row(changed[item], dataset), pictures))
    return gallery


def _shown(why: Explanation) -> Shown:
    title = (
        f"{why.label} ({why.confidence:.0%} sure)"
        if why.label
        else f"No label; nearest: {why.target}"
    )
    rows = [(each.badge, each.colour, each.name, each.share) for each in why.concepts]
    if why.findings is not None and why.decision:
        title, rows = f"{why.decision.outcome.capitalize()}: {title}", []
    return Shown(data_uri(why.overlay(), "JPEG"), title, rows, why.parts)


def _differences(old: Manifest, new: Manifest) -> list[str]:
    if old.version == new.version:
        return ["They are one version, so they give the same answers."]
    lines = [edit for edit in new.edits if edit not in old.edits]
    lines += [f"Only in the old model: {edit}" for edit in old.edits if edit not in new.edits]
    for side, one, other in ("new", new, old), ("old", old, new):
        if only := [name for name in one.classes if name not in other.classes]:
            lines.append(f"Only the {side} model has {', '.join(only)}.")
    if old.data.get("fingerprint") != new.data.get("fingerprint"):
        lines.append("They were trained on different photos or labels.")
    shared = [key for key in old.recipe if key in new.recipe and old.recipe[key] != new.recipe[key]]
    lines += [f"The recipe's {k} was {old.recipe[k]}, and is {new.recipe[k]}." for k in shared]
    return lines or ["They have the same recipe and data, and were fitted separately."]
