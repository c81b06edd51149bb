"""A fitted rival: on disk, and behind evaluation's protocol."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import torch
from pydantic import BaseModel
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor
from torch.nn.functional import adaptive_max_pool2d, interpolate

from cave.arrays import Bools, Floats
from cave.bundle.reading import Bundle
from cave.errors import OptionError, quoted
from cave.extractor.network import network_input
from cave.photos.box import Box
from cave.photos.decoding import Photo
from cave.photos.framing import Frame, Framing
from cave.photos.grid import Grid
from cave_research.folders import RIVAL_FACTS, RIVAL_WEIGHTS, rival_folder
from cave_research.masking import masked_outputs
from cave_research.options import RivalOptions
from cave_research.rivals.base import Rival
from cave_research.rivals.lf_cbm import LfCbm
from cave_research.rivals.mgproto import MGProto
from cave_research.rivals.pipnet import PipNet
from cave_research.rivals.protopnet import ProtoPNet, TesNet
from cave_research.rivals.views import Frozen
from cave_training.folders import read_facts
from cave_training.methods.protocol import Found, Masking, OtherMethod, Verdict

RIVAL_VERSION = 1
RIVALS: dict[str, type[Rival]] = {
    "protopnet": ProtoPNet,
    "tesnet": TesNet,
    "pip-net": PipNet,
    "mgproto": MGProto,
    "lf-cbm": LfCbm,
}


class Attempt(BaseModel):
    setting: float
    accuracy: float  # on views of the held-out photos


class Facts(BaseModel):
    version: Literal[1] = 1
    method: str
    options: RivalOptions
    model: dict[str, str]  # the bundle whose backbone it reads
    data: str  # the fingerprint
    channels: int
    classes: list[str]
    phrases: list[str]  # LF-CBM's concepts
    knob: str
    search: list[Attempt]

    @property
    def chosen(self) -> Attempt:
        return max(self.search, key=lambda attempt: attempt.accuracy)

    def new_head(self) -> Rival:
        concepts = len(self.phrases) or self.options.concepts
        return RIVALS[self.method](self.channels, len(self.classes), concepts)


def write_rival(folder: Path, facts: Facts, head: Rival) -> None:
    weights = {name: values.cpu().contiguous() for name, values in head.state_dict().items()}
    rival_folder(folder).write(facts.model_dump(mode="json"), {RIVAL_WEIGHTS: save(weights)})


def read_rival(folder: Path) -> tuple[Facts, Rival]:
    try:
        facts = Facts.model_validate(read_facts(folder / RIVAL_FACTS, RIVAL_VERSION))
        head = facts.new_head()
        head.load_state_dict(load_file(folder / RIVAL_WEIGHTS))
    except (OSError, ValueError, KeyError, TypeError, RuntimeError, SafetensorError) as error:
        raise OptionError(
            f"{folder} is damaged ({quoted(error, 120)}): run `cave-train rivals` again"
        ) from None
    return facts, head.requires_grad_(False).eval()


def load_rival(folder: Path, bundle: Bundle, work: Path | None) -> OtherMethod:
    facts, head = read_rival(folder)
    if facts.model["version"] != bundle.manifest.version:
        raise OptionError(
            f"{folder} was fitted on version {facts.model['version']} of {facts.model['name']}: "
            "evaluate that model, or run `rivals` again"
        )
    method = RivalMethod(facts.classes, bundle.manifest.framing, Frozen(bundle, work), head)
    note = (
        f"This is {facts.method} on the backbone of {facts.model['name']}, and not CAVE. It has no "
        "threshold, so it labels every photo."
    )
    setting = facts.options.model_dump() | {"data": facts.data}
    return OtherMethod(
        method, facts.method, tuple(facts.classes), (), setting, note, classifies=True
    )


@dataclass(frozen=True)
class RivalMethod:
    classes: list[str]
    framing: Framing
    frozen: Frozen
    head: Rival

    def look(self, photo: Photo, place: Box | Frame) -> "_Look":
        frame = self.framing.frame(photo.size, place)
        return _Look(self, frame, network_input(frame.draw(photo)))


@dataclass(frozen=True)
class _Look:
    method: RivalMethod
    frame: Frame
    image: Floats

    @cached_property
    def _read(self) -> tuple[Tensor, Tensor]:
        """The photo's cells (1, n, C), and which of them are in the box (1, h, w)."""
        cells = self.method.frozen.cells(torch.tensor(self.image)[None])
        counted = torch.tensor(Grid(self.frame, self.method.frozen.stride).counted)[None].float()
        return cells.flatten(1, 2), adaptive_max_pool2d(counted, cells.shape[1:3]) > 0

    def verdict(self) -> Verdict:
        cells, counted = self._read
        logits = self.method.head(cells, counted.flatten(1))[0]
        return Verdict(logits.numpy(), float(logits.softmax(0).max()), float(logits.max()), True)

    def concepts(self, name: str) -> dict[int, Found]:
        (cells, counted), label = self._read, self.method.classes.index(name)
        ids, coarse, importances = self.method.head.evidence(cells, counted.flatten(1), label)
        if not len(ids):
            return {}
        coarse = coarse.unflatten(1, counted.shape[1:]).relu() * counted
        maps = interpolate(coarse[None], self.image.shape[1:], mode="bicubic")[0].relu().numpy()
        return dict(zip(ids.tolist(), map(Found, maps, importances.tolist()), strict=True))

    def masked(self, kept: Bools, masking: Masking) -> Floats:
        outputs, shown = masked_outputs(self.method.frozen, self.image, kept, masking)
        shown = shown.flatten(1) > 0
        counted = shown & (self._read[1].flatten(1) | (masking == "crop"))
        counted = torch.where(counted.any(dim=1, keepdim=True), counted, shown)
        return self.method.head(outputs.flatten(2).mT, counted).numpy()
