"""`manifest.json`, and the names of the files beside it. docs/bundle.md describes them all."""

import hashlib
import json
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from cave.bundle.backbone import HubWeights
from cave.errors import BundleError, describe, quoted
from cave.extractor.convolutional import GRAPH
from cave.head.base import Rule
from cave.head.calibration import Calibration
from cave.photos.framing import Framing
from cave.photos.tiling import TiledFraming

FORMAT = 4

MANIFEST = "manifest.json"
WEIGHTS = "weights.safetensors"
BACKBONE = "backbone.safetensors"  # only in a packed bundle
VOLUMES = "volumes.safetensors"  # only if a class has one
CONCEPTS = "concepts.safetensors"
BASELINE = "baseline.safetensors"  # only with a frozen backbone
PHOTOS = "photos.safetensors"  # the hashes of the photos that it was made from
SCORES = "scores.safetensors"  # the calibration photos' scores, for decisions
KNOWN = "known.safetensors"  # an input and its right answer, by which a device is checked
FEATURES = "features.safetensors"  # its photos' features, from which an edit fits it again
DECISIONS = "decisions.json"  # the log of its edits
LESSONS = "lessons"  # a folder with copies of the photos that those edits need
CARD = "MODEL_CARD.md"

Poses = Literal["labelled", "estimated", "none"]  # where training's viewpoints came from


class Usual(BaseModel):
    """How the model answered the photos of its classes that calibrated it."""

    confidence: float  # the mean
    recognition: float  # the mean score
    unlabelled: float  # the share that got no label


class Manifest(BaseModel):
    model_config = ConfigDict(frozen=True)

    format: Literal[1, 2, 3, 4] = 4
    name: str
    terms: str
    classes: list[str] = Field(min_length=1)
    architecture: dict[str, Any]
    backbone: HubWeights | None
    framing: TiledFraming | Framing
    calibration: Calibration
    threshold_basis: str = "It was set on held-out photos, so that 95% of new ones keep a label."
    usual: Usual | None = None
    payment: Rule = "match"
    normal: str | None = None  # the class that is the absence of the others
    poses: Poses = "labelled"  # with none, any volumes are flat
    recipe: dict[str, Any]
    data: dict[str, Any]
    figures: dict[str, Any]
    edits: list[str] = []  # what `cave-train edit` has changed, each in a sentence
    warnings: list[str] = []  # how training found the model poor, likewise
    renderer: int  # the version of the code that drew the atlas's renders
    files: dict[str, str] = {}  # path to SHA-256

    @property
    def version(self) -> str:
        """A hash of all that determines an answer. Names, renders and packing do not change it."""
        deciding: list[object] = [
            self.classes,
            self.backbone and self.backbone.sha256,
            # Defaults are left out, so that a field added later keeps old versions as they are.
            self.framing.model_dump(exclude_defaults=True),
            self.calibration.model_dump(exclude_defaults=True),
            [self.files.get(name) for name in (GRAPH, WEIGHTS, VOLUMES, CONCEPTS)],
        ]
        if self.format > 1:
            deciding += [self.architecture, self.payment]
        if SCORES in self.files:
            deciding.append(self.files[SCORES])
        return _digest(deciding)

    @property
    def atlas_version(self) -> str:
        """A hash of all that determines a mesh's render."""
        atlas = {name: sha for name, sha in self.files.items() if name.startswith("atlas/")}
        return _digest([self.version, atlas])


class Files:
    """A bundle's files, each checked against the manifest as it is read."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.manifest = folder, read_manifest(folder)

    def read(self, name: str) -> bytes:
        path = self.folder / name
        if name not in self.manifest.files or ".." in Path(name).parts or Path(name).anchor:
            raise damaged(self.folder / MANIFEST, f"it must list {quoted(name)} properly")
        try:
            content = path.read_bytes()
        except OSError as error:
            raise damaged(path, str(error.strerror)) from None
        if hashlib.sha256(content).hexdigest() != self.manifest.files[name]:
            raise damaged(path, "its checksum is not the manifest's")
        return content


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    try:
        content = json.loads(path.read_bytes())
        found = content["format"]
    except OSError as error:
        raise BundleError(f"{folder} is not a bundle: {MANIFEST}: {error.strerror}") from None
    except (ValueError, KeyError, TypeError, RecursionError):
        raise damaged(path, "it is not a bundle's manifest") from None
    if found not in range(1, FORMAT + 1):
        raise BundleError(
            f"{folder} has bundle format {quoted(found)}, and this release reads up to {FORMAT}: "
            "upgrade cave-xai"
        )
    try:
        return Manifest.model_validate(content)
    except ValidationError as error:
        raise damaged(path, describe(error)) from None


def atlas_file(label: int, name: str) -> str:
    """Return an atlas file's path, by number, since a class's name may be no legal file name."""
    return f"atlas/{label:03}/{name}"


def render_file(label: int, concept: int | None) -> str:
    return atlas_file(label, "all.png" if concept is None else f"{concept:02}.png")


def examples_file(label: int, concept: int) -> str:
    return atlas_file(label, f"{concept:02}-examples.jpg")


def damaged(path: Path, cause: str) -> BundleError:
    return BundleError(f"{path} is damaged ({cause}): copy the bundle again, or train it again")


def _digest(facts: object) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:16]
