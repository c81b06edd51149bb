"""`discover`."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import ValidationError
from typer import Option

import cave
from cave.errors import describe
from cave.terminal import printable, progress_bars
from cave_training.commands import common
from cave_training.data.source import Source
from cave_training.folders import discovery_folder


def discover(
    data: common.Data,
    out: Annotated[Path, Option(help="The folder for the concepts and their pages.")],
    method: Annotated[str, Option(help="hu-mcd, ace, craft, ice, mcd or pcx.")] = "hu-mcd",
    model: Annotated[
        str | None, Option(help="The bundle to explain; the built-in model by default.")
    ] = None,
    classifier: Annotated[
        Path | None, Option(help="hu-mcd and ace: your own ResNet, as a .safetensors file.")
    ] = None,
    classes: Annotated[str, Option(help="Only these classes, separated by commas.")] = "",
    sample: Annotated[int, Option(help="Training objects of each class; 0 is all.")] = 400,
    concepts: Annotated[int, Option(help="For each class; hu-mcd chooses its own.")] = 20,
    masking: Annotated[str, Option(help="hu-mcd: input, colour or crop.")] = "input",
    min_size: Annotated[int, Option(help="hu-mcd: a concept has more segments than this.")] = 50,
    sam: Annotated[str, Option(help="On the hub, or a folder.")] = "facebook/sam-vit-base",
    sam_size: Annotated[int, Option(help="The side that SAM reads; 448 suits a CPU.")] = 1024,
    sam_points: Annotated[int, Option(help="Prompts along each side of a photo.")] = 16,
    seed: Annotated[int, Option(help="For samples and clustering.")] = 0,
    work: common.Work = None,
    subset: common.Subset = None,
    skip_bad: common.SkipBad = False,
    force: common.Force = False,
    layout: common.LayoutName = None,
) -> None:
    """Find concepts with a post-hoc method. `evaluate --method OUT` then measures them."""
    if (out / "manifest.json").exists():  # both have a concepts.safetensors
        raise cave.OptionError(f"{out} holds a model: name another folder for --out")
    discovery_folder(out, classifier).check(force, [data])
    common.need_extra()
    import torch

    from cave_training.baselines.posthoc import runner
    from cave_training.baselines.posthoc.storage import Options

    given: dict[str, Any] = {"method": method, "classes": common.items(classes), "seed": seed}
    given |= {"sample": sample, "concepts": concepts, "masking": masking, "min_size": min_size}
    try:
        options = Options(**given, sam=sam, sam_size=sam_size, sam_points=sam_points)
    except ValidationError as error:
        raise cave.OptionError(describe(error)) from None
    loaded = cave.load(model, threads=torch.get_num_threads())
    source = Source(data, subset, None, skip_bad, layout)
    with progress_bars() as progress:
        found = runner.discover(loaded, source, out, options, progress, classifier, work)
    for name, facts in found.classes.items():
        counts = (len(facts.concepts), "concept"), (facts.photos, "photo")
        line = f"{name}: " + " from ".join(f"{n} {word}{'s' * (n != 1)}" for n, word in counts)
        if facts.completeness is not None:
            line += f"; {facts.clusters} clusters, completeness {facts.completeness:.2f}"
        print(printable(line))
    print(printable(f"Wrote {out / 'index.html'}"))
