"""From a photo to its match, and from a match back to the pixels.

Serving, calibration, the atlas and evaluation all go through here, so what is measured is what
is served.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from cave.arrays import Floats
from cave.graph.runtime import ForwardPass, Runtime
from cave.matching import Dictionary, Match
from cave.photos.box import Box
from cave.photos.decoding import Photo
from cave.photos.framing import Frame, Framing, network_input


@dataclass(frozen=True)
class Reading:
    frame: Frame
    view: Image.Image  # the frame's region, at its `view_size`
    forward: ForwardPass
    match: Match
    seconds: dict[str, float]  # by stage


@dataclass(frozen=True)
class Engine:
    runtime: Runtime
    dictionary: Dictionary
    framing: Framing

    def read(self, photo: Photo, box: Box) -> Reading:
        start = time.perf_counter()
        frame = self.framing.frame(photo.size, box)
        view = photo.crop(frame.region, frame.view_size)
        decoded = time.perf_counter()
        forward = self.runtime.forward(network_input(frame.canvas(view)))
        match = self.dictionary.match(forward.features, frame.counted())
        seconds = {"decode": decoded - start, "forward": time.perf_counter() - decoded}
        return Reading(frame, view, forward, match, seconds)

    def maps(self, reading: Reading, label: int, concepts: Sequence[int]) -> Floats:
        """Each concept's relevance on the canvas: (n, H, W)."""
        match = reading.match
        payments = [match.payments * match.cells(label, concept) for concept in concepts]
        return self.trace(reading, np.reshape(payments, (-1, *match.payments.shape)))

    def trace(self, reading: Reading, payments: Floats) -> Floats:
        """Relevance on the canvas for any (n, h, w) selection of the match's payments."""
        vectors = self.dictionary.concepts.reshape(-1, self.dictionary.concepts.shape[2])
        directions = vectors[reading.match.winners].transpose(2, 0, 1)  # unpaid cells carry none
        return self.runtime.relevance(reading.forward, directions, payments)
