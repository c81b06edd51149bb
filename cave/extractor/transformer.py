"""A DINOv2 vision transformer and its decoder, as a graph built from their weights.

A token is one patch of the canvas, or one of those that come first and show no pixel: the class
token, and any registers.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict, PositiveFloat, PositiveInt

from cave.arrays import Floats, Weights
from cave.errors import BundleError
from cave.extractor.linear import Linear
from cave.extractor.network import FEATURES, IMAGE, POOLED, Precision
from cave.graph.builder import MICROSOFT, Builder, Graph, Shape

RAISED = 2  # cells along a patch's side
POSITIONS = "positions"  # the position embeddings, resized for the canvas
HIDDEN = "cave/hidden"
PIXELS = "cave/pixels"  # n, tokens, 3 × patch × patch: each token's patch, or zeros
OFFSETS = "cave/offsets"  # n, tokens, C: what is added to each token's embedded patch
BARRIER = "cave/barrier"  # n, 1, tokens, tokens: added to attention's logits, to part the images


class Architecture(BaseModel):
    """The facts about a transformer that its weights' shapes do not tell."""

    model_config = ConfigDict(frozen=True)

    canvas: tuple[PositiveInt, PositiveInt]
    heads: PositiveInt
    epsilon: PositiveFloat
    taps: tuple[PositiveInt, ...]  # the decoder reads the tokens after this many blocks
    context: bool = False  # and then the last class token, beside every patch


class Block(NamedTuple):
    """One transformer block, with the norms' gains and the layer scales folded in.

    The keys' bias changes no attention, and the values' is in `mix`'s, so neither is added.
    """

    query: Linear
    key: Linear
    value: Linear
    mix: Linear
    widen: Linear
    narrow: Linear


def kept(depth: int, what: str) -> str:
    """Name the output that holds one of a block's activations, as (tokens, channels)."""
    return f"cave/block/{depth}/{what}"


def raising(patches: int) -> Floats:
    """Return bilinear weights (cells, patches) along one axis. Each row adds up to 1."""
    centres = ((np.arange(patches * RAISED) + 0.5) / RAISED - 0.5).clip(0, patches - 1)
    return (1 - np.abs(centres[:, None] - np.arange(patches))).clip(0).astype(np.float32)


