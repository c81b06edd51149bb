"""One class's page of the atlas: its mesh, and where each concept's relevance lands on it."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, computed_field
from safetensors.numpy import load, save

from cave.answers import number_in
from cave.arrays import Floats
from cave.colours import in_words
from cave.geometry.mesh import Mesh

EXAMPLE_SIDE = 96  # pixels
_OPTIONAL = "patches", "compass", "colours"
BLUR = 0.12  # of a mesh's diagonal
USUALLY = 0.6  # of a class's photos
# A name rests on part labels, the mesh's parts, an image-text model, a colour or a place.
# A part that was found by its "appearance" has only a number.
NamedBy = Literal["labels", "mesh", "model", "colour", "position", "owner", "appearance"]


class ConceptFacts(BaseModel):
    model_config = ConfigDict(frozen=True)

    name: str
    importance: float  # the 90th percentile of its contribution on training objects (C.3)
    presence: float  # the share of measured objects in which it wins a cell
    consistency: float | None  # 3D-C (Eq. 4); None when presence is under 50%
    strict_consistency: float | None  # the same, with relevance off the mesh as disagreement
    on_mesh: float | None  # the share of its relevance that lands on the mesh
    examples: int = 0  # how many example patches the bundle holds
    part: str | None = None  # several concepts may share a part
    plural: str | None = None  # of the part, if the object has several
    named_by: NamedBy = "position"
    precision: float | None = None  # the share of its heatmaps that peak on the labelled part
    precision_photos: int = 0  # the photos in which labels could tell
    off: bool = False  # its owner has made it background
    usual: float | None = None  # its mean best cosine, in the training objects in which it wins
    colours: dict[str, float] = {}  # the share of its class's photos in which it has each colour

    @property
    def usual_colours(self) -> list[str]:
        return [word for word, share in self.colours.items() if share >= USUALLY]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def look(self) -> str | None:
        """The colours that it has in most of its class's photos."""
        return in_words(self.usual_colours)

    @property
    def group(self) -> str:
        """The concept's part, or its own name if it has no part."""
        return self.part or self.name


class MeasuredOn(BaseModel):
    model_config = ConfigDict(frozen=True)

    mesh: str
    split: str
    photos: int


class ShapeFacts(BaseModel):
    """How a class of a model of close-ups came by its shape."""

    model_config = ConfigDict(frozen=True)

    pooled: bool  # whether it was tested on all classes' directions, as it has few of its own
    directions: int
    right: int  # those that were told to within 30° when they were left out
    commonest: int  # those that the commonest direction gets right
    why_flat: str | None = None
    overlap: float | None = None  # the mesh's mean IoU with outlines that did not shape it
    ellipsoid_overlap: float | None = None
    elevation: float = 0  # the usual one, in degrees


class _Facts(BaseModel):
    shape: ShapeFacts | None = Field(None, exclude_if=lambda shape: shape is None)
    measured_on: MeasuredOn
    parts: tuple[str, ...]
    concepts: list[ConceptFacts]


@dataclass(frozen=True)
class ClassAtlas:
    name: str
    mesh: Mesh
    relevance: Floats  # D, F: Eq. 3, averaged over the objects in which the concept is present
    concepts: list[ConceptFacts]
    measured_on: MeasuredOn
    patches: Floats | None = None  # D, n, C: each example patch's unit feature, or zeros
    picture: bytes | None = field(default=None, repr=False)  # a PNG of its mesh, for a notebook
    trained: "ClassAtlas | None" = field(default=None, repr=False)  # the page before any renaming
    shape: ShapeFacts | None = None
    compass: Floats | None = field(default=None, repr=False)  # scores the azimuths of a layout
    colours: Floats | None = field(default=None, repr=False)  # F, 3: its own, from 0 to 1

    def _repr_png_(self) -> bytes | None:
        return self.picture

    @property
    def consistency(self) -> float | None:
        scores = [c.consistency for c in self.concepts if c.consistency is not None]
        return float(np.mean(scores)) if scores else None

    @property
    def names(self) -> list[str]:
        return [facts.name for facts in self.concepts]

    @property
    def plurals(self) -> dict[str, str]:
        return {facts.part: facts.plural for facts in self.concepts if facts.part and facts.plural}

    @property
    def as_trained(self) -> "ClassAtlas":
        return self.trained or self

    def badge(self, index: int) -> int:
        """Return a concept's badge: the number that training gave its part, or else its index."""
        number = number_in(self.as_trained.concepts[index].group)
        return index if number is None else number

    def first_of(self, index: int) -> int:
        """Return the first concept of the same part. In every photo, the part has its colour."""
        part = self.concepts[index].part
        return next((n for n, c in enumerate(self.concepts) if part and c.part == part), index)

    @cached_property
    def values(self) -> Floats:
        """The (D, F) relevance per unit of area, scaled from min to max for painting."""
        areas = self.mesh.areas
        # The area has a floor, or a sliver of a face would outshine all the others.
        density = self.relevance / np.maximum(areas, np.median(areas[areas > 0]) / 4)
        density = density - density.min(axis=1, keepdims=True)
        return density / np.maximum(density.max(axis=1, keepdims=True), 1e-30)

    def blurred(self) -> "ClassAtlas":
        """Return this page with only a wash of its colours, which otherwise show real photos."""
        assert self.colours is not None
        centres = self.mesh.centres / np.linalg.norm(np.ptp(self.mesh.vertices, axis=0))
        spots = centres[:: max(1, len(centres) // 64)]
        nearness = np.exp(-((np.linalg.norm(centres[:, None] - spots, axis=2) / BLUR) ** 2))
        means = (nearness / nearness.sum(axis=0)).T @ self.colours
        return replace(self, colours=nearness / nearness.sum(axis=1, keepdims=True) @ means)

    def encode(self) -> tuple[bytes, bytes]:
        """Return the contents of `mesh.safetensors` and `concepts.json`."""
        peaks = np.maximum(self.relevance.max(axis=1, keepdims=True), 1e-30).astype(np.float32)
        tensors = {
            "vertices": self.mesh.vertices.astype(np.float32),
            "faces": self.mesh.faces.astype(np.min_scalar_type(len(self.mesh.vertices))),
            "parts": self.mesh.parts.astype(np.min_scalar_type(len(self.mesh.part_names))),
            "relevance": (self.relevance / peaks).astype(np.float16),
            "peaks": peaks,
        }
        for name in _OPTIONAL:
            if (values := getattr(self, name)) is not None:
                tensors[name] = values.astype(np.float16)
        facts = _Facts(
            shape=self.shape,
            measured_on=self.measured_on,
            parts=self.mesh.part_names,
            concepts=self.concepts,
        )
        packed = save({name: np.ascontiguousarray(value) for name, value in tensors.items()})
        return packed, facts.model_dump_json(indent=1).encode()

    @classmethod
    def decode(cls, name: str, packed: bytes, text: bytes) -> "ClassAtlas":
        tensors, facts = load(packed), _Facts.model_validate_json(text)
        faces, parts = (tensors[key].astype(np.int32) for key in ("faces", "parts"))
        mesh = Mesh(tensors["vertices"], faces, parts, facts.parts)
        own: dict[str, Any] = {name: tensors.get(name) for name in _OPTIONAL}
        relevance = tensors["relevance"] * tensors["peaks"]
        return cls(
            name, mesh, relevance, facts.concepts, facts.measured_on, shape=facts.shape, **own
        )
