"""Choose the device, and run a graph on it in ONNX Runtime."""

import ctypes
import hashlib
import sys
import threading
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Literal
from weakref import WeakValueDictionary

import numpy as np
import onnxruntime

from cave.errors import DeviceError, OptionError, OutOfMemoryError, quoted
from cave.graph import gpu
from cave.graph.builder import Graph

Device = Literal["auto", "cpu", "cuda"]
RUNTIME: str = onnxruntime.__version__
PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}
# Packing keeps two copies of each relevance weight. It pays only where there are few positions.
MOST_PACKED = 200_000_000

_CUDA_OPTIONS = {
    "cudnn_conv_algo_search": "HEURISTIC",
    "use_tf32": "0",  # TF32 can change which concept wins a cell
    "arena_extend_strategy": "kSameAsRequested",
}


class Session:
    def __init__(self, graph: Graph, device: str, threads: int, as_written: bool = False) -> None:
        """Open `graph`. `as_written` keeps the nodes in their order, which frees memory early."""
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 3
        # Otherwise one session's idle threads spin on the cores that the next one needs.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        if as_written:
            options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
            # A fused node would go last, behind all else that is ready.
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        if as_written and sum(weight.nbytes for weight in graph.weights.values()) > MOST_PACKED:
            options.add_session_config_entry("session.disable_prepacking", "1")
        options.enable_mem_pattern = False  # Its block would add to the first run's memory.
        values = list(map(onnxruntime.OrtValue.ortvalue_from_numpy, graph.weights.values()))
        options.add_external_initializers(list(graph.weights), values)
        provider = PROVIDERS[device]
        providers = [(provider, _CUDA_OPTIONS if device == "cuda" else {})]
        self._session = onnxruntime.InferenceSession(
            graph.model, options, providers, enable_fallback=0
        )
        if provider not in self._session.get_providers():  # ONNX Runtime falls back silently.
            raise DeviceError(f"ONNX Runtime could not load its {provider}")
        self._device = device
        self.inputs = [each.name for each in self._session.get_inputs()]
        self._outputs = [output.name for output in self._session.get_outputs()]

    def run(
        self,
        inputs: Mapping[str, Any],
        fetch: Collection[str] = (),
        keep: Collection[str] | None = None,
    ) -> dict[str, Any]:
        """Run the graph, and return the outputs in `fetch` as arrays.

        Those in `keep`, by default all the others, stay on the device as OrtValues.
        """
        names = [n for n in self._outputs if keep is None or n in keep or n in fetch]
        binding = self._session.io_binding()
        arrays = {
            name: np.ascontiguousarray(value, np.float32)
            for name, value in inputs.items()
            if isinstance(value, np.ndarray)
        }
        try:
            for name, value in inputs.items():
                if name in arrays:
                    binding.bind_cpu_input(name, arrays[name])
                else:
                    binding.bind_ortvalue_input(name, value)
            for name in names:
                binding.bind_output(name, "cpu" if name in fetch else self._device)
            self._session.run_with_iobinding(binding)
        except Exception as error:
            if gpu.OUT_OF_MEMORY.search(str(error)):
                raise OutOfMemoryError(
                    "the device ran out of memory for this photo: try again, or run fewer at once"
                ) from error
            if gpu.FAILURE.search(str(error)):
                raise DeviceError(f"the GPU failed ({quoted(error, 200)}): try again") from error
            raise
        outputs = zip(names, binding.get_outputs(), strict=True)
        return {name: value.numpy().copy() if name in fetch else value for name, value in outputs}


@dataclass(frozen=True)
class Chain:
    """Sessions that run as one. Each reads the inputs, the `constants` and the earlier outputs."""

    sessions: list[Session]
    constants: Mapping[str, Any]

    def run(
        self,
        inputs: Mapping[str, Any],
        fetch: Collection[str] = (),
        keep: Collection[str] | None = None,
    ) -> dict[str, Any]:
        """Run the sessions in turn, with the arguments and results of `Session.run`."""
        if keep is not None:
            keep = {*keep, *(name for session in self.sessions for name in session.inputs)}
        outputs: dict[str, Any] = {}
        for session in self.sessions:
            known = {**self.constants, **inputs, **outputs}
            outputs |= session.run({name: known[name] for name in session.inputs}, fetch, keep)
        return outputs


_open: WeakValueDictionary[tuple[object, ...], Session] = WeakValueDictionary()
_opening = threading.Lock()


def open_session(graph: Graph, device: str, threads: int, as_written: bool = False) -> Session:
    """Open a session, or share an equal graph's, so that models hold one backbone only once."""
    content = hashlib.sha256(graph.model)
    for weight in graph.weights.values():
        content.update(weight.data)
    key = content.digest(), device, threads, as_written
    with _opening:
        if (session := _open.get(key)) is None:
            session = _open[key] = Session(graph, device, threads, as_written)
        return session


def release_memory() -> None:
    """Hand freed memory back, or glibc would keep the copies of weights that loading made."""
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
        libc.malloc_trim(0)


def choose_device(device: str) -> Literal["cpu", "cuda"]:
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
    return gpu.find_card() is not None
