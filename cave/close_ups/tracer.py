"""Trace each close-up's score to its own pixels. One backward pass serves all, as none mix."""

import threading
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from cave.arrays import Floats
from cave.close_ups.extractor import APART, Pass, ShotExtractor, centred
from cave.close_ups.windows import centres, sampling
from cave.extractor.network import Network
from cave.extractor.transformer import BARRIER, TransformerNetwork, kept
from cave.graph.sessions import Chain, release_memory
from cave.tracer.attention.routing import FIRSTS, IS_PATCH, ROUTES, SAME, TRACE, Routing
from cave.tracer.attention.rules import without_sinks

REACH = 1.1  # how far a patch's relevance spreads, as a deviation in patches


class ShotTracer:
    """A tracer for many threads. Its graph is built on first use."""

    def __init__(self, read: Callable[[], Network], extractor: ShotExtractor) -> None:
        self._read: Callable[[], Network] | None = read
        self._extractor, self._building = extractor, threading.Lock()

    def trace(
        self, passes: Sequence[Pass], directions: Mapping[int, Floats], centre: Floats
    ) -> dict[int, Floats]:
        """Return how each patch (n, n) shares in the score of each shot that has `directions`.

        That score is the product of its directions (3, C) with its features less the `centre`.
        """
        shares, start = dict[int, Floats](), 0
        for each in passes:
            own = {
                n: directions[start + n] for n in range(len(each.shots)) if start + n in directions
            }
            if own:
                shares |= {start + n: found for n, found in self._traced(each, own, centre).items()}
            start += len(each.shots)
        return shares

    def _traced(
        self, forward: Pass, directions: Mapping[int, Floats], centre: Floats
    ) -> dict[int, Floats]:
        ends, (shots, row, outputs) = self._extractor.ends, forward
        first, (gain, _) = ends.network.first_patch, ends.network.final_norm
        tokens = np.array([outputs[name] for name in ends.taps])  # early and last
        gradients, starts = np.zeros_like(tokens), np.zeros(tokens.shape[:2], np.float32)
        for number, own in directions.items():
            span, weights = row.spans[number], shots[number].pooling(first)[:, row.numbers[number]]
            for tap, weight, direction, usual in zip((1, 1, 0), weights, own, centre, strict=True):
                x = tokens[tap, span]
                scores = ((ends.normed(x) - usual) @ direction).clip(min=0)
                starts[tap, span] += weight * (scores + 1e-9)
                gradients[tap, span] += np.outer(
                    weight, centred(direction * gain)
                ) / ends.deviations(x)
        totals, barrier = starts.sum(axis=0), row.inputs[BARRIER]
        is_patch = np.concatenate(row.numbers) >= first
        given = {
            BARRIER: barrier[None, None],
            SAME: np.eye(len(totals), dtype=np.float32),
            IS_PATCH: (is_patch * (barrier > APART)).astype(np.float32),
            FIRSTS: np.full((1, 1), TRACE, np.float32),
        }
        for depth, gradient, start in zip(
            ends.network.architecture.taps, gradients, starts, strict=True
        ):
            given[kept(depth, "gradient")] = gradient
            given[kept(depth, "share")] = ((start + TRACE) / (totals + 2 * TRACE))[None, :, None]
        routes, found = self._built().run(outputs | given, [ROUTES])[ROUTES][0], {}
        for number in directions:
            span, shares = row.spans[number], np.zeros(len(shots[number].kept))
            own = totals[span] @ without_sinks(routes[span, span])
            shares[row.numbers[number][first:] - first] = own[first:] + TRACE
            found[number] = shares.reshape(shots[number].side, -1) / shares.sum()
        return found

    def _built(self) -> Chain:
        with self._building:
            if self._read:
                network = self._read()
                assert isinstance(network, TransformerNetwork)
                routing = Routing(network, self._extractor.precision, batched=False)
                self._routing = self._extractor.open(routing.through_blocks(True), as_written=True)
                self._read = None  # it may hold the weights' files
                del network, routing
                release_memory()
        return self._routing


def on_canvas(shares: Floats, window: Floats, mask: Floats) -> Floats:
    """Spread each patch's share (n, n) over the nearby pixels of `mask` (H, W) in its window."""
    side, kernels = len(shares), []
    for axis in 1, 0:
        points = 4 * side
        gaps = (centres(side)[:, None] - centres(points) / 4) / REACH
        used = sampling(window[axis], window[axis + 2], points, mask.shape[1 - axis])
        kernels.append(np.exp(-(gaps.clip(-6, 6) ** 2) / 2) @ used)
    down, across = kernels
    spread = down.T @ shares.astype(np.float32) @ across * mask
    return np.asarray(spread * np.float32(shares.sum() / spread.sum()))
