"""A fitted rival on disk: `rival.json`, and its head's weights in `head.safetensors`."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel
from safetensors import SafetensorError
from safetensors.torch import load_file, save

from cave.errors import OptionError, quoted
from cave_training.baselines.options import RivalOptions
from cave_training.baselines.rivals.base import Rival
from cave_training.baselines.rivals.lf_cbm import LfCbm
from cave_training.baselines.rivals.mgproto import MGProto
from cave_training.baselines.rivals.pipnet import PipNet
from cave_training.baselines.rivals.protopnet import ProtoPNet
from cave_training.baselines.rivals.tesnet import TesNet
from cave_training.folders import RIVAL_FACTS, RIVAL_WEIGHTS, read_facts, rival_folder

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
