"""The choice of the device and the precision in which torch runs."""

import os

import torch


def best_device() -> torch.device:
    """Return this process's own GPU, or the CPU if the machine has none."""
    gpu = torch.cuda.is_available()
    return torch.device(f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if gpu else "cpu")


def has_fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def in_bfloat16(device: torch.device, wanted: bool = True) -> torch.autocast:
    """Return a context that computes in bfloat16, if that is `wanted` and is the faster."""
    return torch.autocast(device.type, torch.bfloat16, wanted and has_fast_bfloat16(device))
