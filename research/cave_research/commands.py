"""The commands that this package adds to `cave-train`."""

import csv
import shlex
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cave import Model, OptionError, load
from cave.bundle.writing import check_target
from cave.schema import Typed
from cave.tables import inert
from cave.terminal import printable
from cave_research.folders import discovery_folder, rival_folder
from cave_research.options import DiscoveryOptions, RivalOptions
from cave_training import arguments as args
from cave_training.api import Data, bundle_of
from cave_training.arguments import Flag, Items, Several, call
from cave_training.geometry.poses import DEFAULT_ESTIMATOR
from cave_training.stages import CARD_KEYS, only_keys


@call()
def import_novum(
    checkpoint: Annotated[Path, Argument(help="A checkpoint from the authors' release.")],
    data: Data,
    volumes: Annotated[Path, Option(help="The folder with its <class>/01.off volumes.")],
    out: args.NewBundle,
    estimator: args.EstimatorName = DEFAULT_ESTIMATOR,
    set: args.Overrides = (),
    force: args.Force = False,
) -> Model:
    """Turn one of the authors' checkpoints into a bundle."""
    changes = only_keys(
        set, "concepts", "min_visibility", "seed", "held_out", "framing", *CARD_KEYS
    )
    check_target(out, force)
    from cave_research import novum
    from cave_training.learners.registry import load_recipe
    from cave_training.learners.volumes.learner import Volumes
    from cave_training.packaging.assembly import drafted, write

    learner = Volumes(load_recipe("paper", changes), estimator=str(estimator))
    fitted, training = novum.import_novum(checkpoint, data, volumes, learner)
    write(drafted(fitted, learner, training), learner, training.dataset, out, force)
    return load(out)


@call("background")
def discover(
    data: Data,
    out: Annotated[Path, Option(help="The folder for the concepts and their pages.")],
    options: DiscoveryOptions,
    model: Annotated[
        str | None, Option(help="The bundle to explain; the built-in model by default.")
    ] = None,
    classifier: Annotated[
        Path | None, Option(help="hu-mcd and ace: your own ResNet, as a .safetensors file.")
    ] = None,
    work: args.Work = None,
    force: args.Force = False,
) -> None:
    """Find concepts with a post-hoc method. `evaluate --method OUT` then measures them."""
    if (out / "manifest.json").exists():  # A discovery would replace its concepts.safetensors.
        raise OptionError(f"{out} holds a model: name another folder for --out")
    discovery_folder(out, classifier).check(force, [data.path])
    import torch

    from cave_research.posthoc import runner

    loaded = load(model, threads=torch.get_num_threads())
    for name, facts in runner.discover(
        loaded, data, out, options, classifier, work
    ).classes.items():
        counts = (len(facts.concepts), "concept"), (facts.photos, "photo")
        line = f"{name}: " + " from ".join(f"{n} {word}{'s' * (n != 1)}" for n, word in counts)
        if facts.completeness is not None:
            line += f"; {facts.clusters} clusters, completeness {facts.completeness:.2f}"
        print(printable(line))
    print(printable(f"Wrote {out / 'index.html'}"))


@call()
def rivals(
    model: args.ModelName,
    data: Data,
    out: Annotated[Path, Option(help="Each method gets a folder in it.")],
    options: RivalOptions,
    methods: Annotated[Items[str], Option(help="Separated by commas.")] = (
        "protopnet",
        "tesnet",
        "pip-net",
        "mgproto",
        "lf-cbm",
    ),
    phrases: Annotated[
        Path | None, Option(help="lf-cbm: a phrase on each line; by default for Pascal3D+.")
    ] = None,
    work: args.Work = None,
    force: args.Force = False,
) -> None:
    """Train other interpretable classifiers on MODEL's backbone, and on the DATA that it learnt."""
    bundle, names = bundle_of(model), list(dict.fromkeys(map(str.lower, methods)))
    if not names:
        raise OptionError("--methods is empty: name one, or leave the option out")
    for name in names:
        rival_folder(out / name).check(force, [data.path])
    from cave_research.rivals.runner import fit_rivals

    for facts in fit_rivals(bundle, data, out, names, options, phrases, work):
        tried = ", ".join(f"{each.accuracy:.1%} at {each.setting:g}" for each in facts.search)
        kept = f"{out / facts.method} has the {facts.knob} {facts.chosen.setting:g}"
        print(printable(f"{kept}. Held-out accuracy was {tried}."), flush=True)
    command = ["cave-train", "evaluate", str(model), str(data.path), *data.flags()]
    command += ["--method", str(out / names[0]), "--out", f"reports/{names[0]}"]
    print(printable(f"Measure one with: {shlex.join(command)}"))


@call()
def table(
    reports: Annotated[
        Several[Path],
        Typed(list[str]),
        Argument(metavar="REPORT...", help="report.json files, or their folders."),
    ],
    figures: Annotated[Items[str], Option(help="Only these, such as 'accuracy.*,inside'.")] = (),
    as_csv: Annotated[Flag, Option(help="Print CSV instead of Markdown.")] = False,
) -> None:
    """Merge reports into one table. Runs that differ only by seed give a mean ± deviation."""
    from cave_research.table import merge
    from cave_training.evaluation.figures import markdown
    from cave_training.evaluation.report.document import read_report

    rows = merge(list(map(read_report, reports)), figures, "columns" if as_csv else "inline")
    if as_csv:
        # Only names are escaped: a negative figure must stay a number.
        named = [list(map(inert, rows[0])), *([inert(name), *rest] for name, *rest in rows[1:])]
        csv.writer(sys.stdout, lineterminator="\n").writerows(named)
    else:
        print(markdown(rows))
