"""The learners by name, and the choice of one from a recipe and its changes."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple, TypeVar

from pydantic import ValidationError

from cave.errors import UPGRADE, describe, quoted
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
_LEARNERS: dict[str, str | type[Learner[Any]]] = {  # These are named, as imports are slow.
    "volumes": "cave_training.learners.volumes.learner:Volumes",
    "evidence": "cave_training.learners.evidence.learner:Evidence",
    "inspection": "cave_training.learners.inspection.learner:Inspection",
}


class Choice(NamedTuple):
    recipe: Recipe
    reason: str

    def __str__(self) -> str:
        recipe = self.recipe
        return f"The learner is {recipe.fit}, and the backbone is {recipe.backbone}: {self.reason}."


def register(learner: Kind) -> Kind:
    """Register a learner. Its name is then a recipe too, with its settings' defaults."""
    _LEARNERS[learner.Settings.model_fields["fit"].default] = learner
    return learner


def learner_class(name: object) -> type[Learner[Any]]:
    if not (found := _LEARNERS.get(str(name))):
        raise RecipeError(f"there is no learner {quoted(name)}, only {', '.join(_LEARNERS)}")
    return resolve_name(found) if isinstance(found, str) else found


def load_recipe(name: str | Path | None = None, overrides: Overrides = ()) -> Any:
    """Load a built-in recipe, or a file that changes one, and apply the `overrides`."""
    return choose(name, parse_overrides(overrides)).recipe


def choose(name: str | Path | None, changes: Values, posed: bool = True) -> Choice:
    """Pick the recipe. Without a `name`, `normal`, `poses` and whether the data is `posed` do."""
    if "normal" in changes and name in (None, "evidence"):
        base, reason = "inspection", "--normal selects the recipe inspection"
    elif name is None and changes.get("poses") == "none":
        base, reason = "evidence", "--poses none selects the recipe evidence"
    elif name is None and not posed:
        base, reason = (
            "evidence",
            "most objects have no viewpoint, which selects the recipe evidence",
        )
    elif name is None:
        base, reason = DEFAULT, f"{DEFAULT} is the default recipe"
    elif name in BUILT_IN or name in _LEARNERS:
        base, reason = str(name), f"the recipe is {name}"
    else:
        base, own = read_file(Path(name))
        changes, reason = merged(own, changes), f"{name} changes the recipe {base}"
    if mine := [key for key in ("fit", "backbone") if key in changes]:
        reason += f", and you set {' and '.join(mine)}"
    return Choice(validated(merged(_values(base), changes)), reason)


def validated(values: Values, learner: type[Learner[Any]] | None = None) -> Recipe:
    """Check the `values` as the settings of `learner`, or of the one that they name."""
    name = values.get("fit", "volumes")
    try:
        return (learner or learner_class(name)).Settings.model_validate(values)
    except ValidationError as error:
        unknown = [fault["loc"] for fault in error.errors() if fault["type"] == "extra_forbidden"]
        if not unknown:
            raise RecipeError(f"bad recipe: {describe(error)}") from None
    # Pydantic puts a type's name into the path of a key that may have several types.
    key = [str(part) for part in unknown[0][:1] + unknown[0][1:][-1:]]
    others = [recipe for recipe in BUILT_IN if _has_key(recipe, key)]
    elsewhere = f"see docs/reference/recipes.md. {UPGRADE}"
    remedy = f"use --recipe {' or '.join(others)}" if others else elsewhere
    raise RecipeError(
        f"the {name} learner has no key {quoted('.'.join(key))}: remove it, or {remedy}"
    )


def _has_key(recipe: str, key: list[str]) -> bool:
    values = validated(built_in(recipe)).model_dump()
    for part in key:
        if not (isinstance(values, dict) and part in values):
            return False
        values = values[part]
    return True


def _values(name: str) -> Values:
    if name in BUILT_IN:
        return built_in(name)
    try:
        return learner_class(name).Settings.model_validate({}).model_dump()
    except ValidationError:
        raise RecipeError(
            f"{name} is a learner, and no recipe: give {', '.join(BUILT_IN)}"
        ) from None