@dataclass(frozen=True)
class TransformerNetwork:
    architecture: Architecture
    embedding: Floats  # C, 3, patch, patch
    offsets: Floats  # tokens, C: positions, the embedding's bias, and the tokens that come first
    first_patch: int
    blocks: list[Block]
    final_norm: tuple[Floats, Floats]  # its gain and shift
    decoder: list[Linear]  # with a ReLU between each two; a model of close-ups has none

    @property
    def canvas(self) -> tuple[int, ...]:
        return self.architecture.canvas

    @property
    def patches(self) -> tuple[int, int]:
        """The number of rows and of columns of patches."""
        side = self.embedding.shape[-1]
        return self.canvas[0] // side, self.canvas[1] // side

    def offsets_for(self, side: int) -> Floats:
        """Return the offsets for a square of `side` patches, resized as DINOv2 resizes them."""
        firsts, patches = np.split(self.offsets, [self.first_patch])
        trained = math.isqrt(len(patches))
        weights = _bicubic(trained, side, smooth=self.first_patch > 1)  # as with registers
        return np.vstack([firsts, np.kron(weights, weights).astype(np.float32) @ patches])

    def without_blocks(self) -> "TransformerNetwork":
        return replace(self, blocks=[], embedding=self.embedding.copy())

    @property
    def projection(self) -> tuple[Floats, Floats]:
        return self.decoder[-1].weight.T, self.decoder[-1].bias

    def stages(self, precision: Precision = "fp32") -> list[Graph]:
        """Return graphs that also give what the tracer needs, so both share the weights."""
        return [self.backbone(precision), self._decoder()]

    def backbone(self, precision: Precision) -> Graph:
        """Build the backbone's graph, which is the same for any canvas and any decoder."""
        add, width = Builder(), self.offsets.shape[1]
        patches = add("Conv", IMAGE, self.embedding, strides=self.embedding.shape[2:])
        patches = add("Transpose", add.reshape(patches, 0, width, -1), perm=(0, 2, 1))
        patches = add("Pad", patches, np.array([0, self.first_patch, 0, 0, 0, 0]))
        tokens = add("Add", patches, add.given(POSITIONS, self.offsets))
        outputs = self._blocks(add, tokens, precision)
        return add.finish({IMAGE: ("n", 3, "height", "width")}, outputs)

    def packed(self, precision: Precision) -> Graph:
        """Build the backbone's graph for rows of tokens, each of which may hold several images."""
        add, embedding = Builder(), self.embedding.reshape(len(self.embedding), -1).T
        tokens = add("Add", add("MatMul", PIXELS, embedding), OFFSETS)
        inputs: dict[str, Shape] = {
            PIXELS: ("n", "tokens", embedding.shape[0]),
            OFFSETS: ("n", "tokens", embedding.shape[1]),
            BARRIER: ("n", 1, "tokens", "tokens"),
        }
        return add.finish(inputs, self._blocks(add, tokens, precision, "", "", BARRIER))

    def _blocks(self, add: Builder, tokens: str, precision: Precision, *more: str) -> list[str]:
        """Add the blocks, and return the activations to keep. `more` are inputs to attention."""
        rows = np.array([-1, self.offsets.shape[1]])
        outputs = [add("Reshape", tokens, rows, output=kept(0, "input"))]
        shape = add("Shape", tokens)
        for depth, block in enumerate(self.blocks):
            outputs += self._block(add, block, depth, shape, precision, more)
        return outputs

    def _decoder(self) -> Graph:
        add, (count, width), outputs = Builder(), self.offsets.shape, []
        inputs = {
            kept(depth, "input"): ("tokens", width) for depth in sorted(self.architecture.taps)
        }
        taps = [add.reshape(self._norm(add, name), -1, count, width) for name in inputs]
        last = add("Add", add("Mul", taps[-1], self.final_norm[0]), self.final_norm[1])
        mean = add("ReduceMean", add.cut(last, 1, self.first_patch, count), np.array([1]))
        pooled = add("Flatten", add("Concat", add.cut(last, 1, 0, 1), mean, axis=2), output=POOLED)

        if self.architecture.context:
            taps.append(add("Expand", add.cut(taps[-1], 1, 0, 1), np.array([1, count, 1])))
        x = add.cut(add("Concat", *taps, axis=2), 1, self.first_patch, count)
        x = add.reshape(x, -1, width * len(taps))
        for number, layer in enumerate(self.decoder[:-1]):
            x = add("Relu", layer(add, x), output=f"{HIDDEN}/{number}")
            outputs.append(x)
        (rows, columns), shape = self.patches, np.array([-1, *self.patches, len(layer.bias)])
        outputs += [pooled, add("Reshape", x, shape, output=HIDDEN)]
        x = add.reshape(self.decoder[-1](add, x), -1, rows, columns, len(self.decoder[-1].bias))
        x = add("MatMul", add("Transpose", x, perm=(0, 3, 1, 2)), raising(columns).T)
        add("MatMul", raising(rows), x, output=FEATURES)
        return add.finish(inputs, [FEATURES, *outputs])

    def _block(
        self,
        add: Builder,
        block: Block,
        depth: int,
        shape: str,
        precision: Precision,
        more: Sequence[str],
    ) -> list[str]:
        """Add a block's nodes, and return the activations to keep, with its output last."""
        x, width = kept(depth, "input"), self.offsets.shape[1]
        normed = self._norm(add, x)
        qkv = [
            block.query(add, normed, precision, output=kept(depth, "query")),
            block.key.product(add, normed, precision, output=kept(depth, "key")),
            block.value.product(add, normed, precision, output=kept(depth, "value")),
        ]
        attended = add(
            "MultiHeadAttention",
            *(add("Reshape", part, shape) for part in qkv),
            *more,
            num_heads=self.architecture.heads,
            domain=MICROSOFT,
        )
        mixed = block.mix(add, add.reshape(attended, -1, width), precision)
        middle = add("Add", x, mixed, output=kept(depth, "middle"))
        normed = self._norm(add, middle)
        wide = block.widen.product(add, normed, precision, output=kept(depth, "wide"))
        activated = add("BiasGelu", wide, block.widen.bias, domain=MICROSOFT)
        narrow = block.narrow(add, activated, precision, uneven=True)
        return [*qkv, middle, wide, add("Add", middle, narrow, output=kept(depth + 1, "input"))]

    def _norm(self, add: Builder, x: str) -> str:
        gain = np.ones(self.offsets.shape[1])
        return add("LayerNormalization", x, gain, epsilon=self.architecture.epsilon)


