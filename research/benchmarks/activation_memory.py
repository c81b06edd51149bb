"""What the `paper` recipe keeps for its backward pass: `python -m benchmarks.activation_memory`."""

import os

import torch
from torch import Tensor, nn

from benchmarks.machine import peak_memory
from cave_training.features.backbones.registry import new_network
from cave_training.learners.registry import load_recipe


def kept_bytes(network: nn.Module, images: Tensor, half: bool) -> int:
    """Of all that autograd holds after one forward pass, weights and their casts included."""
    held = {}

    def note(tensor: Tensor) -> Tensor:
        held[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with (
        torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor),
        torch.autocast("cpu", torch.bfloat16, half),
    ):
        features = network(images)
    features.float().mean().backward()
    return sum(held.values())


if __name__ == "__main__":
    recipe = load_recipe("paper")
    network, size = (
        new_network(recipe.backbone, recipe.decoder, recipe.dropout).train(),
        (3, recipe.framing.height, recipe.framing.width),
    )
    for half in True, False:
        one, two = (kept_bytes(network, torch.randn(n, *size), half) / 1e9 for n in (1, 2))
        print(
            f"{'bfloat16' if half else 'float32'}: {two - one:.2f} GB for each view, so "
            f"{(two - one) * recipe.batch_size:.1f} GB for a batch of {recipe.batch_size}. With "
            f"two views, the process peaked at {(peak_memory(os.getpid()) or 0) / 1e9:.1f} GB."
        )
