"""A recipe: every choice that training makes. Each learner adds its own keys to these."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from cave.bundle.manifest import Poses
from cave.errors import UPGRADE, quoted
from cave.photos.framing import Framing
from cave.text import decode, parse_toml, version_fault
from cave_training.errors import RecipeError

RECIPE_VERSION = 1
BUILT_IN = ("dino", "evidence", "inspection", "quick", "paper")
_LISTED = ", ".join(BUILT_IN)
# These settings are the base `quick-1`, which a recipe file from the first release may name.
_FIRST_QUICK = {
    "learn_gaussians": False,
    "symmetric": False,
    "epochs": 16,
    "echoes": 1,
    "learning_rate": 3e-3,
    "viewpoint_weight": 0,
    "cell_stride": 1,
}

Values = dict[str, Any]
Share = Annotated[float, Field(ge=0, le=1)]
Weight = Annotated[float, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
Count = Annotated[int, Field(ge=1)]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Recipe(Settings):
    version: Literal[1] = 1
    fit: str
    """The learner: `volumes`, `evidence` or `inspection`."""
    seed: int = Field(0, ge=0, lt=2**32)
    backbone: str
    """A repository on Hugging Face, `NAME@REVISION`, or a folder with the same files."""
    framing: Framing
    """`framing.size` sets both of the canvas's sides."""
    poses: Poses = "none"
    """As `--poses`."""
    cache_gb: Positive = 8
    """The feature cache's bound."""
    held_out: float = Field(0.1, gt=0, le=0.5)
    """The share of training photos that calibrate a learner without folds."""
    doubt: float = Field(0.05, gt=0, le=0.5)
    """The accepted chance that under 95% of known photos keep a label. A higher one refuses
    more photos of other things."""
    examples: int = Field(6, ge=0, le=20)
    """The patches of training photos that the bundle keeps for each concept."""
    credit: str = ""
    """The data's credit, for the card."""
    terms: str = ""
    """The model's terms, for the card and every answer."""

    def without_paths(self) -> Values:
        """Return the recipe as a bundle records it, with a local backbone's name for its path."""
        folder = Path(self.backbone)
        backbone = folder.resolve().name if folder.is_dir() else self.backbone
        return self.model_dump() | {"backbone": backbone}


def built_in(name: str) -> Values:
    return _read(Path(__file__).with_name(f"{name}.toml"))


def read_file(path: Path) -> tuple[str, Values]:
    """Return the built-in recipe that a user's file names as its base, and its changes to that."""
    changes = _migrated(_read(path))
    if fault := version_fault(changes.pop("version", RECIPE_VERSION), RECIPE_VERSION):
        raise RecipeError(f"{path} {fault}")
    if (base := changes.pop("base", None)) is None:
        raise RecipeError(
            f'{path} names no base: add base = "dino" as its first line, or another of {_LISTED}. '
            'A file from before version 0.2 meant base = "quick"'
        )
    if base not in BUILT_IN:
        raise RecipeError(f"{path}: base must be one of {_LISTED}, not {quoted(base)}. {UPGRADE}")
    if isinstance(meshes := changes.get("meshes"), dict):
        changes["meshes"] = {key: str(path.parent / str(mesh)) for key, mesh in meshes.items()}
    if changes.get("marks"):
        changes["marks"] = str(path.parent / str(changes["marks"]))
    return base, changes


def _migrated(values: Values) -> Values:
    """Translate an earlier release's recipe file into the current keys."""
    if values.get("base") == "quick-1":
        values = _FIRST_QUICK | values | {"base": "quick"}
    # An empty vocabulary asked for no names from an image-text model, which is now always so.
    return {key: value for key, value in values.items() if (key, value) != ("vocabulary", "")}


def parse_overrides(overrides: Iterable[str] | Mapping[str, Any]) -> Values:
    """Parse KEY=VALUE texts, or a dictionary with the same keys, into nested recipe values."""
    values: Values = {}
    for key, value in (
        overrides.items() if isinstance(overrides, Mapping) else map(_pair, overrides)
    ):
        value = str(value) if isinstance(value, Path) else value
        if key == "framing.size":
            key, value = "framing", {"height": value, "width": value}
        for part in reversed(key.split(".", 1)):
            value = {part: value}
        values = merged(values, value)
    return values


def merged(base: Values, changes: Values) -> Values:
    values = dict(base)
    for key, value in changes.items():
        nested = isinstance(value, dict) and isinstance(base.get(key), dict)
        values[key] = merged(base[key], value) if nested else value
    return values


def _read(path: Path) -> Values:
    try:
        return parse_toml(decode(path.read_bytes()))
    except OSError as error:
        raise RecipeError(
            f"cannot read the recipe {path} ({error.strerror}): give {_LISTED} or a TOML file. "
            + UPGRADE
        ) from None
    except ValueError as error:
        raise RecipeError(f"the recipe {path} is not TOML: {error}") from None


def _pair(text: str) -> tuple[str, Any]:
    key, equals, raw = text.partition("=")
    if not equals:
        raise RecipeError(f"--set takes KEY=VALUE, not {quoted(text)}")
    try:
        return key.strip(), parse_toml(f"value = {raw}")["value"]
    except ValueError:
        return key.strip(), raw.strip()  # The shell has taken the quotes off a string.