def _bicubic(old: int, new: int, smooth: bool) -> Floats:
    """Return torch's bicubic weights (new, old) along one axis. `smooth` is its antialiasing."""
    sources, bend = (np.arange(old), -0.5) if smooth else (np.arange(-2, old + 2), -0.75)
    gaps = (np.arange(new)[:, None] + 0.5) * old / new - 0.5 - sources
    x = np.abs(gaps / (max(old / new, 1) if smooth else 1)).clip(max=2)
    cubic = np.where(x < 1, ((bend + 2) * x - bend - 3) * x * x + 1, bend * (x - 1) * (x - 2) ** 2)
    weights = cubic @ np.eye(old)[sources.clip(0, old - 1)]
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def read_transformer(
    described: Mapping[str, Any], weights: Weights, _: object = None
) -> TransformerNetwork:
    """Build the network from `weights`, named as in the hub's file after "backbone."."""
    architecture = Architecture.model_validate(described)

    def get(name: str) -> Floats:
        if name not in weights:
            raise BundleError(f"the weights lack {name}")
        return weights[name].astype(np.float32, copy=False)

    def pair(name: str) -> tuple[Floats, Floats]:
        return get(f"{name}.weight"), get(f"{name}.bias")

    def linear(name: str) -> Linear:
        weight, bias = pair(name)
        return Linear(weight.reshape(len(weight), -1).T, bias)

    def block(at: str) -> Block:
        norm = pair(f"{at}.norm1")
        query, key, value = (
            linear(f"{at}.attention.attention.{part}").after_norms(norm)
            for part in ("query", "key", "value")
        )
        mix = linear(f"{at}.attention.output.dense").scaled(get(f"{at}.layer_scale1.lambda1"))
        mix = mix._replace(bias=mix.bias + value.bias @ mix.weight)
        widen = linear(f"{at}.mlp.fc1").after_norms(pair(f"{at}.norm2"))
        narrow = linear(f"{at}.mlp.fc2").scaled(get(f"{at}.layer_scale2.lambda1"))
        return Block(query, key, value, mix, widen, narrow)

    embedding, bias = pair("backbone.embeddings.patch_embeddings.projection")
    # A model of close-ups has no one canvas to read, and so keeps the positions as trained.
    own = POSITIONS if POSITIONS in weights else "backbone.embeddings.position_embeddings"
    offsets = get(own).reshape(-1, len(bias)).copy()
    patches = len(offsets) - 1
    offsets[0] += get("backbone.embeddings.cls_token").ravel()
    offsets[1:] += bias
    if (registers := "backbone.embeddings.register_tokens") in weights:
        offsets = np.insert(offsets, 1, get(registers)[0], axis=0)
    blocks = [block(f"backbone.encoder.layer.{n}") for n in range(max(architecture.taps))]
    final_norm = pair("backbone.layernorm")
    layers = sum(name.startswith("decoder.") and name.endswith(".weight") for name in weights)
    decoder = [linear(f"decoder.layers.{2 * n}") for n in range(layers)]
    if own == POSITIONS:
        norms = [final_norm] * (len(architecture.taps) + architecture.context)
        decoder[:1] = [linear("decoder.layers.0").after_norms(*norms)]
    rest = len(offsets) - patches, blocks, final_norm, decoder
    return TransformerNetwork(architecture, embedding, offsets, *rest)
