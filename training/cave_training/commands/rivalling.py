"""`rivals`."""

import shlex
from pathlib import Path
from typing import Annotated

from pydantic import ValidationError
from typer import Option

from cave.bundle.reading import Bundle, locate
from cave.errors import OptionError, describe
from cave.terminal import printable, progress_bars
from cave_training.commands import common
from cave_training.data.source import Source
from cave_training.folders import rival_folder


def rivals(
    model: common.ModelName,
    data: common.Data,
    out: Annotated[Path, Option(help="Each method gets a folder in it.")],
    methods: Annotated[
        str, Option(help="Separated by commas.")
    ] = "protopnet,tesnet,pip-net,mgproto,lf-cbm",
    views: Annotated[int, Option(help="How many of the model's training views.")] = 3000,
    epochs: Annotated[int, Option(help="Passes over those views.")] = 10,
    concepts: Annotated[int, Option(help="Prototypes for each class.")] = 20,
    phrases: Annotated[
        Path | None, Option(help="lf-cbm: a phrase on each line; by default for Pascal3D+.")
    ] = None,
    seed: Annotated[int, Option(help="For the heads' first weights, and the batches.")] = 0,
    work: common.Work = None,
    subset: common.Subset = None,
    skip_bad: common.SkipBad = False,
    force: common.Force = False,
    layout: common.LayoutName = None,
    background: common.Backgrounds = None,
) -> None:
    """Train other interpretable classifiers on MODEL's backbone, and on the DATA that it learnt."""
    bundle, names = Bundle(locate(model)), list(dict.fromkeys(common.items(methods.lower())))
    if not names:
        raise OptionError("--methods is empty: name one, or leave the option out")
    for name in names:
        rival_folder(out / name).check(force, [data])
    common.need_extra()
    from cave_training.baselines.rivals.runner import fit_rivals
    from cave_training.baselines.rivals.storage import Options

    try:
        options = Options(views=views, epochs=epochs, concepts=concepts, seed=seed)
    except ValidationError as error:
        raise OptionError(describe(error)) from None
    source = Source(data, subset, None, skip_bad, layout, tuple(background or ()))
    with progress_bars() as progress:
        for facts in fit_rivals(bundle, source, out, names, options, progress, phrases, work):
            tried = ", ".join(f"{each.accuracy:.1%} at {each.setting:g}" for each in facts.search)
            kept = f"{out / facts.method} has the {facts.knob} {facts.chosen.setting:g}"
            print(printable(f"{kept}. Held-out accuracy was {tried}."), flush=True)
    command = ["cave-train", "evaluate", model, str(data), *source.flags()]
    command += ["--method", str(out / names[0]), "--out", f"reports/{names[0]}"]
    print(printable(f"Measure one with: {shlex.join(command)}"))
