"""Trace a transformer: cells to tokens, through its blocks to patches, and on to pixels."""

from collections import defaultdict

import numpy as np

from cave.arrays import Floats
from cave.extractor.batching import Batcher
from cave.extractor.network import FEATURES, IMAGE, POOLED
from cave.extractor.runtime import Extractor
from cave.extractor.transformer import HIDDEN, TransformerNetwork, raising
from cave.tracer.attention.pixels import Pixels
from cave.tracer.attention.routing import GRADIENT, PLACES, ROUTES, TRACE, Routing
from cave.tracer.runtime import Trail

SINK = 2.0  # The median token may send one patch at most this many times what is typical.


class AttentionRules:
    def __init__(self, network: TransformerNetwork, extractor: Extractor) -> None:
        self._extractor = extractor
        routing = Routing(network, extractor.precision, extractor.batch > 1)
        self._routing = extractor.open(*routing.stages(), as_written=True)
        self._needed = {name for session in self._routing.sessions for name in session.inputs}
        self._down, self._across = map(raising, network.patches)
        self._pixels = Pixels(network.canvas, network.patches, extractor.open)
        self._forwards = Batcher(self._forward, extractor.batch)
        self._backwards = Batcher(self._backward, extractor.batch)

    def forward(self, image: Floats) -> Trail:
        return self._forwards(image)

    def trace(self, trail: Trail, directions: Floats, whole: Floats, parts: Floats) -> Floats:
        # This is the gradient of the paying cells' cosines, with each feature's length held fixed.
        lengths = np.maximum(np.linalg.norm(trail.features, axis=0), 1e-12)
        gradient = self._to_tokens(directions.transpose(2, 0, 1) * ((whole > 0) / lengths))
        routes = without_sinks(self._backwards((trail, gradient.reshape(len(gradient), -1).T)))
        payments = self._to_tokens(np.concatenate([whole[None], parts]))
        patches = (payments.reshape(len(payments), -1) @ routes).reshape(payments.shape)
        return self._pixels(trail.image, patches[0], patches[1:])

    def _forward(self, images: list[Floats]) -> list[Trail]:
        batch = {IMAGE: self._extractor.padded(images)}
        outputs = self._extractor.session.run(batch, [FEATURES, POOLED])
        kept = {name: outputs[name] for name in self._needed & outputs.keys()}
        return [
            Trail(image, outputs[FEATURES][n], outputs[POOLED][n], outputs[HIDDEN], kept, n)
            for n, image in enumerate(images)
        ]

    def _backward(self, calls: list[tuple[Trail, Floats]]) -> list[Floats]:
        """Return each gradient's routes. Trails that shared a forward pass share this one too."""
        passes, routes = defaultdict(list), dict[int, Floats]()
        for number, (trail, _) in enumerate(calls):
            passes[id(trail.activations)].append(number)
        for numbers in passes.values():
            trails, gradients = zip(*(calls[n] for n in numbers), strict=True)
            places = np.array([trail.place for trail in trails])
            given = trails[0].activations | {GRADIENT: np.concatenate(gradients), PLACES: places}
            routes |= dict(zip(numbers, self._routing.run(given, [ROUTES])[ROUTES], strict=True))
        return [routes[number] for number in range(len(calls))]

    def _to_tokens(self, cells: Floats) -> Floats:
        """Give each cell's values back to the four tokens that it blends, in the same measure."""
        return self._down.T @ cells.astype(np.float32) @ self._across


def without_sinks(routes: Floats) -> Floats:
    """Scale down the routes to a patch on which most tokens park attention, whatever they show.

    DINOv2 keeps facts about the whole photo in a few patches, such as the top left one.
    """
    usual = np.maximum(np.median(routes, axis=0), TRACE)
    kept = routes * np.minimum(SINK * np.median(usual) / usual, 1)
    np.fill_diagonal(kept, routes.diagonal() + TRACE)
    return np.asarray(kept / kept.sum(axis=1, keepdims=True))
