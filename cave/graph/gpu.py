"""Ask NVIDIA's driver about the card, and say why it does not work."""

import contextlib
import ctypes
import io
import re
import sys
from typing import NamedTuple

import onnxruntime

from cave.errors import quoted

# ONNX Runtime's CUDA 13 build has code for these, and no PTX from which to compile for others.
SUPPORTED = (7, 5), (8, 0), (9, 0), (12, 0)  # each also runs on its later minor versions
LEAST_DRIVER = 13_000  # CUDA 13.0, which came with driver R580
_MAJOR, _MINOR = 75, 76  # the driver's numbers for the two halves of a compute capability

# ONNX Runtime has no exception types for these. They are its arena's, CUDA's and cuDNN's words.
OUT_OF_MEMORY = re.compile(
    "Failed to allocate|smaller than requested bytes|out of memory|bad.alloc|ALLOC(ATION)?_FAILED"
)
FAILURE = re.compile("CU(DA|DNN|DNN_FE|BLAS)[ _](failure|error|STATUS)", re.IGNORECASE)
_NO_LIBRARY = re.compile(r"could not load its|Failed to load|libcu|\.dll|SUBLIBRARY")


class Card(NamedTuple):
    name: str
    capability: tuple[int, int]
    megabytes: int
    driver: int  # the newest CUDA that it runs: 13010 is 13.1

    def __str__(self) -> str:
        major, minor = self.capability
        return f"{self.name} (compute capability {major}.{minor}, {self.megabytes:,} MB)"


def find_card() -> Card | None:
    """Return the first card, if any. ONNX Runtime lists CUDA even where there is no GPU."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None
    device, major, minor, version = (ctypes.c_int() for _ in range(4))
    if driver.cuInit(0) or driver.cuDeviceGet(ctypes.byref(device), 0):
        return None
    name, memory = ctypes.create_string_buffer(256), ctypes.c_size_t()
    driver.cuDeviceGetName(name, len(name), device)
    driver.cuDeviceGetAttribute(ctypes.byref(major), _MAJOR, device)
    driver.cuDeviceGetAttribute(ctypes.byref(minor), _MINOR, device)
    driver.cuDeviceTotalMem_v2(ctypes.byref(memory), device)
    driver.cuDriverGetVersion(ctypes.byref(version))
    capability = major.value, minor.value
    return Card(name.value.decode(), capability, memory.value // 10**6, version.value)


def load_libraries() -> None:
    """Load CUDA's libraries silently, since failures on standard output would spoil `--json`."""
    with contextlib.redirect_stdout(io.StringIO()):
        onnxruntime.preload_dlls()


def diagnose(card: Card | None, error: Exception) -> str:
    """Return the cause of a failure to start on the card, and its remedy."""
    if card and not any(card.capability[0] == a and card.capability[1] >= b for a, b in SUPPORTED):
        return (
            f"ONNX Runtime has no code for the {card}. "
            "Use a card of compute capability 7.5, 8, 9 or 12, such as a T4, A100, L4 or H100"
        )
    if card and card.driver < LEAST_DRIVER:
        return f"its driver runs only CUDA {card.driver // 1000}. Install driver R580 or newer"
    if OUT_OF_MEMORY.search(f"{error} {error.__cause__}"):
        return "its memory is full. Stop what nvidia-smi lists on it, or lower CAVE_BATCH"
    if _NO_LIBRARY.search(str(error)):
        return "the CUDA libraries are missing. Install the gpu extra: pip install '.[gpu]'"
    return f"it failed with {quoted(error, 300)}. Check that nvidia-smi shows no error"
