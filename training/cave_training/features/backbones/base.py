"""What training needs of a network, whatever its backbone."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from torch import Tensor, nn

from cave.arrays import Floats, Weights
from cave.bundle.backbone import HubWeights
from cave.bundle.manifest import WEIGHTS
from cave.bundle.network import StoredNetwork
from cave.bundle.writing import tensor_file
from cave.photos.framing import Framing
from cave_training.errors import RecipeError

CHANNELS = 128  # of a cell's feature
PREFIX = "backbone."

# A backbone's activations, each (B, C, h, w). A plain classifier pools the last.
Taps = tuple[Tensor, ...]
Layer = tuple[Floats, Floats]  # weight (outputs, inputs) and bias
State = Mapping[str, Tensor]
Config = Mapping[str, Any]


class PatchBackbone(nn.Module, ABC):
    """A backbone that reads patches, and so can leave some out altogether."""

    patch: int  # canvas pixels along a patch's side
    taps: list[int]  # it gives the patches after this many blocks, side by side

    @abstractmethod
    def forward(self, image: Tensor, shown: Tensor | None = None) -> Taps:
        """Return the activations, reading only patches with a pixel of `shown` (B, 1, H, W)."""


class TorchNetwork(nn.Module, ABC):
    """A backbone and its decoder. Matching and the losses normalise the features that it gives."""

    backbone: nn.Module  # from canvases to `Taps`
    decoder: nn.Module  # from those to features (B, CHANNELS, h, w)
    stride: int  # canvas pixels to a cell
    pooled: int  # the channels of the last tap
    hub: HubWeights | None = None  # where the backbone came from, if from the hub
    exported = False  # whether the served graph is torch's own, and so needs no check

    @classmethod
    @abstractmethod
    def pretrained(cls, state: State, config: Config, decoder: str, dropout: float) -> Self:
        """Build a network from the hub's two files, with a new decoder, or raise a ValueError."""

    @classmethod
    @abstractmethod
    def rebuilt(cls, state: State, architecture: Config) -> Self:
        """Rebuild the network from a bundle's weights."""

    @property
    def identity(self) -> str:
        """A hash of all that decides the backbone's activations."""
        digest = hashlib.sha256(repr(self.backbone).encode())
        for name, values in self.backbone.state_dict().items():
            if values.is_floating_point():
                digest.update(name.encode() + values.cpu().numpy().tobytes())
        return digest.hexdigest()

    def forward(self, image: Tensor) -> Tensor:
        return self.decoder(*self.backbone(image))

    @property
    @abstractmethod
    def last_relu(self) -> nn.Module:
        """The ReLU whose output is read by the projection to the features."""

    @abstractmethod
    def frozen_backbone(self) -> nn.Module:
        """Return the backbone, or a faster copy of it, for inference."""

    @abstractmethod
    def describe(self, height: int, width: int) -> tuple[StoredNetwork, Weights]:
        """Return the stored network for that canvas, and apart from it its weights by name."""

    def suited(self, framing: Framing) -> Framing:
        """Return the framing to train with when `framing` is asked for."""
        if framing.height % self.stride or framing.width % self.stride:
            raise RecipeError(f"framing.height and .width must each be a multiple of {self.stride}")
        return framing

    def stored(
        self, height: int, width: int, frozen: bool, half: bool, bare: bool = False
    ) -> StoredNetwork:
        """Return the network as a bundle keeps it. A `frozen` hub backbone is only named.

        A `bare` one is only the backbone, with no decoder and nothing that suits it to the canvas.
        """
        empty, weights = self.describe(height, width)
        weights = {name: w for name, w in weights.items() if not bare or name.startswith(PREFIX)}
        hub = self.hub if frozen else None
        own = {name: w for name, w in weights.items() if not (hub and name.startswith(PREFIX))}
        if half:  # Only kernels are halved: a norm's statistics are few, and can overflow.
            kernels = {n for n, w in own.items() if n.endswith(".weight") and w.ndim > 1}
            own = {name: w.astype(np.float16) if name in kernels else w for name, w in own.items()}
        return StoredNetwork(empty.architecture, hub, empty.files | {WEIGHTS: tensor_file(own)})


class PatchNetwork(TorchNetwork):
    """A network whose decoder is a perceptron of each patch, and so can be computed untrained."""

    backbone: PatchBackbone

    @abstractmethod
    def set_decoder(self, layers: Sequence[Layer]) -> None:
        """Set the layers, with ReLUs between. The first may read the taps, then the class token."""

    @abstractmethod
    def decode_patches(self, tokens: Floats) -> Floats:
        """Return the features (n, C) of patches (n, channels), before cells are interpolated."""


def under(state: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {key.removeprefix(prefix): v for key, v in state.items() if key.startswith(prefix)}
