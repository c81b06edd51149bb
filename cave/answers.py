"""What a model says about a photo. `to_dict` gives the JSON of the service and the command line."""

import base64
import io
import os
import zlib
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

import numpy as np
from PIL import Image

from cave.arrays import Floats
from cave.errors import OptionError, quoted
from cave.geometry.camera import Pose
from cave.photos.box import Box
from cave.pictures.overlay import add_legend, draw_overlay

HeatmapEncoding = Literal["png", "npy", "none"]
NOTHING_KNOWN = "None of this model's classes"


@dataclass(frozen=True)
class ModelInfo:
    name: str
    version: str
    terms: str


@dataclass(frozen=True)
class EngineInfo:
    version: str
    provider: str
    precision: str


@dataclass(frozen=True)
class ImageInfo:
    width: int
    height: int
    sha256: str


@dataclass(frozen=True)
class Recognition:
    score: float
    threshold: float


@dataclass(frozen=True)
class Conservation:
    expected: float
    attributed: float
    padding: float
    error: float


@dataclass(frozen=True)
class Concept:
    id: str
    index: int
    name: str
    colour: str
    contribution: float
    share: float
    box: Box
    lead: float = field(default=0.0, kw_only=True)


@dataclass(frozen=True)
class ExplainedConcept(Concept):
    relevance: float
    padding: float
    heatmap: Floats = field(repr=False, compare=False)  # covers the explanation's region


@dataclass(frozen=True)
class FoundObject:
    """What `classify` answers for this box."""

    box: Box
    label: str
    confidence: float
    concepts: tuple[Concept, ...]
    pose: Pose | None

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"box": list(self.box)} | _parts(self.concepts, self.pose)


@dataclass(frozen=True)
class Classification:
    model: ModelInfo
    engine: EngineInfo
    image: ImageInfo
    label: str | None
    confidence: float
    recognition: Recognition
    logits: dict[str, float]
    probabilities: dict[str, float]
    target: str
    concepts: tuple[Concept, ...]
    pose: Pose | None
    seconds: dict[str, float] = field(repr=False, compare=False)  # by stage; not in the JSON
    objects: tuple[FoundObject, ...] | None = field(default=None, kw_only=True)  # if asked for

    def to_dict(self) -> dict[str, Any]:
        answer = {
            "model": asdict(self.model),
            "engine": asdict(self.engine),
            "image": asdict(self.image),
            "label": self.label,
            "confidence": self.confidence,
            "recognition": asdict(self.recognition),
            "logits": dict(self.logits),
            "probabilities": dict(self.probabilities),
            "target": self.target,
            **_parts(self.concepts, self.pose),
        }
        if self.objects is not None:
            answer["objects"] = [found.to_dict() for found in self.objects]
        return answer


@dataclass(frozen=True)
class Explanation(Classification):
    concepts: tuple[ExplainedConcept, ...]
    region: Box
    conservation: Conservation
    view: Image.Image = field(repr=False, compare=False)  # the region, at the heatmaps' size

    def overlay(self) -> Image.Image:
        """The heatmaps on the photo. It covers exactly `region`."""
        maps = {concept.index: concept.heatmap for concept in self.concepts}
        return draw_overlay(self.view, maps, "" if self.label else NOTHING_KNOWN)

    def picture(self) -> Image.Image:
        """The overlay with its legend."""
        sure = "over 99%" if self.confidence > 0.995 else f"{self.confidence:.0%}"
        title = f"{self.label} ({sure} sure)" if self.label else NOTHING_KNOWN
        subtitle = f"The concepts found for {self.target}, and their shares of its score:"
        if not self.logits[self.target]:
            subtitle = f"Nothing in the photo matched a concept of {self.target}."
            subtitle = subtitle if any(self.logits.values()) else "Nothing matched any concept."
        elif not self.concepts:
            subtitle = ""
        rows = [(concept.index, concept.name, concept.share) for concept in self.concepts]
        return add_legend(self.overlay(), title, subtitle, rows)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write `picture()` in the format that the file's suffix names."""
        try:
            self.picture().save(path)
        except (OSError, ValueError, KeyError) as error:
            cause = getattr(error, "strerror", None) or "end its name with .png or .jpg"
            raise OptionError(f"cannot write {quoted(path, 200)}: {cause}") from None

    def to_dict(self, heatmap: HeatmapEncoding = "png") -> dict[str, Any]:
        answer = super().to_dict()
        for entry in answer["concepts"]:
            entry["heatmap"] = _encode_map(entry["heatmap"], heatmap)
        overlay = io.BytesIO()
        self.overlay().save(overlay, "JPEG", quality=88, subsampling=0)
        return answer | {
            "region": list(self.region),
            "overlay": f"data:image/jpeg;base64,{_base64(overlay)}",
            "conservation": asdict(self.conservation),
        }


def _parts(concepts: tuple[Concept, ...], pose: Pose | None) -> dict[str, Any]:
    listed = [vars(concept) | {"box": list(concept.box)} for concept in concepts]
    return {"concepts": listed, "pose": pose and asdict(pose)}


def _encode_map(values: Floats, encoding: HeatmapEncoding) -> dict[str, Any] | None:
    if encoding == "none":
        return None
    encoded, scale = io.BytesIO(), 1.0
    if encoding == "npy":
        np.save(encoded, values)
    elif encoding == "png":
        scale = float(values.max())
        pixels = (values / (scale or 1) * 255 + 0.5).astype(np.uint8)
        # Once PNG has filtered a smooth map, run lengths are both faster and smaller.
        Image.fromarray(pixels).save(encoded, "PNG", compress_level=1, compress_type=zlib.Z_RLE)
    else:
        raise OptionError(f"heatmap must be png, npy or none, not {quoted(encoding)}")
    height, width = values.shape
    data = _base64(encoded)
    return {"encoding": encoding, "width": width, "height": height, "scale": scale, "data": data}


def _base64(content: io.BytesIO) -> str:
    return base64.b64encode(content.getbuffer()).decode()
