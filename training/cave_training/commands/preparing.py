"""`check` and `poses`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from cave import OptionError
from cave.outputs.guard import check_file, write_file
from cave.pictures.encoding import picture_file
from cave.terminal import complain, printable, progress_bars
from cave_training.commands import common
from cave_training.commands.common import need_extra
from cave_training.data.geometry.poses import DEFAULT_ESTIMATOR
from cave_training.data.problems import summarise
from cave_training.data.source import Source
from cave_training.recipes import DEFAULT, load_recipe


def check(
    data: common.Data,
    out: Annotated[Path, Option(help="The contact sheet.")] = Path("contact-sheet.jpg"),
    recipe: common.RecipeName = None,
    overrides: common.Overrides = None,
    subset: common.Subset = None,
    pascal3d: common.Pascal3d = None,
    layout: common.LayoutName = None,
    every: Annotated[bool, Option("--all", help="List every row of a cause, not a few.")] = False,
) -> int:
    """Count what was read, list every problem, and draw the volumes on sample photos."""
    chosen = load_recipe(recipe or DEFAULT, overrides or [])
    if out.suffix.lower() not in (".jpg", ".jpeg", ".png"):
        raise OptionError("--out must end with .jpg or .png")
    need_extra()
    from cave_training.data import checking
    from cave_training.data.geometry.poses.estimates import needing
    from cave_training.data.reader import inspect_dataset

    dataset, problems = inspect_dataset(Source(data, subset, pascal3d, layout=layout))
    check_file(out, inputs=dataset.files)
    problems += checking.mask_problems(dataset)
    print(f"Read as {dataset.layout}.")
    rows = checking.census(dataset)
    widest = max(len(row[0]) for row in rows)
    for name, *counts in rows:
        cells = (
            count.rjust(max(len(title), 6))
            for count, title in zip(counts, rows[0][1:], strict=True)
        )
        print(printable(f"{name:<{widest}}  {'  '.join(cells)}".rstrip()))
    for note in dataset.notes:
        print(printable(note))
    if dataset.objects_in("train") and not dataset.objects_in("val"):
        print("No val split: run will set some photos of each class aside for it.")
    if dataset.objects_in("train") and (wanted := needing(dataset, "labelled")):
        names = ", ".join(sorted({item.label for item in wanted}))
        print(printable(f"No viewpoints for {names}: run will estimate them, or add --poses none."))
    causes = summarise(problems)
    for problem in problems if every else causes:
        complain(problem)
    if dataset.objects:
        write_file(out, picture_file(checking.contact_sheet(dataset, chosen), out, quality=90))
        print(printable(f"Wrote {out}."))
    grouped = "" if every or len(causes) == len(problems) else " Add --all to list each."
    print(f"Problems: {len(problems) or 'none'}.{grouped}")
    return int(bool(problems))


def poses(
    data: common.Data,
    out: Annotated[Path, Option(help="The CSV to write.")] = Path("poses.csv"),
    estimator: common.EstimatorName = DEFAULT_ESTIMATOR,
    every: Annotated[bool, Option("--all", help="Ignore any labelled viewpoints.")] = False,
    subset: common.Subset = None,
    skip_bad: common.SkipBad = False,
    force: common.Force = False,
    layout: common.LayoutName = None,
) -> None:
    """Estimate the missing viewpoints, into a CSV with a confidence for each."""
    if out.suffix.lower() != ".csv":
        raise OptionError("--out must end with .csv")
    check_file(out, force, [data, Path(estimator)])
    need_extra()
    from cave_training.data.geometry.poses.estimates import write_estimates
    from cave_training.data.geometry.poses.estimators import estimate
    from cave_training.data.reader import read_dataset

    dataset = read_dataset(Source(data, subset, None, skip_bad, layout))
    check_file(out, force, dataset.files)
    for note in dataset.notes:
        print(printable(note))
    wanted = [item for item in dataset.objects if every or not item.pose]
    with progress_bars() as progress:
        write_estimates(out, dataset, estimate(wanted, estimator, progress) if wanted else {})
    print(
        printable(f"Wrote {out}: {len(wanted)} of {len(dataset.objects)} viewpoints are estimates.")
    )
