"""`cave-train rivals`: give each rival the same views and the same search, and keep its best."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import torch

from cave.bundle.reading import Bundle
from cave.errors import OptionError, quoted
from cave.progress import say, track
from cave_research.options import RivalOptions
from cave_research.rivals.base import CachedViews, Rival
from cave_research.rivals.lf_cbm import Phrasebook
from cave_research.rivals.method import RIVALS, Attempt, Facts, write_rival
from cave_research.rivals.views import Frozen, draw
from cave_training.data.dataset import HELD_OUT, TRAIN, VAL
from cave_training.data.source import Source
from cave_training.errors import DataError
from cave_training.features.devices import best_device
from cave_training.geometry.shapes import SHAPES
from cave_training.geometry.volumes import disc
from cave_training.learners.registry import DEFAULT
from cave_training.learners.volumes.learner import Volumes
from cave_training.learners.volumes.recipe import VolumesRecipe
from cave_training.learners.volumes.views import ViewSampler
from cave_training.recipes import built_in, merged

FOLD_SHARE = 0.2  # the search's views, for each one that is learnt from


def fit_rivals(
    bundle: Bundle,
    data: Source,
    out: Path,
    methods: Sequence[str],
    options: RivalOptions,
    phrases: Path | None = None,
    work: Path | None = None,
) -> Iterator[Facts]:
    """Fit each of `methods`, write it to a folder of its name under `out`, and yield its facts."""
    if unknown := [name for name in methods if name not in RIVALS]:
        raise OptionError(f"--methods has {quoted(unknown[0])}: give some of {', '.join(RIVALS)}")
    manifest = bundle.manifest
    if len(manifest.classes) < 2:
        raise OptionError(f"{manifest.name} has one class, and a rival needs two to tell apart")
    frozen = Frozen(bundle, work)
    learning, searching = _samplers(bundle, data, frozen.stride, work)
    book = _phrasebook(phrases, manifest.classes) if "lf-cbm" in methods else None
    twins = "pip-net" in methods
    views = draw(learning, options.views, frozen, twins, book.embed if book else None)
    if missing := set(range(len(manifest.classes))) - set(views.labels.tolist()):
        raise DataError(f"no view shows {quoted(manifest.classes[min(missing)])}: raise --views")
    fold = draw(searching, round(FOLD_SHARE * options.views), frozen)
    shown: list[str] = []
    if book and views.guides is not None:
        shown, views.guides = book.guides(views.guides)

    for name in methods:
        facts = Facts(
            method=name,
            options=options,
            model={"name": manifest.name, "version": manifest.version},
            data=learning.dataset.fingerprint()[:6],
            channels=views.cells.shape[2],
            classes=manifest.classes,
            phrases=shown if name == "lf-cbm" else [],
            knob=RIVALS[name].KNOB,
            search=[],
        )
        heads = {}
        for setting in track(RIVALS[name].TRIED, f"Fitting {name}"):
            torch.manual_seed(options.seed)
            head = heads[setting] = facts.new_head().to(best_device())
            head.fit(views, options.epochs, setting)
            facts.search.append(Attempt(setting=setting, accuracy=accuracy(head, fold)))
        write_rival(out / name, facts, heads[facts.chosen.setting])
        yield facts


@torch.no_grad()
def accuracy(head: Rival, views: CachedViews) -> float:
    answers = [head(b.cells, b.counted).argmax(dim=1).cpu() for b in views.batches(head.device)]
    return float((torch.cat(answers) == views.labels).float().mean())


def _phrasebook(file: Path | None, classes: Sequence[str]) -> Phrasebook:
    if not file and (others := [name for name in classes if name.casefold() not in SHAPES]):
        warning = f"LF-CBM's built-in phrases are for Pascal3D+, and not for {quoted(others[0])}"
        say(f"{warning}. For a fair comparison, give --phrases FILE.")
    return Phrasebook(file, classes)


def _samplers(
    bundle: Bundle, data: Source, stride: int, work: Path | None
) -> tuple[ViewSampler, ViewSampler]:
    """Return view samplers of the photos that fitted the model, and of those that it held out.

    Both come from the `train` split.
    """
    manifest = bundle.manifest
    # Another learner draws views of its own, so then the default recipe's stand in.
    stored = {k: v for k, v in manifest.recipe.items() if k in VolumesRecipe.model_fields}
    values = stored if bundle.volumes else merged(built_in(DEFAULT), stored | {"epochs": 1})
    # Labels of parts change no pixel, and are slow to draw.
    own = {"meshes": {}, "part_weight": 0, "vote_weight": 1, "framing": manifest.framing}
    recipe, shapes = VolumesRecipe.model_validate(values | own), bundle.volumes
    flat = disc(recipe.gaussians)
    volumes = {name: shapes[name].shape if name in shapes else flat for name in manifest.classes}
    training = Volumes(recipe, work).on_shapes(data, manifest.classes, volumes)
    say(training.census())
    fold = training.dataset.moved(lambda photo: TRAIN if photo.split == HELD_OUT else VAL)
    if not fold.objects_in(TRAIN):
        raise DataError("there are too few training photos to hold any out for the search")
    fitting, searching = (
        ViewSampler(each, list(volumes.values()), recipe, stride)
        for each in (training.dataset, fold)
    )
    return fitting, searching
