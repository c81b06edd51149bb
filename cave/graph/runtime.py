"""Run the forward and relevance graphs in ONNX Runtime, on CUDA or on the CPU."""

import ctypes
import logging
import re
import sys
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import onnxruntime

from cave.arrays import Floats
from cave.errors import DeviceError, OptionError, OutOfMemoryError, quoted
from cave.graph.builder import Builder
from cave.graph.network import FEATURES, IMAGE, Network
from cave.graph.relevance import DIRECTIONS, MAPS, PAYMENTS, derive

Device = Literal["auto", "cpu", "cuda"]
CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
CHUNK = 5  # concepts that travel back together; bounds the memory of a request for 20

_CUDA_OPTIONS = {
    "cudnn_conv_algo_search": "HEURISTIC",
    "use_tf32": "0",  # TF32 can change which concept wins a cell
    "arena_extend_strategy": "kSameAsRequested",
}
# ONNX Runtime has no exception type for this. These are its arena's, CUDA's and cuDNN's words.
_OUT_OF_MEMORY = re.compile(
    "Failed to allocate|smaller than requested bytes|out of memory|bad.alloc|ALLOC(ATION)?_FAILED"
)

log = logging.getLogger("cave")


@dataclass(frozen=True)
class ForwardPass:
    features: Floats  # C, h, w
    activations: dict[str, Any]  # left on the device, for `Runtime.relevance`


class Runtime:
    """Safe to share between threads: a request's state lives in its `ForwardPass`."""

    def __init__(self, network: Network, device: Device = "auto", threads: int = 0) -> None:
        self.device = _choose(device)
        self.input_shape, self._threads = network.shapes[IMAGE], threads
        backward, self._taps = derive(network)
        forward = _forward_graph(network, self._taps)
        try:
            self._start(forward, backward)
        except Exception as error:  # ONNX Runtime's errors share no base class
            if self.device == "cpu":
                raise
            failure = (
                f"the GPU does not work ({quoted(error, 300)}). It needs the gpu extra "
                "(pip install '.[gpu]') and NVIDIA driver R580 or newer"
            )
            if device == "cuda":
                raise DeviceError(f"{failure}; or use --device cpu") from error
            log.warning("Running on the CPU, because %s", failure)
            self.device = "cpu"
            self._start(forward, backward)

    @property
    def provider(self) -> str:
        return CUDA if self.device == "cuda" else CPU

    def forward(self, image: Floats) -> ForwardPass:
        """`image` is (3, H, W)."""
        binding = self._forward.io_binding()
        batch = np.ascontiguousarray(image[None], np.float32)
        binding.bind_cpu_input(IMAGE, batch)
        binding.bind_output(FEATURES, "cpu")
        for name in self._taps:
            binding.bind_output(name, self.device)
        _run(self._forward, binding)
        features, *activations = binding.get_outputs()
        return ForwardPass(
            features.numpy()[0].copy(), dict(zip(self._taps, activations, strict=True))
        )

    def relevance(self, forward: ForwardPass, directions: Floats, payments: Floats) -> Floats:
        """Maps (n, H, W) for `payments` (n, h, w), given each cell's winner (C, h, w)."""
        maps = np.empty((len(payments), *self.input_shape[2:]), np.float32)
        winners = np.ascontiguousarray(directions[None], np.float32)
        for start in range(0, len(payments), CHUNK):
            chunk = np.ascontiguousarray(payments[start : start + CHUNK, None], np.float32)
            binding = self._backward.io_binding()
            for name, value in forward.activations.items():
                binding.bind_ortvalue_input(name, value)
            binding.bind_cpu_input(DIRECTIONS, winners)
            binding.bind_cpu_input(PAYMENTS, chunk)
            binding.bind_output(MAPS, "cpu")
            _run(self._backward, binding)
            maps[start : start + CHUNK] = binding.copy_outputs_to_cpu()[0][:, 0]
        return maps

    def _start(self, forward: bytes, backward: bytes) -> None:
        if self.device == "cuda":
            onnxruntime.preload_dlls()
        self._forward, self._backward = self._session(forward), self._session(backward)
        # A missing cuDNN may show only at the first convolution.
        trial = self.forward(np.zeros(self.input_shape[1:], np.float32))
        self.relevance(trial, trial.features, np.ones_like(trial.features[:1]))

    def _session(self, graph: bytes) -> onnxruntime.InferenceSession:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self._threads
        options.log_severity_level = 3
        # Or one session's idle threads spin on the cores that the other needs.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        providers = [(CUDA, _CUDA_OPTIONS)] if self.device == "cuda" else [CPU]
        session = onnxruntime.InferenceSession(graph, options, providers, enable_fallback=0)
        if self.provider not in session.get_providers():  # it falls back without raising
            raise DeviceError(f"ONNX Runtime could not load its {self.provider}")
        return session


def _run(session: onnxruntime.InferenceSession, binding: onnxruntime.IOBinding) -> None:
    try:
        session.run_with_iobinding(binding)
    except Exception as error:
        if not _OUT_OF_MEMORY.search(str(error)):
            raise
        raise OutOfMemoryError(
            "the device ran out of memory for this photo: try again, or run fewer at once"
        ) from error


def _forward_graph(network: Network, taps: list[str]) -> bytes:
    add = Builder(network.opset)
    for layer in network.layers:
        inputs = (network.constants.get(name, name) for name in layer.inputs)
        add(layer.op, *inputs, output=layer.output, **layer.attributes)
    outputs = {name: network.shapes[name] for name in (FEATURES, *taps)}
    return add.finish({IMAGE: network.shapes[IMAGE]}, outputs)


def _choose(device: str) -> Literal["cpu", "cuda"]:
    if device not in ("auto", "cpu", "cuda"):
        raise OptionError(f"device must be auto, cpu or cuda, not {quoted(device)}")
    if device != "cpu" and _has_gpu():
        return "cuda"
    if device == "cuda":
        raise DeviceError(
            "the device is cuda, but no NVIDIA GPU was found: check that nvidia-smi lists one "
            "(in a container, that the GPU is passed in), or use --device cpu"
        )
    return "cpu"


def _has_gpu() -> bool:
    """Ask the driver. ONNX Runtime lists CUDA as available even where there is no GPU."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    count = ctypes.c_int()
    started = driver.cuInit(0) == 0 and driver.cuDeviceGetCount(ctypes.byref(count)) == 0
    return started and count.value > 0
