"""Run shots through the backbone, side by side in one row of tokens, but each on its own."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from cave.arrays import Floats, Ints
from cave.close_ups.shots import Shot, Sizes
from cave.close_ups.windows import around, crop
from cave.extractor.batching import Batcher
from cave.extractor.network import Network
from cave.extractor.runtime import Extractor
from cave.extractor.transformer import BARRIER, OFFSETS, PIXELS, TransformerNetwork, kept
from cave.graph.builder import Graph

APART = -1e4  # Added to a logit of attention, it leaves exactly no weight.


@dataclass(frozen=True)
class Ends:
    """The steps before and after the backbone's blocks. It holds few of the network's weights."""

    network: TransformerNetwork

    @cached_property
    def sizes(self) -> Sizes:
        return Sizes.of(self.network.canvas, self.network.embedding.shape[-1])

    @cached_property
    def offsets(self) -> dict[int, Floats]:
        """The tokens' offsets, by a shot's number of patches."""
        return {side**2: self.network.offsets_for(side) for side in self.sizes[1:]}

    @property
    def taps(self) -> list[str]:
        """The names of the early and the last tokens."""
        return [kept(depth, "input") for depth in self.network.architecture.taps]

    def inputs(self, shot: Shot) -> tuple[Floats, Floats, Floats]:
        """Return the pixels, offsets and barrier of all a shot's tokens, kept or not."""
        first, patch = self.network.first_patch, self.sizes.patch
        side = shot.side
        patches = shot.image.reshape(3, side, patch, side, patch).transpose(1, 3, 0, 2, 4)
        blank = np.zeros((first, 3 * patch**2), np.float32)
        barrier = np.zeros((first + side**2,) * 2, np.float32)
        if shot.focus is not None:
            # The class token then attends to each patch in proportion to its focus.
            barrier[0, first:] = np.log(shot.focus)
        return np.concatenate([blank, patches.reshape(side**2, -1)]), self.offsets[side**2], barrier

    def normed(self, tokens: Floats) -> Floats:
        gain, shift = self.network.final_norm
        return centred(tokens) / self.deviations(tokens) * gain + shift

    def deviations(self, tokens: Floats) -> Floats:
        variance = (centred(tokens) ** 2).sum(axis=1, keepdims=True) / tokens.shape[1]
        return np.sqrt(variance + self.network.architecture.epsilon)


class Row(NamedTuple):
    """The kept tokens of some shots, one after another."""

    inputs: dict[str, Floats]
    spans: list[slice]  # of each shot's tokens
    numbers: Sequence[Ints]  # which of that shot's tokens they are


class Pass(NamedTuple):
    """A forward pass over one row, which can be walked back."""

    shots: Sequence[Shot]
    row: Row
    outputs: dict[str, Any]


