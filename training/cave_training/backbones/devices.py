"""Where torch runs."""

import ctypes
import os
import platform

import torch


def best_device() -> torch.device:
    """Of several processes on one machine, each has a GPU of its own."""
    gpu = torch.cuda.is_available()
    return torch.device(f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if gpu else "cpu")


def keep_freed_memory() -> None:
    """glibc unmaps each large tensor when it is freed, and mapping the next takes 30% of a step."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        for option in (trim_threshold, mmap_threshold):
            ctypes.CDLL(None).mallopt(option, 2**31 - 1)


def has_fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def has_fast_int8() -> bool:
    """On a CPU without VNNI, int8 is no faster than float32."""
    return torch.cpu._is_vnni_supported()


def in_bfloat16(device: torch.device, wanted: bool = True) -> torch.autocast:
    """Only where it is the faster."""
    return torch.autocast(device.type, torch.bfloat16, wanted and has_fast_bfloat16(device))
