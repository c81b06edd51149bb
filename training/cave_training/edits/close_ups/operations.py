"""What the edits of parts, outlines and classes do to a plan."""

from dataclasses import replace

import numpy as np

from cave.arrays import unit
from cave.bundle.atlas import ClassAtlas, ConceptFacts, MeasuredOn
from cave.close_ups.finder import Finder
from cave.errors import OptionError, quoted
from cave_training.data.dataset import TRAIN
from cave_training.edits import log
from cave_training.edits.close_ups.plan import CloseUpPlan
from cave_training.edits.close_ups.pointing import Pointer
from cave_training.edits.log import Edit
from cave_training.edits.operations import check_class, entry_of, valid_name
from cave_training.geometry.meshes import FLAT, flat_mesh
from cave_training.learners.entries import Entry, group_of
from cave_training.learners.evidence import parts
from cave_training.learners.evidence.fitting import sightings
from cave_training.learners.folds import folds_of


def after(plan: CloseUpPlan, edit: Edit, pointer: Pointer) -> CloseUpPlan:
    match edit:
        case log.Switch(do=state, part=part, only=only):
            return plan.switched(plan.concepts(part, only), off=state == "off")
        case log.Point() | log.Mend() if edit in plan.places:
            return plan
        case log.Point():
            return replace(_with_part(plan, edit, pointer), places=plan.places | {edit})
        case log.Mend():
            return replace(_mended(plan, edit, pointer), places=plan.places | {edit})
        case log.Add():
            return _with_class(plan, edit, pointer)
        case log.Drop(label=label):
            return _without_class(plan, label)
    raise OptionError("only a model with a normal class has defects: teach the photo's label")


def part_called(plan: CloseUpPlan, name: str) -> str | None:
    """Find the part that now has this name, if any class uses it."""
    used = (part for part, own in plan.parts.items() if not all(map(plan.is_off, own)))
    return next((part for part in used if plan.called(part).casefold() == name.casefold()), None)


def _mended(plan: CloseUpPlan, edit: log.Mend, pointer: Pointer) -> CloseUpPlan:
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


def _with_part(plan: CloseUpPlan, edit: log.Point, pointer: Pointer) -> CloseUpPlan:
    """Add a part to every class, or draw an existing part of that name towards the place."""
    finder, name = plan.finder, valid_name(edit.text)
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


def _with_class(plan: CloseUpPlan, edit: log.Add, pointer: Pointer) -> CloseUpPlan:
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
        own = entry_of(plan, shot, shelf)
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


def _without_class(plan: CloseUpPlan, name: str) -> CloseUpPlan:
    """Make a class's photos ones of no class, so that it does not become the next best."""
    check_class(plan, name)
    if not (pages := [page for page in plan.pages if page.name != name]):
        raise OptionError("that would leave the model no class")
    looks = np.delete(plan.looks, plan.classes.index(name), axis=0)
    plan = replace(plan, pages=pages, looks=looks, renames=plan.renames.within(pages))
    own = [entry for entry in plan.entries.values() if entry.label == name]
    return plan.with_entries(entry._replace(label="", taught=False) for entry in own)


def _with_concept(page: ClassAtlas, facts: ConceptFacts) -> ClassAtlas:
    patches = None if page.patches is None else np.pad(page.patches, ((0, 1), (0, 0), (0, 0)))
    relevance = np.pad(page.relevance, ((0, 1), (0, 0)))
    return replace(page, concepts=[*page.concepts, facts], relevance=relevance, patches=patches)


def _unmeasured(part: str, off: bool = False) -> ConceptFacts:
    measures = dict.fromkeys(("consistency", "strict_consistency", "on_mesh"))
    return ConceptFacts(name=part, part=part, importance=0, presence=0, off=off, **measures)
