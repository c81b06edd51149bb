"""A bundle's network, as it is stored."""

from dataclasses import dataclass
from typing import Any

from safetensors.numpy import load, load_file

from cave.arrays import Weights
from cave.bundle import manifest as names
from cave.bundle.backbone import HubWeights
from cave.bundle.manifest import Files
from cave.close_ups.engine import CloseUpEngine
from cave.close_ups.extractor import ShotExtractor
from cave.close_ups.head import CloseUpHead
from cave.close_ups.tracer import ShotTracer
from cave.engine import CellEngine, Engine
from cave.extractor.network import Network
from cave.extractor.runtime import Extractor
from cave.families import Family, family_of
from cave.head.base import CellHead, Head
from cave.photos.framing import Framing
from cave.tracer.runtime import Tracer


@dataclass(frozen=True)
class StoredNetwork:
    """A network's files in memory, so that a tracer can be built even if the folder is gone."""

    architecture: dict[str, Any]
    hub: HubWeights | None  # a frozen backbone, which is named and not held, unless it is packed
    files: dict[str, bytes]

    @classmethod
    def of(cls, files: Files) -> "StoredNetwork":
        manifest = files.manifest
        wanted = [names.WEIGHTS, *{names.BACKBONE} & set(manifest.files)]
        wanted += family_of(manifest.architecture).files
        return cls(manifest.architecture, manifest.backbone, {n: files.read(n) for n in wanted})

    def weights(self) -> Weights:
        """Return every weight by name, downloading the backbone if need be."""
        weights = load(self.files[names.WEIGHTS])
        if self.hub:
            packed = self.files.get(names.BACKBONE)
            backbone = load(packed) if packed else load_file(self.hub.fetch())
            weights |= {self.hub.prefix + name: value for name, value in backbone.items()}
        return weights

    def read(self) -> Network:
        return self.family.read(self.architecture, self.weights(), self.files)

    def start(self, framing: Framing, head: Head, **settings: Any) -> Engine:
        """Start an engine with this network, passing `settings` to the extractor."""
        if isinstance(head, CloseUpHead):
            shots = ShotExtractor(self.read, **settings)
            return CloseUpEngine(framing, shots, head, ShotTracer(self.read, shots))
        assert isinstance(head, CellHead)
        extractor = Extractor(self.read, **settings)
        return CellEngine(framing, extractor, head, Tracer(self.read, extractor, self.family.rules))

    @property
    def family(self) -> Family:
        return family_of(self.architecture)
