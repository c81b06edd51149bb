"""The stages in their order: read the data, have a learner fit it, and export the bundle."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from cave.bundle.names import read_names_file, read_renames
from cave.bundle.network import StoredNetwork
from cave.bundle.reading import Bundle
from cave.bundle.writing import check_target
from cave.errors import OptionError
from cave.outputs.staging import check_writable
from cave.progress import say
from cave_training.data.reader import read_dataset
from cave_training.data.source import Source
from cave_training.data.training_photos import TrainingPhotos
from cave_training.features import ranks
from cave_training.features.backbones.registry import servable
from cave_training.features.devices import gpu_memory
from cave_training.folders import work_folder
from cave_training.geometry.poses import DEFAULT_ESTIMATOR
from cave_training.learners.base import Fitted, Learner
from cave_training.learners.registry import choose, learner_class
from cave_training.learners.training_set import TrainingSet
from cave_training.packaging.assembly import drafted, repaint, write
from cave_training.packaging.renaming import carried
from cave_training.recipes import Values


def fit(
    source: Source,
    name: str | Path | None,
    changes: Values,
    work: Path | None,
    estimator: str,
    editable: bool = False,
) -> tuple[Fitted, Learner[Any], TrainingSet] | None:
    """Train by the recipe `name`. Of several processes, only the first gets a result.

    The model must be `editable` if a log of decisions is to be made on it.
    """
    posed = True
    if not (name or {"poses", "normal"} & changes.keys()) and estimator == DEFAULT_ESTIMATOR:
        source = replace(source, read=(dataset := read_dataset(source)))
        posed = 2 * sum(bool(item.pose) for item in dataset.objects) > len(dataset.objects)
    choice = choose(name, changes, posed)
    if editable and choice.recipe.fit not in ("evidence", "inspection"):
        raise OptionError(
            f"--decisions cannot go with the {choice.recipe.fit} learner: add --poses none"
        )
    learner = learner_class(choice.recipe.fit)(choice.recipe, work, estimator)
    with ranks.together(), gpu_memory():
        if not (learner.distributed or ranks.is_first()):
            return None
        # These checks come first, so that a mistake shows before the long work.
        data, recipe = learner.prepare(source), learner.recipe
        framing = servable(recipe.backbone, recipe.framing)
        check_writable(work_folder(learner.work) / "features" / "views")
        say(str(choice))
        say(data.census())
        if framing != recipe.framing:
            say(f"The canvas is {framing.width}×{framing.height}, so that it holds whole patches")
        framing = framing.model_copy(update={"levels": framing.levels or data.dataset.levels})
        learner.recipe = recipe.model_copy(update={"framing": framing})
        fitted = learner.fit(data)
    return (fitted, learner, data) if fitted else None


def rebuild(
    bundle: Bundle, learner: Learner[Any], source: Source, out: Path, force: bool, extract: bool
) -> None:
    """Paint a bundle's atlas again; with `extract`, find and calibrate its concepts first."""
    if extract and bundle.manifest.edits:
        raise OptionError("new concepts would undo this model's edits: start from the unedited one")
    names_file = None
    if not extract and read_renames(bundle.folder):
        names_file = read_names_file(bundle.folder)
    check_target(out, force, names_file == read_names_file(out))
    data, seen = learner.prepare(source, bundle), TrainingPhotos.by(bundle)
    data.facts.update({k: v for k, v in bundle.manifest.data.items() if k == "imported_from"})
    if seen:  # Otherwise an added class would be measured on the photos that it learnt from.
        data = replace(data, dataset=seen.restore(data.dataset))
    say(data.census())
    if not extract:
        return repaint(bundle, learner, data, out, force, names_file)
    head = learner.extract_concepts(bundle, data)
    fitted = Fitted(StoredNetwork.of(bundle), head, bundle.baseline(), bundle.volumes)
    draft = drafted(fitted, learner, data)
    renames = carried(bundle, draft.head, draft.pages)
    draft = replace(draft, renames=renames, seen=TrainingPhotos.of(data.dataset) | seen)
    write(draft, learner, data.dataset, out, force)
