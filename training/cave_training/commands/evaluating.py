"""`evaluate` and `table`."""

import csv
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import ValidationError
from typer import Argument, Option

from cave import Model, OptionError
from cave.bundle.reading import Bundle, locate
from cave.bundle.store import predecessors
from cave.errors import describe
from cave.tables import inert
from cave.terminal import printable, progress_bars
from cave_training.commands.common import (
    Backgrounds,
    Data,
    Fitted,
    Force,
    LayoutName,
    ModelName,
    Pascal3d,
    SkipBad,
    Split,
    Subset,
    Work,
    items,
    need_extra,
    print_figures,
)
from cave_training.data.source import Source
from cave_training.folders import RIVAL_FACTS, report_folder

if TYPE_CHECKING:
    from cave_training.methods.protocol import OtherMethod


def evaluate(
    model: ModelName,
    data: Data,
    out: Annotated[
        Path, Option(help="The folder for report.html, report.json and predictions.csv.")
    ],
    measure: Annotated[
        str | None,
        Option(
            help="Some of accuracy, occlusion, corruption, context, consistency, localisation, "
            "conservation and randomisation (the default), dictionaries, clusters, framing, pose, "
            "objects and faithfulness; or all."
        ),
    ] = None,
    split: Split = None,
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
    subset: Subset = None,
    pascal3d: Pascal3d = None,
    skip_bad: SkipBad = False,
    force: Force = False,
    method: Annotated[
        str, Option(help="cave, a folder from `discover` or `rivals`, or your module:function.")
    ] = "cave",
    masking: Annotated[
        str | None, Option(help="How faithfulness hides pixels: some of input, colour and crop.")
    ] = None,
    work: Work = None,
    precision: Annotated[str, Option(help="fp32, or int8 for a DINOv2 model.")] = "fp32",
    layout: LayoutName = None,
    background: Backgrounds = None,
    fitted: Fitted = False,
) -> None:
    """Measure a model on labelled photos. Lists are separated by commas."""
    bundle = Bundle(locate(model))
    report_folder(out).check(force, [data])
    need_extra()
    from cave_training.evaluation import runner
    from cave_training.evaluation.options import Options

    source = Source(data, subset, pascal3d, skip_bad, layout, tuple(background or ()), scoring=True)
    lists = {"measure": measure, "classes": classes, "levels": levels, "masking": masking}
    given: dict[str, Any] = {name: items(text) for name, text in lists.items() if text}
    given |= {"split": split, "sample": sample, "top": top, "seed": seed, "dense": dense}
    given |= {"attribution": attribution, "concepts": concepts, "extraction": extraction}
    given |= {"method": method, "precision": precision, "fitted": fitted}
    try:
        options = Options(**given)
    except ValidationError as error:
        raise OptionError(describe(error)) from None
    bundle, rival = (bundle, None) if method == "cave" else _other_method(method, bundle, work)
    with progress_bars() as progress:
        report = runner.evaluate(bundle, source, out, options, progress, cad, rival)
    print_figures(report.model_dump()["figures"])
    for line in (
        *report.notes,
        *(f"Skipped {name}: {why}." for name, why in report.skipped.items()),
    ):
        print(printable(line))
    print(printable(f"Wrote {out / 'report.html'}"))


def _other_method(method: str, bundle: Bundle, work: Path | None) -> tuple[Bundle, "OtherMethod"]:
    from cave_training.baselines.posthoc.method import load_discovery
    from cave_training.baselines.posthoc.storage import FACTS, read_discovery
    from cave_training.baselines.rivals.method import load_rival
    from cave_training.methods.plugins import load_plugin

    folder = Path(method)
    if (folder / RIVAL_FACTS).exists():
        return bundle, load_rival(folder, bundle, work)
    if ":" in folder.name and not folder.exists():
        return bundle, load_plugin(method, Model(bundle))
    inner = sorted([*folder.glob(f"*/{RIVAL_FACTS}"), *folder.glob(f"*/{FACTS}")])
    if inner and not (folder / FACTS).exists():
        raise OptionError(f"--method takes one method's folder, such as {inner[0].parent}")
    # The name that it was discovered under may since have passed to a newer built-in model.
    found_on = read_discovery(folder)[0].model["version"]
    if earlier := predecessors(bundle.manifest.version).get(found_on):
        bundle = Bundle(earlier)
        print(printable(f"{method} was discovered on {earlier.name}, so that is measured."))
    return bundle, load_discovery(folder, Model(bundle), work)


def table(
    reports: Annotated[
        list[Path], Argument(metavar="REPORT...", help="report.json files, or their folders.")
    ],
    figures: Annotated[str | None, Option(help="Only these, such as 'accuracy.*,inside'.")] = None,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV instead of Markdown.")] = False,
) -> None:
    """Merge reports into one table. Runs that differ only by seed give a mean ± deviation."""
    need_extra()
    from cave_training.evaluation.report.document import read_report
    from cave_training.evaluation.report.table import markdown, merge

    read = [read_report(path) for path in reports]
    rows = merge(read, items(figures or ""), "columns" if as_csv else "inline")
    if as_csv:
        # Only names are escaped: a negative figure must stay a number.
        named = [list(map(inert, rows[0])), *([inert(name), *rest] for name, *rest in rows[1:])]
        csv.writer(sys.stdout, lineterminator="\n").writerows(named)
    else:
        print(markdown(rows))
