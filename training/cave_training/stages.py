"""The calls that only the command line has: single stages of training."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from typer import Option

from cave import Model, OptionError, load
from cave.bundle.writing import check_target
from cave.outputs.guard import check_file, write_file
from cave.pictures.encoding import picture_file
from cave.terminal import complain, printable
from cave_training import arguments as args
from cave_training.api import Data, FitOptions, bundle_of
from cave_training.arguments import Flag, call
from cave_training.data.table import summarise
from cave_training.geometry.poses import DEFAULT_ESTIMATOR
from cave_training.recipes import Values, parse_overrides

CARD_KEYS = ("terms", "credit", "meshes", "examples")


@call("skip_bad", "background")
def check(
    data: Data,
    out: Annotated[Path, Option(help="The contact sheet.")] = Path("contact-sheet.jpg"),
    recipe: args.RecipeName = None,
    set: args.Overrides = (),
    all: Annotated[Flag, Option(help="List every row of a cause, not a few.")] = False,
) -> int:
    """Count what was read, list every problem, and draw the volumes on sample photos."""
    if out.suffix.lower() not in (".jpg", ".jpeg", ".png"):
        raise OptionError("--out must end with .jpg or .png")
    from cave_training import checking
    from cave_training.data.reader import inspect_dataset
    from cave_training.geometry.poses.estimates import needing
    from cave_training.geometry.volumes import Shapes
    from cave_training.learners.registry import DEFAULT, load_recipe

    chosen = load_recipe(recipe or DEFAULT, set)
    dataset, problems = inspect_dataset(data)
    check_file(out, inputs=dataset.files)
    problems += checking.mask_problems(dataset) + checking.untrained(dataset)
    print(*map(printable, checking.reading(dataset)), sep="\n")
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
        print("No val split: run will cross-validate, or set some photos of each class aside.")
    if not any(item.pose for item in dataset.objects):
        print("No viewpoints: run will learn close-ups, and the studio can then add 3D to them.")
    elif 2 * sum(bool(item.pose) for item in dataset.objects) <= len(dataset.objects):
        print("Few viewpoints: run will learn close-ups, and make their 3D from those.")
    elif dataset.objects_in("train") and (wanted := needing(dataset, "labelled")):
        names = ", ".join(sorted({item.label for item in wanted}))
        print(printable(f"No viewpoints for {names}: run will estimate them, or add --poses none."))
    causes = summarise(problems)
    for problem in problems if all else causes:
        complain(problem)
    if dataset.objects:
        sheet = checking.contact_sheet(dataset, chosen if isinstance(chosen, Shapes) else None)
        write_file(out, picture_file(sheet, out, quality=90))
        print(printable(f"Wrote {out}."))
    grouped = "" if all or len(causes) == len(problems) else " Add --all to list each."
    print(f"Problems: {len(problems) or 'none'}.{grouped}")
    return int(bool(problems))


@call("background")
def poses(
    data: Data,
    out: Annotated[Path, Option(help="The CSV to write.")] = Path("poses.csv"),
    estimator: args.EstimatorName = DEFAULT_ESTIMATOR,
    all: Annotated[Flag, Option(help="Ignore any labelled viewpoints.")] = False,
    force: args.Force = False,
) -> None:
    """Estimate the missing viewpoints, into a CSV with a confidence for each."""
    if out.suffix.lower() != ".csv":
        raise OptionError("--out must end with .csv")
    check_file(out, force, [data.path, Path(estimator)])
    from cave_training.data.reader import read_dataset
    from cave_training.geometry.poses.estimates import estimate, write_estimates

    dataset = read_dataset(data)
    check_file(out, force, dataset.files)
    for note in dataset.notes:
        print(printable(note))
    wanted = [item for item in dataset.objects if all or not item.pose]
    write_estimates(out, dataset, estimate(wanted, str(estimator)) if wanted else {})
    print(
        printable(f"Wrote {out}: {len(wanted)} of {len(dataset.objects)} viewpoints are estimates.")
    )


@call()
def fit(data: Data, options: FitOptions) -> None:
    """Only train, to a checkpoint. `run` with the same options then makes the bundle."""
    options.fit(data)


def _rebuilding(summary: str, *of_the_head: str) -> Callable[..., Model]:
    def rebuild(
        model: args.ModelName,
        data: Data,
        out: args.NewBundle,
        estimator: args.EstimatorName = DEFAULT_ESTIMATOR,
        set: args.Overrides = (),
        force: args.Force = False,
    ) -> Model:
        changes, bundle = only_keys(set, *of_the_head, *CARD_KEYS), bundle_of(model)
        check_target(out, force, keeps_names=True)
        from cave_training import pipeline
        from cave_training.learners.stored import learner_of

        learner = learner_of(bundle.manifest, changes, estimator=str(estimator))
        pipeline.rebuild(bundle, learner, data, out, force, extract=bool(of_the_head))
        return load(out)

    rebuild.__doc__ = summary
    return call()(rebuild)


concepts = _rebuilding(
    "Extract a model's concepts afresh, such as with --set concepts=10, into a new bundle.",
    *("concepts", "min_visibility", "payment", "doubt"),
)
atlas = _rebuilding("Name, paint and measure a model again, such as with --set meshes.car=car.obj.")


def only_keys(overrides: args.Overrides, *keys: str) -> Values:
    if others := [key for key in parse_overrides(overrides) if key not in keys]:
        raise OptionError(
            f"{others[0]} was settled in training: --set can change {', '.join(keys)}"
        )
    return parse_overrides(overrides)
