"""The learners by name, and the choice of one from a recipe and its changes."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple, TypeVar

from pydantic import ValidationError

from cave.bundle.manifest import Manifest
from cave.errors import describe, quoted
from cave_training import compat
from cave_training.errors import RecipeError
from cave_training.learners.base import Learner
from cave_training.recipes import (
    BUILT_IN,
    Recipe,
    Values,
    built_in,
    merged,
    parse_overrides,
    read_file,
)

Kind = TypeVar("Kind", bound=type[Learner[Any]])
Overrides = Iterable[str] | Mapping[str, Any]

DEFAULT = "dino"
WITHOUT_POSES = ("evidence", "appearance")  # the first that has all the keys that were set is taken
_LEARNERS: dict[str, str | type[Learner[Any]]] = {  # ours are slow to import
    "volumes": "cave_training.learners.volumes.learner:Volumes",
    "evidence": "cave_training.learners.evidence.learner:Evidence",
    "inspection": "cave_training.learners.inspection.learner:Inspection",
    "appearance": "cave_training.learners.appearance.learner:Appearance",
}


class Choice(NamedTuple):
    recipe: Recipe
    changes: Values  # to the built-in recipe
    reason: str

    def __str__(self) -> str:
        recipe = self.recipe
        return f"The learner is {recipe.fit}, and the backbone is {recipe.backbone}: {self.reason}."


def register(learner: Kind) -> Kind:
    """Its name is then a recipe too, with its settings' defaults."""
    _LEARNERS[learner.Settings.model_fields["fit"].default] = learner
    return learner


def learner_class(name: object) -> type[Learner[Any]]:
    if not (found := _LEARNERS.get(str(name))):
        raise RecipeError(f"there is no learner {quoted(name)}, only {', '.join(_LEARNERS)}")
    return resolve_name(found) if isinstance(found, str) else found


def learner_of(manifest: Manifest, changes: Values | None = None, **options: Any) -> Learner[Any]:
    """The one that made a bundle."""
    # The bundle has the names of its meshes' and its words' files, but not their places.
    stored = {k: v for k, v in manifest.recipe.items() if k not in ("meshes", "vocabulary")}
    recipe = validated(merged(stored | {"framing": manifest.framing.model_dump()}, changes or {}))
    return learner_class(recipe.fit)(recipe, **options)


def load_recipe(name: str | Path | None = None, overrides: Overrides = ()) -> Any:
    """A built-in recipe, or a file that changes one, with `overrides` on top."""
    return choose(name, parse_overrides(overrides)).recipe


def choose(name: str | Path | None, changes: Values) -> Choice:
    if "normal" in changes and name in (None, "evidence"):
        base, reason = "inspection", "--normal selects the recipe inspection"
    elif name is None:
        base, reason = _default(changes)
    elif name in BUILT_IN or name in _LEARNERS:
        base, reason = str(name), f"the recipe is {name}"
    else:
        named, own = read_file(Path(name))
        base, changes = named or compat.FILE_BASE, merged(own, changes)
        reason = f"{name} changes the recipe {base}"
        reason += "" if named else f', as it names no base, such as base = "{DEFAULT}"'
    if mine := [key for key in ("fit", "backbone") if key in changes]:
        reason += f", and you set {' and '.join(mine)}"
    return Choice(validated(merged(_values(base), changes)), changes, reason)


def validated(values: Values) -> Recipe:
    kind = learner_class(values.get("fit", "volumes")).Settings
    try:
        return kind.model_validate(compat.without_unread_keys(values, kind))
    except ValidationError as error:
        raise RecipeError(f"bad recipe: {describe(error)}") from None


def _values(name: str) -> Values:
    if name in BUILT_IN:
        return built_in(name)
    return learner_class(name).Settings.model_validate({}).model_dump()


def _default(changes: Values) -> tuple[str, str]:
    if changes.get("poses") != "none":
        return DEFAULT, f"{DEFAULT} is the default recipe"
    from cave_training.backbones.registry import reads_patches

    why = ""
    for name in WITHOUT_POSES:
        lacks = _lacking(validated(_values(name)).model_dump(), changes)
        if "backbone" in changes and not reads_patches(str(changes["backbone"])):
            lacks.append("use for that backbone")
        if changes.get("fit", name) != name:
            continue
        if not lacks:
            return name, f"--poses none selects the recipe {name}{why and ', since '}{why}"
        why = why or f"{name} has no {lacks[0]}"
    return DEFAULT, f"--poses none selects the recipe {DEFAULT}, since {why or 'you set fit'}"


def _lacking(known: Values, changes: Values) -> list[str]:
    """The keys of `changes` that are not `known`."""
    lacks = [key for key in changes if key not in known]
    for key in changes.keys() & known.keys():
        if isinstance(changes[key], dict) and isinstance(known[key], dict):
            lacks += [f"{key}.{inner}" for inner in _lacking(known[key], changes[key])]
    return lacks
