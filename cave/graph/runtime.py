"""A network, ready to match cells to concepts and to trace them back."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import onnxruntime

from cave.arrays import Floats
from cave.errors import BundleError, DeviceError, OptionError, quoted
from cave.graph.forward import COSINES, NEAREST, OWNERS, RIVALS, VECTORS, forward_graph
from cave.graph.network import FEATURES, IMAGE, Network
from cave.graph.relevance import DIRECTIONS, WHOLE, derive
from cave.graph.routing import MAPS, PAYMENTS
from cave.graph.sessions import PROVIDERS, Device, Session, choose_device, release_memory
from cave.matching import Dictionary, Nearest

CHUNK = 5  # concepts that are routed together; bounds the memory of a request for 20
GPU_BATCH = 8

log = logging.getLogger("cave")


@dataclass(frozen=True)
class ForwardPass:
    nearest: Nearest
    activations: dict[str, Any]  # (1, h, w, C), from the last layer back; left on the device
    _batch: Any
    _row: int

    @cached_property
    def features(self) -> Floats:
        """(C, h, w), copied from the device only if they are asked for."""
        return self._batch.numpy()[self._row].copy()


class Runtime:
    """Safe to share between threads: a request's state lives in its `ForwardPass`."""

    def __init__(
        self, read: Callable[[], Network], device: Device = "auto", threads: int = 0, batch: int = 1
    ) -> None:
        """`batch` is the most photos that `match` takes at once; 0 suits it to the device.

        The network comes from `read`, so that its weights can be freed before the warm-up.
        """
        if batch < 0:
            raise OptionError(f"batch must be 0 or more, not {batch}")
        self.device = choose_device(device)
        try:
            self._start(read, threads, batch)
        except Exception as error:  # ONNX Runtime's errors share no base class
            if self.device == "cpu" or isinstance(error, BundleError):
                raise
            failure = (
                f"the GPU does not work ({quoted(error, 300)}). It needs the gpu extra "
                "(pip install '.[gpu]') and NVIDIA driver R580 or newer"
            )
            if device == "cuda":
                raise DeviceError(f"{failure}; or use --device cpu") from error
            log.warning("Running on the CPU, because %s", failure)
            self.device = "cpu"
            self._start(read, threads, batch)

    @property
    def provider(self) -> str:
        return PROVIDERS[self.device]

    def match(self, images: Sequence[Floats], dictionary: Dictionary) -> list[ForwardPass]:
        """Each cell's nearest concept, for up to `batch` images (3, H, W)."""
        size = next(size for size in self._sizes if size >= len(images))
        batch = np.stack([*images, *[images[0]] * (size - len(images))])
        return _passes(self._lean, batch, dictionary)[: len(images)]

    def forward(self, image: Floats, dictionary: Dictionary) -> ForwardPass:
        """As `match` for one image, keeping the activations that `relevance` needs."""
        return _passes(self._tapped, image[None], dictionary)[0]

    def relevance(
        self, forward: ForwardPass, directions: Floats, whole: Floats, payments: Floats
    ) -> Floats:
        """Maps (n, H, W) for `payments` (n, h, w), given each cell's winner (h, w, C).

        `whole` (h, w) is traced through every channel, and sets the routes that they follow. So
        they should be parts of it, and `whole`'s own map is exact.
        """
        maps = np.empty((len(payments), *self._image[1:]), np.float32)
        if len(payments):
            starts = {WHOLE: whole.reshape(-1, 1), DIRECTIONS: directions.reshape(whole.size, -1)}
            routes = self._relevance.run(forward.activations | starts)
            for start in range(0, len(payments), CHUNK):
                inputs = routes | {PAYMENTS: payments[start : start + CHUNK, None]}
                maps[start : start + CHUNK] = self._routing.run(inputs, [MAPS])[MAPS][:, 0]
        return maps

    def _start(self, read: Callable[[], Network], threads: int, batch: int) -> None:
        if self.device == "cuda":
            onnxruntime.preload_dlls()
        self.batch = batch or (GPU_BATCH if self.device == "cuda" else 1)
        # cuDNN plans afresh for each new shape, so batches are padded to a few that are warm.
        self._sizes = [*(2**power for power in range((self.batch - 1).bit_length())), self.batch]
        network = read()
        self._image, channels = network.shapes[IMAGE][1:], network.shapes[FEATURES][1]
        relevance, routing, taps = derive(network)
        self._relevance = Session(relevance, self.device, threads, as_written=True)
        self._routing = Session(routing, self.device, threads, as_written=True)
        del relevance
        release_memory()
        self._tapped = Session(forward_graph(network, taps), self.device, threads)
        release_memory()
        self._lean = Session(forward_graph(network), self.device, threads)
        del network
        release_memory()

        # A missing cuDNN may show only at the first convolution.
        image, vectors = np.zeros(self._image), np.ones((1, channels))
        dictionary = Dictionary(vectors[None], vectors[:0])
        for size in self._sizes:
            self.match([image] * size, dictionary)
        trial = self.forward(image, dictionary)
        payments = np.ones((CHUNK, *trial.nearest.best.shape))
        self.relevance(trial, vectors[trial.nearest.best], payments[0], payments)


def _passes(session: Session, images: Floats, dictionary: Dictionary) -> list[ForwardPass]:
    fetched = NEAREST, COSINES, RIVALS
    inputs = {IMAGE: images, VECTORS: dictionary.vectors, OWNERS: dictionary.owners}
    outputs = session.run(inputs, fetched)
    features, rows = outputs.pop(FEATURES), zip(*map(outputs.pop, fetched), strict=True)
    return [ForwardPass(Nearest(*row), outputs, features, index) for index, row in enumerate(rows)]
