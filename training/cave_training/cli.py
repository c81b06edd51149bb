"""The `cave-train` command. Torch is imported only once a command runs, so help is quick."""

import csv
import importlib.util
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import ValidationError
from typer import Argument, Option

from cave import CaveError, OptionError
from cave.bundle.reading import Bundle, locate
from cave.bundle.writing import check_target
from cave.errors import describe
from cave.terminal import new_app, printable, progress_bars, run_app
from cave_training.recipes import load_recipe

app = new_app("Train and evaluate CAVE models.")

Data = Annotated[Path, Argument(help="A CSV of objects, or a folder that holds objects.csv.")]
_EXTRA = ("torch", "torchvision", "onnxscript", "sklearn", "captum", "matplotlib", "jinja2")


@app.command()
def run(
    data: Data,
    out: Annotated[Path, Option(help="The folder of the new bundle.")],
    recipe: Annotated[str, Option(help="quick, paper, or a TOML file.")] = "quick",
    seed: Annotated[int | None, Option(help="The recipe's by default.")] = None,
    overrides: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change one key of the recipe.")
    ] = None,
    work: Annotated[
        Path | None, Option(help="Where checkpoints go; ~/.cache/cave by default.")
    ] = None,
    force: Annotated[
        bool, Option("--force", help="Replace a bundle that is already there.")
    ] = False,
) -> None:
    """Train a model and write its bundle. The same command resumes an interrupted run."""
    chosen = load_recipe(recipe, [*(overrides or []), *([] if seed is None else [f"seed={seed}"])])
    check_target(out, force)
    _need_extra()
    from cave_training import pipeline

    with progress_bars() as progress:
        manifest = pipeline.run(data, out, chosen, progress, work, force)
    _print_figures(manifest.figures)
    print(printable(f"Wrote {out}. Serve it with: cave serve --model {out}"))


@app.command()
def evaluate(
    model: Annotated[str, Argument(help="A bundle's folder, or a name in the model store.")],
    data: Data,
    out: Annotated[
        Path, Option(help="The folder for report.html, report.json and predictions.csv.")
    ],
    measure: Annotated[
        str | None,
        Option(
            help="Some of accuracy, occlusion, corruption, context, consistency, localisation and "
            "conservation (the default), dictionaries and clusters; or all."
        ),
    ] = None,
    split: Annotated[str | None, Option(help="By default val, else test, else all rows.")] = None,
    classes: Annotated[str | None, Option(help="Score only objects of these classes.")] = None,
    sample: Annotated[int, Option(help="Objects of each class for slow measures; 0 is all.")] = 10,
    top: Annotated[int | None, Option(help="Trace only each class's first N concepts.")] = None,
    levels: Annotated[str, Option(help="The occlusion levels; 0 for none.")] = "1,2,3",
    seed: Annotated[int, Option(help="For occluders, weather, samples and clustering.")] = 0,
    attribution: Annotated[
        str,
        Option(
            help="nov-lrp, vanilla-lrp, guided-backprop, smoothgrad, grad-cam, "
            "integrated-gradients, or your own module:function."
        ),
    ] = "nov-lrp",
    concepts: Annotated[
        int | None, Option(help="Extract this many concepts a class afresh.")
    ] = None,
    extraction: Annotated[str | None, Option(help="Extract them by kmeans, pca or nmf.")] = None,
    dense: Annotated[
        bool, Option("--dense", help="Match against all Gaussians, as NOVUM does.")
    ] = False,
    cad: Annotated[
        Path | None, Option(help="The meshes for 3D-C; cad/ beside the CSV by default.")
    ] = None,
    force: Annotated[
        bool, Option("--force", help="Replace a report that is already there.")
    ] = False,
) -> None:
    """Measure a model on labelled photos. Lists are separated by commas."""
    bundle = Bundle(locate(model))
    if (out / "report.json").exists() and not force:
        raise OptionError(f"{out} already holds a report: add --force to replace it")
    _need_extra()
    from cave_training.evaluation import runner
    from cave_training.evaluation.options import Options

    lists = {"measure": measure, "classes": classes, "levels": levels}
    given: dict[str, Any] = {name: _items(text) for name, text in lists.items() if text}
    given |= {"split": split, "sample": sample, "top": top, "seed": seed, "dense": dense}
    given |= {"attribution": attribution, "concepts": concepts, "extraction": extraction}
    try:
        options = Options(**given)
    except ValidationError as error:
        raise OptionError(describe(error)) from None
    with progress_bars() as progress:
        report = runner.evaluate(bundle, data, out, options, progress, cad)
    _print_figures(report.model_dump()["figures"])
    for line in (
        *report.notes,
        *(f"Skipped {name}: {why}." for name, why in report.skipped.items()),
    ):
        print(printable(line))
    print(printable(f"Wrote {out / 'report.html'}"))


@app.command()
def table(
    reports: Annotated[
        list[Path], Argument(metavar="REPORT...", help="report.json files, or their folders.")
    ],
    figures: Annotated[str | None, Option(help="Only these, such as 'accuracy.*,inside'.")] = None,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV instead of Markdown.")] = False,
) -> None:
    """Merge reports into one table. Runs that differ only by seed give a mean ± deviation."""
    _need_extra()
    from cave_training.evaluation.report.document import read_report
    from cave_training.evaluation.report.table import markdown, merge

    rows = merge([read_report(path) for path in reports], _items(figures or ""))
    if as_csv:
        csv.writer(sys.stdout, lineterminator="\n").writerows(rows)
    else:
        print(markdown(rows))


def _items(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def _need_extra() -> None:
    if missing := [name for name in _EXTRA if not importlib.util.find_spec(name)]:
        raise CaveError(f"{missing[0]} is missing: in the checkout, run pip install '.[train]'")


def _print_figures(figures: Mapping[str, Any]) -> None:
    from cave_training.evaluation.findings import Figure

    for name, entry in figures.items():
        figure = Figure.model_validate(entry)
        about = ", ".join(filter(None, (figure.interval(), f"n={figure.n}")))
        print(f"{name:<42}{figure.text():>8}  ({about})")


def main() -> None:
    run_app(app)
