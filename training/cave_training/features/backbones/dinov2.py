"""A DINOv2 transformer, and a small perceptron that turns each patch's token into features."""

import copy
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import torch
from safetensors.numpy import load_file
from torch import Tensor, nn
from torch.nn import functional
from transformers import Dinov2Model, Dinov2WithRegistersModel
from transformers.utils import logging

from cave.arrays import Floats, Weights
from cave.bundle.network import StoredNetwork
from cave.extractor.transformer import (
    POSITIONS,
    RAISED,
    Architecture,
)
from cave.photos.framing import Framing
from cave_training.features.backbones.base import (
    CHANNELS,
    PREFIX,
    Config,
    Layer,
    PatchBackbone,
    PatchNetwork,
    State,
    Taps,
    under,
)
from cave_training.features.devices import best_device, has_fast_bfloat16

DECODERS = {"quick": [384], "paper": [1024, 512]}  # the hidden layers' widths
# These are all the configuration's keys that change the network. A bundle keeps them.
SETTINGS = {
    *("hidden_size", "num_hidden_layers", "num_attention_heads", "mlp_ratio", "hidden_act"),
    *("layer_norm_eps", "image_size", "patch_size", "qkv_bias", "use_swiglu_ffn"),
    "num_register_tokens",
}


class Backbone(PatchBackbone):
    def __init__(self, kind: Any, state: State, settings: Config) -> None:
        super().__init__()
        self.config = kind.config_class(**settings)
        self.first_patch = 1 + getattr(self.config, "num_register_tokens", 0)
        with _quiet():
            self.model = kind.from_pretrained(
                None, config=self.config, state_dict=dict(state), dtype=torch.float32
            )
        depth = self.config.num_hidden_layers
        # The last blocks know the class best, and the earlier ones the part.
        self.taps = sorted({max(1, depth * 3 // 4), depth})
        assert isinstance(self.config.patch_size, int)
        self.patch = self.config.patch_size

    def extra_repr(self) -> str:
        return repr((self.taps, [getattr(self.config, key, 0) for key in sorted(SETTINGS)]))

    def forward(self, image: Tensor, shown: Tensor | None = None) -> Taps:
        tokens, grid = self.model.embeddings(image), [s // self.patch for s in image.shape[2:]]
        if shown is None:
            patches, summary = self._read(tokens)
        else:
            kept = functional.max_pool2d(shown, self.patch).flatten(1) > 0
            pairs = zip(
                tokens, functional.pad(kept, (self.first_patch, 0), value=True), strict=True
            )
            some, summaries = zip(*(self._read(own[None, k]) for own, k in pairs), strict=True)
            patches, summary = (
                some[0].new_zeros(*kept.shape, some[0].shape[2]),
                torch.cat(summaries),
            )
            patches[kept] = torch.cat(some, dim=1)[0]
        return patches.mT.unflatten(2, grid), summary[..., None, None]

    def _read(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Return the tapped patches side by side, and the last class token and mean patch."""
        taps = []
        for depth, block in enumerate(self.model.encoder.layer[: max(self.taps)], 1):
            tokens = block(tokens)
            if depth in self.taps:
                taps.append(self.model.layernorm(tokens))
        mean = taps[-1][:, self.first_patch :].mean(dim=1).nan_to_num()
        summary = torch.cat([taps[-1][:, 0], mean], dim=1)
        return torch.cat(taps, dim=2)[:, self.first_patch :], summary


class Decoder(nn.Module):
    def __init__(self, widths: Sequence[int], dropout: float) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for inputs, outputs in pairwise(widths):
            layers += [nn.Conv2d(inputs, outputs, 1), nn.ReLU()]
        self.dropout, self.layers = nn.Dropout2d(dropout), nn.Sequential(*layers[:-1])
        self.inputs = widths[0]

    def forward(self, patches: Tensor, summary: Tensor) -> Tensor:
        if (more := self.inputs - patches.shape[1]) > 0:  # it reads the class token too
            patches = torch.cat([patches, summary[:, :more].expand(-1, -1, *patches.shape[2:])], 1)
        features = self.layers(self.dropout(patches)).float()
        return functional.interpolate(features, scale_factor=RAISED, mode="bilinear")


class Dinov2Network(PatchNetwork):
    kind: Any = Dinov2Model
    backbone: Backbone
    decoder: Decoder

    def __init__(
        self,
        state: Mapping[str, Tensor],
        config: Mapping[str, Any],
        decoder: str,
        dropout: float = 0,
    ) -> None:
        """Build the network from the backbone's `state` and `config`, as the hub has them."""
        super().__init__()
        self._settings = {key: config[key] for key in sorted(SETTINGS & set(config))}
        self.backbone, self._kind = Backbone(self.kind, state, self._settings), decoder
        width = self.backbone.config.hidden_size
        self.decoder = Decoder(
            [width * len(self.backbone.taps), *DECODERS[decoder], CHANNELS], dropout
        )
        self.stride, self.pooled = self.backbone.patch // RAISED, 2 * width

    @classmethod
    def pretrained(cls, state: State, config: Config, decoder: str, dropout: float) -> Self:
        if "embeddings.cls_token" not in state:
            raise ValueError("its weights are not those of a model without a head")
        if config.get("patch_size", 14) % RAISED:
            raise ValueError("its patches have an odd number of pixels along a side")
        return cls(state, config, decoder, dropout)

    @classmethod
    def rebuilt(cls, state: State, architecture: Config) -> Self:
        network = cls(under(state, PREFIX), architecture["config"], architecture["decoder"])
        network.backbone.taps, own = list(architecture["taps"]), under(state, "decoder.layers.")
        layers = [(own[f"{n}.weight"][..., 0, 0], own[f"{n}.bias"]) for n in range(0, len(own), 2)]
        if layers:  # A model of close-ups has none.
            network.set_decoder([(weight.numpy(), bias.numpy()) for weight, bias in layers])
        return network

    def set_decoder(self, layers: Sequence[Layer]) -> None:
        self.decoder = Decoder([layers[0][0].shape[1], *(len(bias) for _, bias in layers)], 0)
        for module, (weight, bias) in zip(self.decoder.layers[::2], layers, strict=True):
            values = {"weight": weight[..., None, None], "bias": bias}
            module.load_state_dict({name: torch.tensor(v) for name, v in values.items()})

    @torch.no_grad()
    def decode_patches(self, tokens: Floats) -> Floats:
        return self.decoder.layers(torch.from_numpy(tokens).T[None, ..., None])[0, ..., 0].T.numpy()

    @property
    def last_relu(self) -> nn.Module:
        return self.decoder.layers[-2]

    def frozen_backbone(self) -> nn.Module:
        frozen = copy.deepcopy(self.backbone).eval()
        device = best_device()
        if device.type == "cpu" and has_fast_bfloat16(device):  # the fused kernel is a third slower
            frozen.model.set_attn_implementation("eager")
        return frozen

    def suited(self, framing: Framing) -> Framing:
        """Round the framing to whole patches, so that another backbone's size still works."""
        patch, sides = self.backbone.patch, {"height": framing.height, "width": framing.width}
        whole = {name: max(round(side / patch), 3) * patch for name, side in sides.items()}
        return framing.model_copy(update=whole)

    def describe(self, height: int, width: int) -> tuple[StoredNetwork, Weights]:
        model, config = self.cpu().backbone.model, self.backbone.config
        with tempfile.TemporaryDirectory() as folder, _quiet():
            model.save_pretrained(folder)  # under the hub's names, which are not the modules'
            weights = {
                PREFIX + name: value
                for name, value in load_file(Path(folder) / "model.safetensors").items()
            }
        count = height * width // self.backbone.patch**2 + 1
        tokens = torch.zeros(1, count, config.hidden_size)
        positions = model.embeddings.interpolate_pos_encoding(tokens, height, width)
        weights[POSITIONS] = positions[0].detach().numpy()
        weights |= {f"decoder.{k}": v.numpy() for k, v in self.decoder.state_dict().items()}
        served = Architecture(
            canvas=(height, width),
            heads=config.num_attention_heads,
            epsilon=config.layer_norm_eps,
            taps=tuple(self.backbone.taps),
            context=self.decoder.inputs > config.hidden_size * len(self.backbone.taps),
        )
        names = {"backbone": config.model_type, "decoder": self._kind, "config": self._settings}
        shape = served.model_dump(mode="json", exclude_defaults=True)
        return StoredNetwork(names | shape, None, {}), weights


class RegistersNetwork(Dinov2Network):
    kind = Dinov2WithRegistersModel


@contextmanager
def _quiet() -> Iterator[None]:
    """Hide the progress bars of transformers, which would be drawn through ours."""
    shown = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        if shown:
            logging.enable_progress_bar()