class ShotExtractor(Extractor):
    """A transformer on a device, which reads shots. Its cells are those of the whole canvas."""

    def read(self, shots: Sequence[Shot]) -> list[Floats]:
        """Return each shot's summary. Concurrent calls may share a pass."""
        rows = ((some, self._row(some)) for some in self._grouped(shots))
        return self.summaries([Pass(some, row, self._rows(row)) for some, row in rows])

    def passes(self, shots: Sequence[Shot]) -> list[Pass]:
        """Read the shots, and keep every activation for the tracer."""
        rows = ((some, self._row(some)) for some in self._grouped(shots))
        return [Pass(s, row, self.session.run(_batched([row]), self.ends.taps)) for s, row in rows]

    def attended(self, shot: Shot) -> tuple[Floats, Floats]:
        """Return a look's summary, and the class token's last logit of attention to each patch."""
        network, row = self.ends.network, self._row([shot])
        queries, keys = (kept(network.architecture.taps[-1] - 1, x) for x in ("query", "key"))
        outputs = self.session.run(_batched([row]), [*self.ends.taps, queries, keys], keep=())
        logits = np.zeros(len(shot.kept), np.float32)
        logits[shot.kept > 0] = outputs[keys][network.first_patch :] @ outputs[queries][0]
        return self.summaries([Pass([shot], row, outputs)])[0], logits

    def summaries(self, passes: Sequence[Pass]) -> list[Floats]:
        found = []
        for shots, row, outputs in passes:
            taps = np.array([self.ends.normed(outputs[name]) for name in self.ends.taps])
            for shot, span, numbers in zip(shots, row.spans, row.numbers, strict=True):
                count = self.ends.network.first_patch + len(shot.kept)
                tokens = np.zeros((2, count, taps.shape[2]), np.float32)
                tokens[:, numbers] = taps[:, span]
                found.append(shot.summary(*tokens))
        return found

    def extract(self, images: Sequence[Floats]) -> list[Floats]:
        sizes, everything = self.ends.sizes, np.ones(self.ends.sizes.look**2, np.float32)
        window = around(self.canvas)
        shots = [Shot(crop(image, window, sizes.shape(sizes.look)), everything) for image in images]
        rows = [self._row([shot]) for shot in shots]
        done = zip(shots, rows, self._run(rows), strict=True)
        found = self.summaries([Pass([shot], row, outputs) for shot, row, outputs in done])
        return [tokens[1:].T.reshape(-1, sizes.look, sizes.look) for tokens in found]

    def _graphs(self, network: Network) -> list[Graph]:
        assert isinstance(network, TransformerNetwork)
        self.ends = Ends(network.without_blocks())
        # A CPU would waste time on attention between shots, and int8 has one scale for a pass.
        self.packs = self.device == "cuda"
        self._rows: Batcher[Row, dict[str, Floats]] = Batcher(self._run, self.batch)
        return [network.packed(self.precision)]

    def _grouped(self, shots: Sequence[Shot]) -> list[Sequence[Shot]]:
        return [shots] if self.packs else [[shot] for shot in shots]

    def _row(self, shots: Sequence[Shot]) -> Row:
        firsts = np.ones(self.ends.network.first_patch)
        numbers = [np.flatnonzero(np.append(firsts, shot.kept)) for shot in shots]
        stops = np.cumsum(list(map(len, numbers))).tolist()
        spans = list(map(slice, [0, *stops], stops))
        pixels, offsets, barrier = [], [], np.full((stops[-1],) * 2, APART, np.float32)
        for shot, span, own in zip(shots, spans, numbers, strict=True):
            every = self.ends.inputs(shot)
            pixels.append(every[0][own])
            offsets.append(every[1][own])
            barrier[span, span] = every[2][np.ix_(own, own)]
        inputs = {PIXELS: np.concatenate(pixels), OFFSETS: np.concatenate(offsets)}
        return Row(inputs | {BARRIER: barrier}, spans, numbers)

    def _run(self, rows: list[Row]) -> list[dict[str, Floats]]:
        outputs = self.session.run(_batched(rows), self.ends.taps, keep=())
        by_row = {name: np.split(outputs[name], len(rows)) for name in self.ends.taps}
        return [{name: each[n] for name, each in by_row.items()} for n in range(len(rows))]


def centred(tokens: Floats) -> Floats:
    return tokens - tokens.sum(axis=-1, keepdims=True) / tokens.shape[-1]


def _batched(rows: Sequence[Row]) -> dict[str, Floats]:
    """Stack the rows, and fill the shorter ones with tokens that no other attends to."""
    counts = [len(row.inputs[PIXELS]) for row in rows]
    pairs = [(row.inputs, max(counts) - own) for row, own in zip(rows, counts, strict=True)]
    barriers = [np.pad(own[BARRIER], (0, more), constant_values=APART) for own, more in pairs]
    return {BARRIER: np.stack(barriers)[:, None]} | {
        name: np.stack([np.pad(own[name], ((0, more), (0, 0))) for own, more in pairs])
        for name in (PIXELS, OFFSETS)
    }
