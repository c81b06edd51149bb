"""A network on its device, ready to turn canvases into cells."""

import logging
from collections.abc import Callable, Sequence
from typing import get_args

import numpy as np

from cave.arrays import Floats
from cave.errors import BundleError, DeviceError, OptionError, quoted
from cave.extractor.batching import Batcher
from cave.extractor.network import FEATURES, IMAGE, Network, Precision
from cave.graph import gpu
from cave.graph.builder import Graph
from cave.graph.sessions import (
    PROVIDERS,
    Chain,
    Device,
    choose_device,
    open_session,
    release_memory,
)

GPU_BATCH = 8

log = logging.getLogger("cave")


class Extractor:
    """A network on a device. It knows no class and keeps no state, so threads may share it."""

    def __init__(
        self,
        read: Callable[[], Network],
        device: Device = "auto",
        threads: int = 0,
        batch: int = 1,
        precision: Precision = "fp32",
    ) -> None:
        """Start the network. `batch` is the most canvases in a pass; 0 suits it to the device.

        The network comes from `read`, so that its weights can be freed before the warm-up.
        """
        if batch < 0:
            raise OptionError(f"batch must be 0 or more, not {batch}")
        if precision not in get_args(Precision):
            raise OptionError(f"precision must be fp32, fp16 or int8, not {quoted(precision)}")
        if precision == "int8":
            if device == "cuda":
                raise OptionError("precision int8 runs only on a CPU: use fp32, or --device cpu")
            # A batch would share its scales, and an answer would depend on its neighbours.
            device, batch = "cpu" if device == "auto" else device, 1
        self.device, self._threads, self.precision = choose_device(device), threads, precision
        try:
            self._start(read, batch)
        except Exception as error:  # ONNX Runtime's errors share no base class
            if self.device == "cpu" or isinstance(error, BundleError):
                raise
            failure = f"the GPU does not work: {gpu.diagnose(gpu.find_card(), error)}"
            if device == "cuda":
                raise DeviceError(f"{failure}; or use --device cpu") from error
            log.warning("Running on the CPU, because %s", failure)
            self.device = "cpu"
            self._start(read, batch)
        self._batcher: Batcher[Floats, Floats] = Batcher(
            lambda images: self.extract(images), self.batch
        )

    @property
    def provider(self) -> str:
        return PROVIDERS[self.device]

    def __call__(self, image: Floats) -> Floats:
        """Return features (C, h, w), not of unit length. Concurrent calls may share a pass."""
        return self._batcher(image)

    def extract(self, images: Sequence[Floats]) -> list[Floats]:
        """Return the features of up to `batch` images (3, H, W), from one pass."""
        features = self.session.run({IMAGE: self.padded(images)}, [FEATURES], keep=())[FEATURES]
        return list(features[: len(images)])

    def padded(self, images: Sequence[Floats]) -> Floats:
        size = next(size for size in self._sizes if size >= len(images))
        return np.stack([*images, *[images[0]] * (size - len(images))])

    def open(self, *graphs: Graph, as_written: bool = False) -> Chain:
        """Open `graphs` on the extractor's device, so that activations need never leave it."""
        sessions = [open_session(graph, self.device, self._threads, as_written) for graph in graphs]
        return Chain(sessions, {k: v for graph in graphs for k, v in graph.constants.items()})

    def _graphs(self, network: Network) -> list[Graph]:
        return network.stages(self.precision)

    def _start(self, read: Callable[[], Network], batch: int) -> None:
        if self.device == "cuda":
            gpu.load_libraries()
        self.batch = batch or (GPU_BATCH if self.device == "cuda" else 1)
        # Padding makes a batch's size change less often, and cuDNN plans afresh at each change.
        self._sizes = [*(2**power for power in range((self.batch - 1).bit_length())), self.batch]
        network = read()
        self.canvas, graphs = network.canvas, self._graphs(network)
        del network
        self.session = self.open(*graphs)
        del graphs
        release_memory()
        for size in self._sizes:  # a missing cuDNN may show only at the first convolution
            features = self.extract([np.zeros((3, *self.canvas))] * size)[0]
        self.stride: int = self.canvas[0] // features.shape[1]  # canvas pixels to a cell
