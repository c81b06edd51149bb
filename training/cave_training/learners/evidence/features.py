"""A cell's feature: its colour, an early and the last block's token, and the class token."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, starmap
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from cave.arrays import Floats
from cave.extractor.network import IMAGENET_DEVIATION, IMAGENET_MEAN
from cave.extractor.transformer import RAISED
from cave_training.data.dataset import Object
from cave_training.features.backbones.base import Layer
from cave_training.features.reader import FeatureReader
from cave_training.learners.decoders import Layers, colour_waves, linear, main_directions
from cave_training.learners.evidence.views import View, Viewer

BATCH = 8
COLOUR, TEXTURE, CONTEXT = 0.5, 0.6, 0.3  # their usual lengths, where the last block's is 1
WHITENING = 0.25
TEXTURE_WHITENING = 0.5  # in full, since an early block's main directions are only light and colour
EACH = 128  # patches of each photo that the decoder is computed from


class Tokens(NamedTuple):
    view: View
    patches: Tensor  # rows, columns, the three taps side by side
    summary: Tensor  # the class token, and then the mean patch


@dataclass(frozen=True)
class TokenReader:
    features: FeatureReader
    viewer: Viewer

    def read(self, views: Sequence[tuple[Object, int]]) -> Iterator[Tokens]:
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            for start in range(0, len(views), BATCH):
                drawn = list(pool.map(lambda v: self.viewer.draw(*v), views[start : start + BATCH]))
                found = self.features.entries(view.image for view in drawn)
                for view, (_, (patches, summary)) in zip(drawn, found, strict=True):
                    yield Tokens(view, patches, summary.ravel().float())


class Channels(NamedTuple):
    """The slices of a feature that hold its colour, texture, shape and context."""

    colour: slice
    texture: slice
    shape: slice
    context: slice

    def strongest(self, count: int) -> slice:
        """Return the channels of the last block's `count` strongest directions."""
        return slice(max(self.shape.start, self.shape.stop - count), self.shape.stop)


@dataclass(frozen=True)
class Decoder:
    """A decoder in four parts, which equals the served one but does not multiply by its zeros."""

    parts: tuple[Layers, ...]

    @classmethod
    def computed(cls, read: Iterator[Tokens], patch: int, seed: int) -> "Decoder":
        random, tokens, colours, summaries = np.random.default_rng(seed), [], [], []
        for view, patches, summary in read:
            some = random.permutation(np.flatnonzero(view.counted))[:EACH]
            tokens.append(patches.flatten(0, 1)[some].float().numpy())
            colours.append(functional.avg_pool2d(view.image, patch).flatten(1).T[some].numpy())
            summaries.append(summary.chunk(2)[0].numpy())
        first, early, last = np.hsplit(np.concatenate(tokens), 3)
        rgb = np.concatenate(colours) * IMAGENET_DEVIATION + IMAGENET_MEAN
        mean = np.mean(summaries, axis=0)
        # Photos that are all alike must not make a new one's class token outweigh its patches.
        spread = max(np.linalg.norm(summaries - mean, axis=1).mean(), 0.3 * np.linalg.norm(mean))
        return cls(
            (
                colour_waves(first, rgb, COLOUR, seed),
                # Layer norm leaves two directions with next to no variance.
                main_directions(early, early.shape[1] - 2, TEXTURE_WHITENING, TEXTURE),
                main_directions(last, last.shape[1] - 2, WHITENING),
                linear(np.eye(len(mean)) * CONTEXT / spread, mean),
            )
        )

    @classmethod
    def of(cls, layers: Sequence[Layer]) -> "Decoder":
        """Split the served decoder's layers into the four parts that lie side by side in them."""
        (hidden, lift), (output, bias) = layers
        width = hidden.shape[1] // 4
        straight = [width - 2, width - 2, width]
        units, channels = (
            list(starmap(slice, pairwise(np.cumsum([0, len(b) - sum(straight), *straight]))))
            for b in (lift, bias)
        )
        inputs = np.hsplit(hidden, 4)
        parts = zip(inputs, units, channels, strict=True)
        return cls(tuple(((x[u], lift[u]), (output[c, u], bias[c])) for x, u, c in parts))

    @cached_property
    def channels(self) -> Channels:
        ends = np.cumsum([0, *(len(output[1]) for _, output in self.parts)]).tolist()
        return Channels(*map(slice, ends, ends[1:]))

    def features(self, patches: Tensor, summary: Tensor) -> Tensor:
        """Return a canvas's features (C, h, w), as the service gives them."""
        decoded = self._decoded(patches, summary).permute(2, 0, 1)[None]
        return functional.interpolate(decoded, scale_factor=RAISED, mode="bilinear")[0]

    def recall(self, reader: FeatureReader, image: Floats) -> Floats:
        """Return a canvas's features from the cache, in place of the served network."""
        return self.features(*reader.stored(image)).numpy()

    def cells(self, tokens: Tokens) -> Floats:
        """Return unit features (n, C) for one of each patch's four interpolated cells."""
        cells = self._decoded(tokens.patches, tokens.summary)
        cells[1:] = torch.lerp(cells[1:], cells[:-1], 0.25)
        cells[:, 1:] = torch.lerp(cells[:, 1:], cells[:, :-1], 0.25)
        return functional.normalize(cells.flatten(0, 1), dim=1).numpy()

    def _decoded(self, patches: Tensor, summary: Tensor) -> Tensor:
        inputs = *patches.float().chunk(3, dim=2), summary.float().ravel().chunk(2)[0]
        waves, *straight = (
            functional.linear(x, *hidden)
            for x, (hidden, _) in zip(inputs, self._tensors, strict=True)
        )
        outputs = [functional.linear(waves.relu_(), *self._tensors[0][1])]
        outputs += [
            x.add_(bias) for x, (_, (_, bias)) in zip(straight, self._tensors[1:], strict=True)
        ]
        return torch.cat([x.expand(*patches.shape[:2], -1) for x in outputs], dim=2)

    @cached_property
    def _tensors(self) -> list[list[list[Tensor]]]:
        return [
            [[torch.tensor(values).float() for values in layer] for layer in part]
            for part in self.parts
        ]
