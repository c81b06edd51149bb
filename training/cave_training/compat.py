"""All that training does only for the sake of earlier releases."""

import hashlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic_core import to_json

from cave.bundle.manifest import Manifest
from cave.progress import say
from cave_training.data.dataset import Dataset
from cave_training.errors import RecipeError
from cave_training.folders import work_file
from cave_training.recipes import Recipe, Values, built_in, merged

FILE_BASE = "quick"  # of a recipe file that names none, since that was once the default
# While one recipe had every learner's keys: those that named a checkpoint, in their order.
_FITTED_KEYS = """version seed fit backbone train_backbone decoder dropout half_weights poses volume
gaussians learn_gaussians symmetric concepts background_concepts min_visibility payment extents
meshes epochs batch_size accumulate echoes cached_views cache_gb schedule learning_rate weight_decay
settle temperature momentum neighbourhood queue_size queue_cells queue_weight repulsion_weight
gaussians_per_view concept_weight cell_weight vote_weight viewpoint_weight part_weight box_weight
colour_weight cell_stride held_out views framing""".split()  # noqa: SIM905


def without_unread_keys(values: Values, kind: type[Recipe]) -> Values:
    """Those two learners once shared a recipe, so each still accepts the other's keys."""
    if values.get("fit", "volumes") not in ("volumes", "appearance"):
        return values
    shared = {*_FITTED_KEYS, "split_idle"}
    return {k: v for k, v in values.items() if k in kind.model_fields or k not in shared}


def released_checkpoint(work: Path | None, dataset: Dataset, recipe: Recipe) -> Path:
    """Its name covered the paths of masks, meshes and backbones, and not their contents."""
    values, parts = recipe.model_dump(exclude_defaults=True), ""
    values["version"] = 1
    if values.get("part_weight") or values["views"].get("renders"):
        facts = [
            ([(p.name, p.box, p.value) for p in o.parts], o.keypoints) for o in dataset.objects
        ]
        parts = hashlib.sha256(repr(facts).encode()).hexdigest()
    else:
        values.pop("meshes", None)
    fitted = to_json({key: values[key] for key in _FITTED_KEYS if key in values}).decode()
    return work_file(work, fitted + dataset.fingerprint() + parts, ".pt")


def point_to_earlier_runs(
    work: Path | None,
    dataset: Dataset,
    recipe: Recipe,
    changes: Values,
    load: Callable[[Values], Recipe],
) -> None:
    """The same `changes` once applied to another recipe, and may have left a checkpoint of that."""
    for name in "quick", "quick-1":
        with suppress(RecipeError):
            then = load(merged(built_in(name), changes))
            if then != recipe and (earlier := released_checkpoint(work, dataset, then)).exists():
                advice = (
                    f'To finish it instead, use --recipe {name}, or base = "{name}" in your file.'
                )
                return say(f"{earlier} is from an earlier recipe. {advice}")


def adopt(released: Path, path: Path, inputs: Iterable[Path]) -> None:
    """Give a released file today's name, unless one of its `inputs` has changed since."""
    if path.exists() or not released.exists():
        return
    if newer := [file for file in inputs if file.stat().st_mtime > released.stat().st_mtime]:
        advice = f"To use it anyway, stop this run and rename it to {path.name}."
        say(f"{released} is older than {newer[0]}, so it is not used. {advice}")
    else:
        released.rename(path)


def upgraded_checkpoint(content: dict[str, Any], trained: list[str]) -> dict[str, Any]:
    """Version 1 also trained the linear classifier. `trained` names today's parameters."""
    if content["version"] != 1:
        return content
    first = sum(not name.startswith("box_loss.") for name in trained)  # its two came before those
    optimiser = content["optimiser"]
    kept = {n: state for n, state in optimiser["state"].items() if n not in (first, first + 1)}
    optimiser["state"] = {n - 2 * (n > first): state for n, state in kept.items()}
    optimiser["param_groups"][0]["params"] = list(range(len(trained)))
    model = {name: v for name, v in content["learner"].items() if not name.startswith("baseline.")}
    return content | {"version": 2, "learner": model}


def skip_random_numbers(channels: int, classes: int) -> None:
    """Those that once started the linear classifier, so that a seed gives the same model."""
    import torch

    torch.nn.Linear(channels, classes)


def as_split_by(manifest: Manifest, dataset: Dataset) -> Dataset | None:
    """A bundle of format 1 lists no photos, but knows its very data by a fingerprint."""
    if manifest.data.get("fingerprint") != dataset.fingerprint()[:16]:
        return None
    return dataset.for_training(manifest.recipe["held_out"], manifest.recipe["seed"])
