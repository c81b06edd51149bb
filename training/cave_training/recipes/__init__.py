"""A recipe: every choice that training makes, from a TOML file and `--set` overrides."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from cave.bundle.manifest import Poses
from cave.errors import describe, quoted
from cave.head.matching import Payment
from cave.photos.framing import Framing
from cave.text import decode, parse_toml, version_fault
from cave_training.errors import RecipeError

RECIPE_VERSION = 1
BUILT_IN = ("dino", "appearance", "quick", "paper", "quick-1")
DEFAULT = "dino"  # on the command line; a file without a base still changes `quick`
_APPEARANCE = {  # the keys that mean something to that recipe
    *("poses", "seed", "epochs", "concepts", "background_concepts", "colour_weight", "payment"),
    *("framing", "cache_gb", "held_out", "doubt", "examples", "vocabulary", "terms", "credit"),
}

Share = Annotated[float, Field(ge=0, le=1)]
Weight = Annotated[float, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
Count = Annotated[int, Field(ge=1)]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Augmentation(_Strict):
    """How training draws views from photos."""

    placement: Literal["box", "camera"]
    balance: Share
    flip: bool
    jitter: float = Field(ge=0, le=0.5)
    grey: Share
    scenes: Share
    backgrounds: float = Field(ge=0, le=0.5)
    occluded: Share
    blanks: float = Field(0, ge=0, le=0.5)
    cutouts: float = Field(0, ge=0, le=0.5)
    renders: float = Field(0, ge=0, le=0.5)
    drawings: Share = 0


class Recipe(_Strict):
    version: Literal[1]
    seed: int = Field(0, ge=0, lt=2**32)

    fit: Literal["volumes", "appearance"] = "volumes"
    backbone: str
    train_backbone: bool
    decoder: Literal["quick", "paper"]
    dropout: float = Field(ge=0, lt=1)
    half_weights: bool

    poses: Poses = "labelled"
    volume: Literal["ellipsoid", "cuboid", "sphere", "cad"] = "ellipsoid"
    gaussians: Count
    learn_gaussians: bool = False
    symmetric: bool = False
    concepts: Count
    background_concepts: int = Field(ge=0)
    min_visibility: Share = 0.1
    split_idle: bool
    payment: Payment = "match"
    extents: dict[str, tuple[Positive, Positive, Positive]] = {}
    meshes: dict[str, str] = {}
    vocabulary: str = ""
    examples: int = Field(6, ge=0, le=20)

    epochs: Count
    batch_size: int = Field(ge=2)
    accumulate: Count
    echoes: Count = 1
    cached_views: int = Field(0, ge=0)
    cache_gb: Positive = 8
    schedule: Literal["one-cycle", "step"]
    learning_rate: Positive
    weight_decay: Weight
    settle: Share

    temperature: Positive = 0.07
    momentum: float = Field(0.9, ge=0, lt=1)
    neighbourhood: Weight = 0.08
    queue_size: Count = 2560
    queue_cells: Count = 5
    queue_weight: Positive = 0.005
    repulsion_weight: Weight = 0.1
    gaussians_per_view: Count
    concept_weight: Weight
    cell_weight: Weight
    vote_weight: Weight
    viewpoint_weight: Weight = 0
    part_weight: Weight = 0
    box_weight: Weight = 0
    colour_weight: Weight = 0.6
    cell_stride: int = Field(1, ge=1, le=4)

    held_out: float = Field(0.1, gt=0, le=0.5)
    doubt: float = Field(0.05, gt=0, le=0.5)
    credit: str = ""
    terms: str = ""

    views: Augmentation
    framing: Framing

    @model_validator(mode="after")
    def _enough_gaussians(self) -> "Recipe":
        if self.gaussians < max(self.concepts, 12):
            raise ValueError("gaussians must be at least 12, and no fewer than concepts")
        if self.fit == "appearance" and (self.poses != "none" or self.train_backbone):
            raise ValueError("the appearance recipe uses no poses, and trains no backbone")
        return self


def load_recipe(name: str = "quick", overrides: Sequence[str] = ()) -> Recipe:
    """A built-in recipe, or a file that changes one, with KEY=VALUE overrides on top."""
    if name in BUILT_IN:
        values = _read(Path(__file__).with_name(f"{name}.toml"))
        if base := values.pop("base", None):
            values = _merge(load_recipe(base).model_dump(), values)
    else:
        changes = _read(Path(name))
        base = changes.pop("base", "quick")
        if base not in BUILT_IN:
            raise RecipeError(
                f"{name}: base must be dino, appearance, quick or paper, not {quoted(base)}"
            )
        if fault := version_fault(changes.pop("version", RECIPE_VERSION), RECIPE_VERSION):
            raise RecipeError(f"{name} {fault}")
        if isinstance(meshes := changes.get("meshes"), dict):
            changes["meshes"] = {key: str(Path(name).parent / str(m)) for key, m in meshes.items()}
        if changes.get("vocabulary") not in (None, "", "built-in"):
            changes["vocabulary"] = str(Path(name).parent / str(changes["vocabulary"]))
        values = _merge(load_recipe(base).model_dump(), changes)
    return change_recipe(values, overrides)


def default_recipe(overrides: Sequence[str]) -> str:
    """Without poses it is `appearance`, unless a setting needs a decoder that is trained."""
    given: dict[str, Any] = {}
    for override in overrides:
        given = _merge(given, _parse_override(override))
    if "dinov2" in str(given.get("backbone")).lower():
        del given["backbone"]
    return "appearance" if given.get("poses") == "none" and set(given) <= _APPEARANCE else DEFAULT


def as_first_released(recipe: Recipe) -> Recipe:
    """What the same options gave while `quick` was `quick-1`."""
    return rebased(recipe, "quick", "quick-1")


def rebased(recipe: Recipe, base: str, other: str) -> Recipe:
    """The changes that `recipe` makes to the built-in `base`, made to `other` instead."""
    now, then = (load_recipe(name).model_dump() for name in (base, other))
    given = recipe.model_dump()
    kept = {k: then[k] for k in now if given[k] == now[k] and k != "poses"}
    return Recipe.model_validate(given | kept)


def change_recipe(values: dict[str, Any], overrides: Sequence[str]) -> Recipe:
    for override in overrides:
        values = _merge(values, _parse_override(override))
    try:
        return Recipe.model_validate(values)
    except ValidationError as error:
        raise RecipeError(f"bad recipe: {describe(error)}") from None


def _read(path: Path) -> dict[str, Any]:
    try:
        return parse_toml(decode(path.read_bytes()))
    except OSError as error:
        raise RecipeError(
            f"cannot read the recipe {path} ({error.strerror}): "
            "give dino, appearance, quick, paper or a TOML file"
        ) from None
    except ValueError as error:
        raise RecipeError(f"the recipe {path} is not TOML: {error}") from None


def _parse_override(text: str) -> dict[str, Any]:
    key, equals, raw = text.partition("=")
    if not equals:
        raise RecipeError(f"--set takes KEY=VALUE, not {quoted(text)}")
    value: Any
    try:
        value = parse_toml(f"value = {raw}")["value"]
    except ValueError:
        value = raw.strip()  # the shell has taken the quotes off a string
    if key.strip() == "framing.size":
        return {"framing": {"height": value, "width": value}}
    for part in reversed(key.strip().split(".", 1)):
        value = {part: value}
    return value


def _merge(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in changes.items():
        nested = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = _merge(base[key], value) if nested else value
    return merged
