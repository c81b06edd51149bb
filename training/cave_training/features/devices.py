"""The choice of the device and the precision in which torch runs."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from cave.errors import OutOfMemoryError


def best_device() -> torch.device:
    """Return this process's own GPU, or the CPU if the machine has none."""
    gpu = torch.cuda.is_available()
    return torch.device(f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if gpu else "cpu")


@contextmanager
def gpu_memory() -> Iterator[None]:
    """Name the remedy if the GPU's memory runs out, and leave that free for ONNX Runtime after."""
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise OutOfMemoryError(
            "the GPU ran out of memory: stop what else nvidia-smi lists on it, or set "
            "CUDA_VISIBLE_DEVICES= to use the CPU, or if the recipe has those keys, halve "
            "batch_size and double accumulate with --set"
        ) from error
    finally:
        gc.collect()  # Tensors in a cycle would otherwise keep their blocks.
        torch.cuda.empty_cache()


def has_fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def in_bfloat16(device: torch.device, wanted: bool = True) -> torch.autocast:
    """Return a context that computes in bfloat16, if that is `wanted` and is the faster."""
    return torch.autocast(device.type, torch.bfloat16, wanted and has_fast_bfloat16(device))
