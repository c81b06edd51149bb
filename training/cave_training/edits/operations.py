"""What each edit does to a plan. One that changes nothing gives the same plan back."""

from dataclasses import replace

from cave.answers import UNUSUAL, WHOLE_OBJECT, WHOLE_PHOTO
from cave.bundle.names import LONGEST, tidied
from cave.errors import OptionError, quoted
from cave.photos.box import Box
from cave_training.data.dataset import TEST, VAL
from cave_training.edits import log
from cave_training.edits.editor import Editor
from cave_training.edits.log import Edit, Shot
from cave_training.edits.plan import Plan
from cave_training.edits.shelf import Shelf
from cave_training.learners.entries import ALWAYS, NEVER, Entry, group_of


def after(plan: Plan, edit: Edit, shelf: Shelf, editor: Editor) -> Plan:
    match edit:
        case log.Name():
            return _named(plan, edit)
        case log.Label(photo=photo, label=label):
            return plan.with_entries([labelled(plan, photo, label, shelf)])
        case log.Use(do=way, photo=photo):
            return _used(plan, shelf.know(photo), way)
        case log.Dismiss(finding=finding):
            known = finding in plan.dismissed
            return plan if known else replace(plan, dismissed=plan.dismissed | {finding})
        case log.Inbox(folder=folder):
            shelf.take_in(folder)
            return (
                plan if folder in plan.folders else replace(plan, folders=(*plan.folders, folder))
            )
    return editor.after(plan, edit)


def labelled(plan: Plan, shot: Shot, label: str, shelf: Shelf) -> Entry:
    """Return a photo's entry as a lesson. A model that knows no kinds of defect has only one."""
    label = UNUSUAL if label not in plan.classes and UNUSUAL in plan.classes else label
    check_class(plan, label)
    entry = entry_of(plan, shot, shelf)
    fold, marks = (
        ALWAYS if entry.fold == NEVER else entry.fold,
        entry.marks * (label == entry.label),
    )
    return entry._replace(label=label, fold=fold, taught=True, left_out=False, marks=marks)


def _used(plan: Plan, key: str, way: str) -> Plan:
    if not (known := plan.entries.get(key)):
        refused = plan.refused | {key} if way == "exclude" else plan.refused - {key}
        return plan if refused == plan.refused else replace(plan, refused=refused)
    if way != "forget":
        return plan.with_entries([known._replace(left_out=way == "exclude")])
    if not known.taught:
        return plan
    known = known._replace(taught=False, marks=())
    if (label := plan.trained.get(key, "")) in plan.classes:
        return plan.with_entries([known._replace(label=label)])
    return plan.with_entries([known._replace(left_out=True)])


def _named(plan: Plan, edit: log.Name) -> Plan:
    (_, slot), *_ = plan.concepts(edit.part, edit.only)
    renames, name = plan.renames, valid_name(edit.text)
    if name.casefold() in (WHOLE_OBJECT, WHOLE_PHOTO) and name.casefold() != edit.part:
        raise OptionError(f"{quoted(name)} is kept for what is no part: give another name")
    if edit.only:
        new = replace(renames, concepts=renames.concepts | {f"{edit.only}/{slot}".casefold(): name})
    else:
        new = replace(renames, parts=renames.parts | {edit.part.casefold(): name})
    return plan if new == renames else replace(plan, renames=new)


def entry_of(plan: Plan, shot: Shot, shelf: Shelf) -> Entry:
    """Return a photo's entry, or make one for a photo that the model lacks."""
    if entry := plan.entries.get(key := shelf.know(shot)):
        return entry
    if (split := shelf.need(key).photo.split) in (VAL, TEST):
        raise OptionError(f"{quoted(shot.name, 300)} is in {split}, which is never learnt from")
    return Entry(shot.sha256, Box(*shot.box), "", group_of(shot.sha256), ALWAYS)


def check_class(plan: Plan, name: str) -> None:
    if name not in plan.classes:
        raise OptionError(f"the model has no class {quoted(name)}")


def valid_name(text: str) -> str:
    if not (name := tidied(text)):
        raise OptionError(f"a name needs 1 to {LONGEST} characters")
    return name
