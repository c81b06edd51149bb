"""From a photo to its match, and from a match back to the pixels.

Serving, calibration, the atlas and evaluation all go through here, so what is measured is what
is served.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from PIL import Image

from cave.arrays import Floats
from cave.batching import Batcher
from cave.graph.runtime import ForwardPass, Runtime
from cave.matching import Dictionary, Match
from cave.photos.box import Box
from cave.photos.decoding import Photo
from cave.photos.framing import Frame, Framing, network_input


@dataclass(frozen=True)
class Reading:
    frame: Frame
    image: Floats  # what the network read
    view: Image.Image  # the frame's region; at its `view_size`, if the reading is traceable
    forward: ForwardPass
    match: Match
    seconds: dict[str, float]  # by stage

    def lead(self, label: int, concept: int) -> float:
        """The mean lead of a concept's cells over the best of any other class, or background."""
        _, cosines, rivals = self.forward.nearest
        return float((cosines - rivals.clip(min=-1))[self.match.cells(label, concept)].mean())


@dataclass(frozen=True)
class Engine:
    runtime: Runtime
    dictionary: Dictionary
    framing: Framing

    def read(self, photo: Photo, place: Box | Frame, traceable: bool = True) -> Reading:
        """A reading that need not be `traceable` is faster, and may share a batch."""
        start = time.perf_counter()
        frame = place if isinstance(place, Frame) else self.framing.frame(photo.size, place)
        view = photo.crop(frame.region, frame.draft_size if photo.drafts else frame.view_size)
        image = network_input(frame.canvas(view))
        if traceable and view.size != frame.view_size:
            view = photo.crop(frame.region, frame.view_size)
        decoded = time.perf_counter()
        if traceable:
            forward = self.runtime.forward(image, self.dictionary)
        else:
            forward = self._batcher(image)
        match = self.dictionary.pay(forward.nearest, frame.counted())
        seconds = {"decode": decoded - start, "forward": time.perf_counter() - decoded}
        return Reading(frame, image, view, forward, match, seconds)

    def maps(
        self, reading: Reading, label: int, concepts: Sequence[int], exact: bool = False
    ) -> Floats:
        """Each concept's relevance on the canvas: (n, H, W).

        They follow their class's routes, unless `exact`: then each takes a pass of its own.
        """
        match = reading.match
        parts = [match.payments * match.cells(label, concept) for concept in concepts]
        if exact and parts:
            return np.array([self.trace(reading, part) for part in parts])
        payments = np.reshape(parts, (-1, *match.payments.shape))
        return self._relevance(reading, match.paid_to(label), payments)

    def trace(self, reading: Reading, payments: Floats) -> Floats:
        """The exact relevance (H, W) of any (h, w) selection of the match's payments."""
        return self._relevance(reading, payments, payments[None])[0]

    def _relevance(self, reading: Reading, whole: Floats, payments: Floats) -> Floats:
        directions = self.dictionary.vectors[reading.forward.nearest.best]
        return self.runtime.relevance(reading.forward, directions, whole, payments)

    @cached_property
    def _batcher(self) -> Batcher[Floats, ForwardPass]:
        match = partial(self.runtime.match, dictionary=self.dictionary)
        return Batcher(match, self.runtime.batch)
