"""What each edit does to a plan. One that changes nothing gives the same plan back."""

from dataclasses import replace

import numpy as np

from cave.answers import WHOLE_OBJECT, WHOLE_PHOTO
from cave.arrays import unit
from cave.bundle.atlas import ClassAtlas, ConceptFacts, MeasuredOn
from cave.bundle.names import LONGEST, tidied
from cave.close_ups.finder import Finder
from cave.errors import OptionError, quoted
from cave.photos.box import Box
from cave_training.data.dataset import TEST, TRAIN, VAL
from cave_training.edits import log
from cave_training.edits.log import Edit, Shot
from cave_training.edits.plan import Plan
from cave_training.edits.pointing import Pointer
from cave_training.edits.shelf import Shelf
from cave_training.geometry.meshes import FLAT, flat_mesh
from cave_training.learners.evidence import parts
from cave_training.learners.evidence.fitting import sightings
from cave_training.learners.evidence.memory import ALWAYS, NEVER, Entry, group_of
from cave_training.learners.folds import folds_of


def after(plan: Plan, edit: Edit, pointer: Pointer) -> Plan:
    shelf = pointer.shelf
    match edit:
        case log.Name():
            return _named(plan, edit)
        case log.Switch(do=state, part=part, only=only):
            return plan.switched(plan.concepts(part, only), off=state == "off")
        case log.Point() | log.Mend():
            if edit in plan.places:
                return plan
            new = (
                _with_part(plan, edit, pointer)
                if edit.do == "point"
                else _mended(plan, edit, pointer)
            )
            return replace(new, places=plan.places | {edit})
        case log.Label(photo=photo, label=label):
            _check_class(plan, label)
            entry = _entry(plan, photo, shelf)
            fold = ALWAYS if entry.fold == NEVER else entry.fold
            return plan.with_entries(
                [entry._replace(label=label, fold=fold, taught=True, left_out=False)]
            )
        case log.Use(do="forget", photo=photo):
            if not (known := plan.entries.get(key := shelf.know(photo))) or not known.taught:
                return plan
            if (label := plan.trained.get(key, "")) in plan.classes:
                return plan.with_entries([known._replace(label=label, taught=False)])
            return plan.with_entries([known._replace(taught=False, left_out=True)])
        case log.Use(do=way, photo=photo):
            if known := plan.entries.get(key := shelf.know(photo)):
                return plan.with_entries([known._replace(left_out=way == "exclude")])
            refused = plan.refused | {key} if way == "exclude" else plan.refused - {key}
            return plan if refused == plan.refused else replace(plan, refused=refused)
        case log.Add():
            return _with_class(plan, edit, pointer)
        case log.Drop(label=label):
            return _without_class(plan, label)
        case log.Dismiss(finding=finding):
            return (
                plan
                if finding in plan.dismissed
                else replace(plan, dismissed=plan.dismissed | {finding})
            )
    shelf.take_in(edit.folder)
    return (
        plan if edit.folder in plan.folders else replace(plan, folders=(*plan.folders, edit.folder))
    )


def part_called(plan: Plan, name: str) -> str | None:
    """Find the part that now has this name, if any class uses it."""
    used = (part for part, own in plan.parts.items() if not all(map(plan.is_off, own)))
    return next((part for part in used if plan.called(part).casefold() == name.casefold()), None)


def _named(plan: Plan, edit: log.Name) -> Plan:
    (_, slot), *_ = plan.concepts(edit.part, edit.only)
    renames, name = plan.renames, _name(edit.text)
    if name.casefold() in (WHOLE_OBJECT, WHOLE_PHOTO) and name.casefold() != edit.part:
        raise OptionError(f"{quoted(name)} is kept for what is no part: give another name")
    if edit.only:
        new = replace(renames, concepts=renames.concepts | {f"{edit.only}/{slot}".casefold(): name})
    else:
        new = replace(renames, parts=renames.parts | {edit.part.casefold(): name})
    return plan if new == renames else replace(plan, renames=new)


def _mended(plan: Plan, edit: log.Mend, pointer: Pointer) -> Plan:
    """Take what is like a place out of every outline, or into it. A marking there goes off."""
    finder, spot = plan.finder, pointer.spot(plan.finder, edit)
    if edit.do == "include" and not finder.outlines:
        raise OptionError("this model reads each photo whole, so it has no outline to add to")
    if edit.do == "include" and spot.inside:
        raise OptionError("that place is inside the outline already")
    name, rest = (
        ("avoided", spot.usual)
        if edit.do == "avoid"
        else ("included", unit(finder.weights["ground"]))
    )
    vectors = np.vstack(
        [*finder.weights.get(name, ()), pointer.likeness_at(finder, edit, rest)], dtype="f"
    )
    plan = replace(plan, finder=Finder(finder.weights | {name: vectors}))
    if edit.do == "include" and not pointer.spot(plan.finder, edit).on_object:
        raise OptionError(
            "a decision never to look at such places keeps it out: take that back first"
        )
    if edit.do == "avoid" and spot.on_marking and finder.marking:
        return plan.switched(
            [(label, finder.marking) for label in range(len(plan.pages))], off=True
        )
    return plan


