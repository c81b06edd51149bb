"""Add a model of close-ups to a graph, by running its own finder and head on symbols."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from cave.close_ups.extractor import APART, Ends
from cave.close_ups.head import CloseUpHead, middles_of, spread_of
from cave.close_ups.shots import Shot
from cave.close_ups.windows import shrunk
from cave.extractor.transformer import BARRIER, OFFSETS, PIXELS, TransformerNetwork
from cave.graph.standard import Standard
from cave.graph.symbolic import Symbol
from cave.standalone.network import inlined


class Scores(NamedTuple):
    """The names of what a head gives in a graph."""

    contributions: str  # 1, classes, concepts
    evidence: str  # 1, classes, rows, columns
    recognition: str


def close_up_scores(
    add: Standard, network: TransformerNetwork, head: CloseUpHead, scaled: str, painted: str
) -> Scores:
    """Score a `scaled` canvas (1, 3, H, W), of which the pixels (H, W) in `painted` are allowed."""
    ends, backbone = Ends(network), network.packed("fp32")
    image: Any = Symbol(add, scaled, (1, 3, *network.canvas))[0]
    allowed: Any = Symbol(add, painted, network.canvas)

    def together(shots: list[Shot]) -> list[Any]:
        """Read shots of one focus. Shapes are fixed, so a patch that is not kept is only barred."""
        pixels, offsets, barriers = zip(*map(ends.inputs, shots), strict=True)
        firsts = np.zeros(network.first_patch)
        barred = [np.concatenate([firsts, APART * (1 - shot.kept)]) for shot in shots]
        barrier: Any = np.stack(barred)[:, None, None] + barriers[0]
        given: Any = np.stack(pixels)
        names = inlined(
            add, backbone, {PIXELS: given.name, OFFSETS: offsets[0], BARRIER: barrier.name}
        )
        shape = len(shots), *offsets[0].shape
        taps: Any = [Symbol(add, str(names[tap]), ()).shaped(shape) for tap in ends.taps]
        return [shot.summary(*(ends.normed(x[n]) for x in taps)) for n, shot in enumerate(shots)]

    def read(shots: Sequence[Shot]) -> list[Any]:
        runs = groupby(shots, lambda shot: np.asarray(shot.focus).tolist())
        return [summary for _, run in runs for summary in together(list(run))]

    found = head.finder.find(read, image, allowed, ends.sizes)
    shots = head.finder.cut_out(image, found, ends.sizes)
    features = np.stack(
        [own * shot.kept.max() for own, shot in zip(read(shots), shots, strict=True)]
    )
    paid, _, recognition = head.judged(features)
    shown = shrunk(head.finder.masks(found, shots, ends.sizes), ends.sizes.patch) > 0
    spread = spread_of(middles_of(found.windows / ends.sizes.patch, shown))
    evidence = (paid @ spread.reshape(len(shots), -1)).reshape(1, -1, *spread.shape[1:])
    symbols: Any = paid[None], evidence, recognition
    return Scores(*(each.name for each in symbols))
