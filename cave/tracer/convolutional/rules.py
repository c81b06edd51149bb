"""Run the graphs that trace a convolutional network."""

import numpy as np

from cave.arrays import Floats
from cave.extractor.convolutional import ConvolutionalNetwork, tapped
from cave.extractor.network import FEATURES, IMAGE, POOLED
from cave.extractor.runtime import Extractor
from cave.graph.sessions import release_memory
from cave.tracer.convolutional.relevance import DIRECTIONS, WHOLE, derive
from cave.tracer.convolutional.routing import MAPS, PAYMENTS
from cave.tracer.runtime import Trail

CHUNK = 5  # concepts that are routed together; bounds the memory of a request for 20


class ConvolutionalRules:
    def __init__(self, network: ConvolutionalNetwork, extractor: Extractor) -> None:
        relevance, routing, taps = derive(network)
        self._relevance = extractor.open(relevance, as_written=True)
        self._routing = extractor.open(routing, as_written=True)
        del relevance
        release_memory()
        # Keeping activations slows a convolutional pass, so classifying has a graph without them.
        self._forward = extractor.open(network.forward_graph(taps))
        self._fixed = extractor.device == "cuda"  # cuDNN keeps a plan for only the last shape
        self._hidden = tapped(network.layers[-1].inputs[0])

    def forward(self, image: Floats) -> Trail:
        outputs = self._forward.run({IMAGE: image[None]}, [FEATURES, POOLED])
        features, pooled = outputs.pop(FEATURES)[0], outputs.pop(POOLED)[0]
        return Trail(image, features, pooled, outputs[self._hidden], outputs)

    def trace(self, trail: Trail, directions: Floats, whole: Floats, parts: Floats) -> Floats:
        starts = {WHOLE: whole.reshape(-1, 1), DIRECTIONS: directions.reshape(whole.size, -1)}
        routes = self._relevance.run(trail.activations | starts)
        maps = np.empty((len(parts), *trail.image.shape[1:]), np.float32)
        for start in range(0, len(parts), CHUNK):
            chunk = parts[start : start + CHUNK, None]
            padded = np.resize(chunk, (CHUNK, *chunk.shape[1:])) if self._fixed else chunk
            traced = self._routing.run(routes | {PAYMENTS: padded}, [MAPS])[MAPS]
            maps[start : start + CHUNK] = traced[: len(chunk), 0]
        return maps
