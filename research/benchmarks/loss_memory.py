"""The contrastive loss's peak memory at ImageNet3D's size: `python -m benchmarks.loss_memory`."""

import os
import time

import torch
from torch.nn.functional import normalize

from benchmarks.machine import peak_memory
from cave_training.features.backbones.base import CHANNELS
from cave_training.features.devices import best_device
from cave_training.learners.registry import load_recipe
from cave_training.learners.volumes import losses
from cave_training.learners.volumes.banks import Banks

CLASSES = 189

if __name__ == "__main__":
    recipe, device = load_recipe("paper"), best_device()
    cells = recipe.batch_size * recipe.gaussians // 2  # a view shows at most half of a volume
    banks = Banks(CLASSES, recipe.gaussians, recipe.queue_size, CHANNELS).to(device)
    features = normalize(torch.randn(cells, CHANNELS, device=device), dim=1).requires_grad_()
    labels, gaussians = (
        torch.randint(n, (cells,), device=device) for n in banks.averages.shape[:2]
    )
    neighbours = torch.zeros(cells, recipe.gaussians, dtype=torch.bool, device=device)
    before, start = peak_memory(os.getpid()) or 0, time.perf_counter()
    rest = banks, recipe.temperature, recipe.queue_weight
    losses.contrastive(features, labels, gaussians, neighbours, *rest).backward()
    on_gpu = device.type == "cuda"
    peak = torch.cuda.max_memory_allocated() if on_gpu else (peak_memory(os.getpid()) or 0) - before
    logits = cells * (CLASSES * recipe.gaussians + recipe.queue_size)
    print(
        f"{cells:,} cells give {logits * 4 / 1e9:.1f} GB of logits. On {device}, the loss and its"
    )
    print(f"gradient took {peak / 1e9:.2f} GB and {time.perf_counter() - start:.0f} s.")
