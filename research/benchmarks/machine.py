"""What the benchmark runs on."""

import os
import platform
import time
from importlib.metadata import version
from pathlib import Path
from typing import Any


def describe(device: str) -> str:
    import onnxruntime
    import torch

    facts = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
    cpu = facts.partition("model name")[2].partition("\n")[0].strip("\t: ") or platform.machine()
    gpu = f", {torch.cuda.get_device_name()}" if device == "cuda" else ""
    programs = f"ONNX Runtime {onnxruntime.__version__}, torch {version('torch')}"
    return f"{cpu}, {os.cpu_count()} cores{gpu}; {programs}"


def peak_memory(pid: int) -> int | None:
    """Resident bytes at their highest, where Linux tells."""
    status = Path(f"/proc/{pid}/status")
    if not status.exists():
        return None
    return int(status.read_text().partition("VmHWM:")[2].split()[0]) * 1024


def matrix_rate(device: str) -> float:
    """Operations a second in a large float32 product: the better of torch's and NumPy's."""
    import torch

    side = 2048 if device == "cpu" else 8192
    matrix = torch.rand(side, side, device=device)
    times = []
    operands: list[Any] = [matrix, matrix.numpy()] if device == "cpu" else [matrix]
    for operand in operands:
        for _ in range(6):
            start = time.perf_counter()
            float((operand @ operand)[0, 0])
            times.append(time.perf_counter() - start)
    return 2 * side**3 / min(times)