def _with_part(plan: Plan, edit: log.Point, pointer: Pointer) -> Plan:
    """Add a part to every class, or draw an existing part of that name towards the place."""
    finder, name = plan.finder, _name(edit.text)
    vector, renames = pointer.part_at(finder, edit), plan.renames
    if part := part_called(plan, name):
        vectors, slot = finder.weights["parts"].copy(), plan.parts[part][0][1]
        if not vectors[slot].any():
            raise OptionError(f"{quoted(name)} cannot be moved: give another name")
        vectors[slot] = unit(vectors[slot] + vector)
        return replace(plan, finder=Finder(finder.weights | {"parts": vectors}))
    part, (count, slot, _) = name, plan.looks.shape
    while part.casefold() in map(str.casefold, plan.parts):  # A renamed part keeps its first name.
        part = f"{part} {slot}"
        renames = replace(plan.renames, parts=plan.renames.parts | {part.casefold(): name})
    least = parts.least_strengths(finder, vector[None], pointer.seen(finder))
    look = np.tile(unit(pointer.spot(finder, edit).token), (count, 1, 1))
    return replace(
        plan,
        finder=parts.with_slots(finder, vector[None], least),
        looks=np.concatenate([plan.looks, look], axis=1, dtype="f"),
        pages=[_with_concept(page, _unmeasured(part)) for page in plan.pages],
        renames=renames,
    )


def _with_class(plan: Plan, edit: log.Add, pointer: Pointer) -> Plan:
    """Add a class. The finder stays as it is, so the class must be of the same kind."""
    name, shelf = edit.label, pointer.shelf
    if name.casefold() in map(str.casefold, plan.classes):
        raise OptionError(
            f"the model already has {quoted(name)}: rename the folder, or --drop the class too"
        )
    if len(edit.groups) != len(edit.photos):
        raise OptionError(f"each photo of {quoted(name)} needs one number in its groups")
    groups = np.unique(edit.groups, return_inverse=True)[1]
    folds, entries = folds_of(0 * groups, groups, pointer.reader.seed).tolist(), []
    for shot, group, fold in zip(edit.photos, groups, folds, strict=True):
        own = _entry(plan, shot, shelf)
        entries.append(Entry(own.sha256, own.box, name, group_of(f"{name} {group}"), fold))
    objects = [shelf.need(entry.key) for entry in entries]
    looks, differences = parts.looks_of(
        sightings(pointer.reader, plan.finder, objects, "Finding its parts")
    )
    others = [[facts.group for facts in page.concepts] for page in plan.pages]
    called = parts.names_like(plan.finder, plan.looks, others, name, differences)
    concepts = [
        _unmeasured(part, off=all(page.concepts[slot].off for page in plan.pages))
        for slot, part in enumerate(called)
    ]
    mesh, measured_on = flat_mesh(), MeasuredOn(mesh=FLAT, split=TRAIN, photos=0)
    page = ClassAtlas(name, mesh, np.zeros((len(called), len(mesh.faces))), concepts, measured_on)
    plan = replace(
        plan, pages=[*plan.pages, page], looks=np.vstack([plan.looks, [looks]], dtype="f")
    )
    return plan.with_entries(entries)


def _without_class(plan: Plan, name: str) -> Plan:
    """Make a class's photos ones of no class, so that it does not become the next best."""
    _check_class(plan, name)
    if not (pages := [page for page in plan.pages if page.name != name]):
        raise OptionError("that would leave the model no class")
    looks = np.delete(plan.looks, plan.classes.index(name), axis=0)
    plan = replace(plan, pages=pages, looks=looks, renames=plan.renames.within(pages))
    own = [entry for entry in plan.entries.values() if entry.label == name]
    return plan.with_entries(entry._replace(label="", taught=False) for entry in own)


def _entry(plan: Plan, shot: Shot, shelf: Shelf) -> Entry:
    """Return a photo's entry, or make one for a photo that the model lacks."""
    if entry := plan.entries.get(key := shelf.know(shot)):
        return entry
    if (split := shelf.need(key).photo.split) in (VAL, TEST):
        raise OptionError(f"{quoted(shot.name, 300)} is in {split}, which is never learnt from")
    return Entry(shot.sha256, Box(*shot.box), "", group_of(shot.sha256), ALWAYS)


def _check_class(plan: Plan, name: str) -> None:
    if name not in plan.classes:
        raise OptionError(f"the model has no class {quoted(name)}")


def _with_concept(page: ClassAtlas, facts: ConceptFacts) -> ClassAtlas:
    patches = None if page.patches is None else np.pad(page.patches, ((0, 1), (0, 0), (0, 0)))
    relevance = np.pad(page.relevance, ((0, 1), (0, 0)))
    return replace(page, concepts=[*page.concepts, facts], relevance=relevance, patches=patches)


def _unmeasured(part: str, off: bool = False) -> ConceptFacts:
    measures = dict.fromkeys(("consistency", "strict_consistency", "on_mesh"))
    return ConceptFacts(name=part, part=part, importance=0, presence=0, off=off, **measures)


def _name(text: str) -> str:
    if not (name := tidied(text)):
        raise OptionError(f"a name needs 1 to {LONGEST} characters")
    return name
