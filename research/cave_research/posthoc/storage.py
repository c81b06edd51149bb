"""A discovery on disk: `discovery.json`, `concepts.safetensors`, and pages of examples."""

from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import BaseModel, ConfigDict
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from cave.arrays import Floats
from cave.engine import Reading
from cave.errors import OptionError, quoted
from cave.pictures.encoding import data_uri
from cave_research.folders import CLASSIFIER, discovery_folder
from cave_research.options import DiscoveryOptions, SamOptions
from cave_training.folders import read_facts
from cave_training.pages import render

DISCOVERY_VERSION = 1
TEMPLATE = Path(__file__).with_name("discovery.html")
FACTS, CONCEPTS = "discovery.json", "concepts.safetensors"
OF_A_CLASSIFIER = "hu-mcd", "ace"  # The other methods explain a CAVE model.
Tensors = dict[str, NDArray[Any]]
EXAMPLES, SIDE = 8, 120
Gallery = dict[int, list[tuple[float, int, Image.Image]]]  # by concept, the strongest first


class ConceptFacts(BaseModel):
    importance: float  # its mean local importance, in the photos that show it
    presence: float
    segments: int | None = None
    dimensions: int | None = None
    share: float | None = None  # HU-MCD's global relevance


class ClassFacts(BaseModel):
    photos: int
    concepts: list[ConceptFacts]
    segments: int | None = None
    clusters: int | None = None
    completeness: float | None = None


class Discovery(BaseModel):
    model_config = ConfigDict(frozen=True)

    version: Literal[1] = 1
    options: DiscoveryOptions
    model: dict[str, str]  # the bundle that framed the photos, and that most methods explain
    own_classifier: list[str] | None  # its classes, if the folder holds the user's own
    fingerprints: dict[str, str]  # of the data, and of that classifier
    classes: dict[str, ClassFacts]

    def setting(self) -> dict[str, Any]:
        """Return the options and fingerprints that tell this fit from others of its method."""
        own = {"min_size", *SamOptions.model_fields}
        used = {"sample", "seed"} | (own if self.options.method == "hu-mcd" else {"concepts"})
        return self.options.model_dump(include=used) | self.fingerprints

    def explains(self) -> str:
        if self.own_classifier:
            return "your own classifier"
        model = f"{self.model['name']} {self.model['version']}"
        linear = self.options.method in OF_A_CLASSIFIER
        return f"the linear classifier in {model}" if linear else f"{model}, matched densely"


def write_discovery(
    folder: Path,
    discovery: Discovery,
    concepts: dict[str, Tensors],
    pages: dict[str, bytes],
    classifier: Path | None,
) -> None:
    flat = {
        f"{label}/{key}": np.ascontiguousarray(values)
        for label, name in enumerate(discovery.classes)
        for key, values in concepts[name].items()
    }
    files, target = pages | {CONCEPTS: save(flat)}, discovery_folder(folder, classifier)
    if classifier and CLASSIFIER in target.patterns:
        files[CLASSIFIER] = classifier.read_bytes()
    target.write(discovery.model_dump(mode="json"), files)


def read_discovery(folder: Path) -> tuple[Discovery, dict[str, Tensors]]:
    try:
        content = read_facts(folder / FACTS, DISCOVERY_VERSION)
        discovery, flat = Discovery.model_validate(content), load_file(folder / CONCEPTS)
    except (OSError, ValueError, KeyError, TypeError, RecursionError, SafetensorError):
        raise OptionError(
            f"--method is {quoted(folder, 200)}: give cave, module:function, or a whole folder "
            "that `cave-train discover` or `rivals` wrote"
        ) from None
    concepts: dict[str, Tensors] = {name: {} for name in discovery.classes}
    for key, values in flat.items():
        label, _, kind = key.partition("/")
        concepts[list(discovery.classes)[int(label)]][kind] = values
    return discovery, concepts


def example(reading: Reading, values: Floats) -> Image.Image:
    """Draw the photo, faded to white wherever the map is under half its peak."""
    canvas = reading.frame.canvas(reading.view)
    opacity = np.where(values >= values.max() / 2, 255, 45).astype(np.uint8)
    shown = Image.composite(
        canvas, Image.new("RGB", canvas.size, "white"), Image.fromarray(opacity)
    )
    shown = shown.crop(reading.frame.placed)
    shown.thumbnail((SIDE, SIDE))
    return shown


def render_pages(discovery: Discovery, galleries: dict[str, Gallery]) -> dict[str, bytes]:
    # Pages go by number, because a class's name need not be a legal file name.
    pages = {name: f"class-{label:03}.html" for label, name in enumerate(discovery.classes)}
    files = {}
    for name, file in {"": "index.html", **pages}.items():
        gallery = galleries[name] if name else {}
        examples = {i: [data_uri(e[2], "JPEG") for e in found] for i, found in gallery.items()}
        shown = {"discovery": discovery, "pages": pages, "name": name, "examples": examples}
        files[file] = render(TEMPLATE, enumerate=enumerate, **shown)
    return files
