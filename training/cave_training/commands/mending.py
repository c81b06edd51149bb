"""`audit`, `edit` and `compare`."""

from itertools import count
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from cave import CaveError, OptionError, load
from cave.bundle.reading import Bundle, locate
from cave.bundle.writing import check_target
from cave.terminal import complain, printable, progress_bars
from cave_training.commands import common
from cave_training.commands.common import need_extra, print_figures
from cave_training.data.source import Source
from cave_training.folders import page_folder

SHOWN = 5  # suspects


def audit(
    model: common.ModelName,
    data: common.Data,
    out: Annotated[Path, Option(help="The folder for audit.html and audit.json.")],
    subset: common.Subset = None,
    skip_bad: common.SkipBad = False,
    force: common.Force = False,
    layout: common.LayoutName = None,
) -> None:
    """Look for shortcuts in a model, and for wrong labels and near-duplicates in its data."""
    bundle = Bundle(locate(model))
    page_folder(out, "audit").check(force, [data])
    need_extra()
    from cave_training.editing import audit

    source = Source(data, subset, None, skip_bad, layout)
    command = ["cave-train", "edit", model, *source.flags(), "--data", str(data)]
    command += ["--out", str(_beside(Path(model)))]
    with progress_bars() as progress:
        found = audit.audit(bundle, source, out, command, progress)
    for each in found["suspects"][:SHOWN]:
        print(printable(f"{each['id']}: {each['reason']}"))
    counts = (len(found[kind]) for kind in ("suspects", "wrong_labels", "duplicates"))
    print("Suspects: {}. Likely wrong labels: {}. Near-duplicates: {}.".format(*counts))
    print(printable(f"Wrote {out / 'audit.html'}"))


def edit(
    model: common.ModelName,
    out: common.NewBundle,
    off: Annotated[
        list[str] | None, Option(metavar="CONCEPT_ID", help="Make this concept background.")
    ] = None,
    add: Annotated[
        list[Path] | None,
        Option(metavar="CLASS_FOLDER", help="Learn a class from the ten or more photos in it."),
    ] = None,
    drop: Annotated[list[str] | None, Option(metavar="CLASS", help="Remove this class.")] = None,
    data: Annotated[Path | None, Option(help="Calibrate and measure again on this.")] = None,
    subset: common.Subset = None,
    skip_bad: common.SkipBad = False,
    force: common.Force = False,
    layout: common.LayoutName = None,
    background: common.Backgrounds = None,
) -> None:
    """Switch concepts off, or add and drop classes, into a new bundle. Each may be given again."""
    if not (off or add or drop or data):
        raise OptionError("there is nothing to change: give --off, --add, --drop or --data")
    if background and not data:
        raise OptionError("--background only helps to calibrate and measure: give --data too")
    bundle = Bundle(locate(model))
    if out.resolve().is_relative_to(bundle.folder.resolve()):
        raise OptionError("an edit never changes the old model: give --out another folder")
    check_target(out, force)
    need_extra()
    from cave_training.editing import edit as editing

    source = Source(data, subset, None, skip_bad, layout, tuple(background or ())) if data else None
    with progress_bars() as progress:
        made = editing.edit(bundle, out, progress, off or (), add or (), drop or (), source, force)
    for line in made.edits[len(bundle.manifest.edits) :]:
        print(printable(line))
    print_figures(made.figures)
    if not data:
        print(
            "The old figures were removed, and the threshold is unchecked: --data does both anew."
        )
    print(printable(f"Wrote {out}. Serve it with: cave serve --model {out}"))


def compare(
    old: Annotated[str, Argument(help="The model in use: a folder, or a name in the store.")],
    new: Annotated[str, Argument(help="The model that might replace it.")],
    data: common.Data,
    out: Annotated[Path, Option(help="The folder for compare.html and compare.json.")],
    split: common.Split = None,
    fitted: common.Fitted = False,
    subset: common.Subset = None,
    skip_bad: common.SkipBad = False,
    force: common.Force = False,
    layout: common.LayoutName = None,
) -> None:
    """Run two models on the same objects. It exits 1 if NEW is worse, and 2 on an error."""
    try:
        page_folder(out, "compare").check(force, [data])
        need_extra()
        from cave_training.evaluation import comparison

        models, source = [load(old), load(new)], Source(data, subset, None, skip_bad, layout)
        with progress_bars() as progress:
            found = comparison.compare(models, source, out, split, fitted, progress)
    except (CaveError, OSError) as error:
        complain(str(error))
        raise Exit(2) from None
    for line in *found.notes, found.summary, f"Wrote {out / 'compare.html'}":
        print(printable(line))
    raise Exit(int(found.verdict == "worse"))


def _beside(model: Path) -> Path:
    """A free name for the mended model."""
    named = model if model.name not in ("", "..") else model.resolve()
    names = (named.with_name(f"{named.name}-mended{n if n > 1 else ''}") for n in count(1))
    return next(name for name in names if not name.exists())
