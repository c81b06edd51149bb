"""Where torch runs."""

import os

import torch


def best_device() -> torch.device:
    """Of several processes on one machine, each has a GPU of its own."""
    gpu = torch.cuda.is_available()
    return torch.device(f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if gpu else "cpu")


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
