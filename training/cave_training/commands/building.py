"""The commands that make a checkpoint or a bundle."""

import os
from pathlib import Path
from typing import Annotated

from rich.progress import Progress
from typer import Argument, Option

from cave import OptionError
from cave.bundle.manifest import Manifest
from cave.bundle.reading import Bundle, locate
from cave.bundle.writing import check_target
from cave.terminal import printable, progress_bars
from cave_training.commands import common
from cave_training.commands.common import need_extra, print_figures
from cave_training.data.geometry.poses import DEFAULT_ESTIMATOR
from cave_training.data.source import Source
from cave_training.recipes import Recipe, change_recipe, default_recipe, load_recipe

_FOR_THE_CARD = ("terms", "credit", "meshes", "examples", "vocabulary")


def run(
    data: common.Data,
    out: common.NewBundle,
    recipe: common.RecipeName = None,
    poses: common.PoseSource = None,
    estimator: common.EstimatorName = DEFAULT_ESTIMATOR,
    seed: common.Seed = None,
    overrides: common.Overrides = None,
    work: common.Work = None,
    subset: common.Subset = None,
    skip_bad: common.SkipBad = False,
    force: common.Force = False,
    layout: common.LayoutName = None,
    background: common.Backgrounds = None,
) -> None:
    """Train a model and write its bundle. The same command resumes an interrupted run."""
    chosen = _recipe(recipe, overrides, seed=seed, poses=poses)
    check_target(out, force)
    need_extra()
    from cave_training import pipeline

    source = Source(data, subset, None, skip_bad, layout, tuple(background or ()))
    with _bars() as progress:
        manifest = pipeline.run(source, out, chosen, progress, work, force, estimator)
    _report(manifest, out)


def fit(
    data: common.Data,
    recipe: common.RecipeName = None,
    poses: common.PoseSource = None,
    estimator: common.EstimatorName = DEFAULT_ESTIMATOR,
    seed: common.Seed = None,
    overrides: common.Overrides = None,
    work: common.Work = None,
    subset: common.Subset = None,
    skip_bad: common.SkipBad = False,
    layout: common.LayoutName = None,
    background: common.Backgrounds = None,
) -> None:
    """Only train, to a checkpoint. `run` with the same options then makes the bundle."""
    chosen = _recipe(recipe, overrides, seed=seed, poses=poses)
    need_extra()
    from cave_training import pipeline

    stage = pipeline.by_appearance if chosen.fit == "appearance" else pipeline.train
    with _bars() as progress:
        stage(
            Source(data, subset, None, skip_bad, layout, tuple(background or ())),
            chosen,
            progress,
            work,
            estimator,
        )


def concepts(
    model: common.ModelName,
    data: common.Data,
    out: common.NewBundle,
    estimator: common.EstimatorName = DEFAULT_ESTIMATOR,
    overrides: common.Overrides = None,
    subset: common.Subset = None,
    skip_bad: common.SkipBad = False,
    force: common.Force = False,
    layout: common.LayoutName = None,
    background: common.Backgrounds = None,
) -> None:
    """Extract a model's concepts afresh, such as with --set concepts=10, into a new bundle."""
    _rebuild(
        model,
        Source(data, subset, None, skip_bad, layout, tuple(background or ())),
        out,
        estimator,
        overrides,
        force,
        True,
    )


def atlas(
    model: common.ModelName,
    data: common.Data,
    out: common.NewBundle,
    estimator: common.EstimatorName = DEFAULT_ESTIMATOR,
    overrides: common.Overrides = None,
    subset: common.Subset = None,
    skip_bad: common.SkipBad = False,
    force: common.Force = False,
    layout: common.LayoutName = None,
    background: common.Backgrounds = None,
) -> None:
    """Name, paint and measure a model again, such as with --set meshes.car=car.obj."""
    _rebuild(
        model,
        Source(data, subset, None, skip_bad, layout, tuple(background or ())),
        out,
        estimator,
        overrides,
        force,
        False,
    )


def import_novum(
    checkpoint: Annotated[Path, Argument(help="A checkpoint from the authors' release.")],
    data: common.Data,
    volumes: Annotated[Path, Option(help="The folder with its <class>/01.off volumes.")],
    out: common.NewBundle,
    estimator: common.EstimatorName = DEFAULT_ESTIMATOR,
    overrides: common.Overrides = None,
    subset: common.Subset = None,
    skip_bad: common.SkipBad = False,
    force: common.Force = False,
    layout: common.LayoutName = None,
    background: common.Backgrounds = None,
) -> None:
    """Turn one of the authors' checkpoints into a bundle."""
    _only(overrides, "concepts", "min_visibility", "seed", "held_out", "framing", *_FOR_THE_CARD)
    chosen = _recipe("paper", overrides)
    check_target(out, force)
    need_extra()
    from cave_training.export import novum

    source = Source(data, subset, None, skip_bad, layout, tuple(background or ()))
    with _bars() as progress:
        made = novum.import_novum(
            checkpoint, source, volumes, out, chosen, progress, force, estimator
        )
    _report(made, out)


def _rebuild(
    model: str,
    source: Source,
    out: Path,
    estimator: str,
    overrides: list[str] | None,
    force: bool,
    new_concepts: bool,
) -> None:
    of_the_head = ("concepts", "min_visibility", "payment", "doubt") if new_concepts else ()
    _only(overrides, *of_the_head, *_FOR_THE_CARD)
    bundle = Bundle(locate(model))
    # The bundle has the names of its meshes' and its words' files, but not their places.
    recipe = change_recipe(
        bundle.manifest.recipe | {"meshes": {}, "vocabulary": ""}, overrides or []
    )
    check_target(out, force, keeps_names=True)
    need_extra()
    from cave_training import pipeline

    with _bars() as progress:
        made = pipeline.rebuild(
            bundle, source, out, recipe, progress, force, estimator, new_concepts
        )
    _report(made, out)


def _recipe(name: str | None, overrides: list[str] | None, **options: object) -> Recipe:
    given = [f"{key}={value}" for key, value in options.items() if value is not None]
    given = [*(overrides or []), *given]
    return load_recipe(name or default_recipe(given), given)


def _only(overrides: list[str] | None, *keys: str) -> None:
    for override in overrides or []:
        if (key := override.partition("=")[0].partition(".")[0].strip()) not in keys:
            raise OptionError(f"{key} was settled in training: --set can change {', '.join(keys)}")


def _bars() -> Progress:
    """Of several processes, only the first speaks."""
    first = os.environ.get("RANK", "0") == "0"
    progress = progress_bars(show=first)
    progress.console.quiet = not first
    return progress


def _report(manifest: Manifest | None, out: Path) -> None:
    if manifest:
        print_figures(manifest.figures)
        print(printable(f"Wrote {out}. Serve it with: cave serve --model {out}"))
