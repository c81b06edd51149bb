"""Three ways to show a network only part of a photo (the HU-MCD supplement's Figure 6)."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Literal

import numpy as np
import torch
from scipy.ndimage import minimum_filter
from torch import Tensor, nn
from torch.nn import functional

from cave.arrays import Bools, Floats

Masking = Literal["input", "colour", "crop"]
LARGE, EROSION = 0.25, 7  # a mask over this share of the photo shrinks by the first kernel's size


def run_masked(
    network: nn.Module, image: Floats, kept: Bools, masking: Masking
) -> tuple[Tensor, Tensor]:
    """The output (n, C, h, w) for each of `kept` (n, H, W), and which cells (n, 1, h, w) count."""
    device = next(network.parameters()).device
    pixels = torch.tensor(image, device=device)
    if masking == "input":
        kept = np.array([_eroded(mask) for mask in kept])
    masks = torch.tensor(kept, device=device)[:, None].float()
    images = pixels.expand(len(masks), -1, -1, -1)
    if masking != "input":
        images, masks = pixels * masks, torch.ones_like(masks)  # zero is ImageNet's mean colour
    if masking == "crop":
        images = torch.cat([_cropped(i, mask) for i, mask in zip(images, kept, strict=True)])
    with _masking_layers(network, masks if masking == "input" else None):
        output = network(images.contiguous(memory_format=torch.channels_last)).float()
    return output, functional.adaptive_max_pool2d(masks, output.shape[2:])


@contextmanager
def _masking_layers(network: nn.Module, masks: Tensor | None) -> Iterator[None]:
    """Zero each activation outside the max-pooled mask. So only the first convolution sees past."""
    pooled: dict[torch.Size, Tensor] = {}

    def hook(_: nn.Module, __: object, output: Tensor) -> Tensor:
        assert masks is not None
        if (size := output.shape[2:]) not in pooled:
            pooled[size] = functional.adaptive_max_pool2d(masks, size).to(output.dtype)
        return output.mul_(pooled[size])

    with ExitStack() as hooks:
        for module in network.modules():
            if masks is not None and isinstance(module, nn.ReLU | nn.MaxPool2d):
                hooks.enter_context(module.register_forward_hook(hook))
        yield


def _eroded(mask: Bools) -> Bools:
    """Or the first convolution would read what a large mask leaves out, from around its holes."""
    if mask.mean() <= LARGE:
        return mask
    smaller = minimum_filter(mask, EROSION, mode="nearest")
    return smaller if smaller.any() else mask


def _cropped(image: Tensor, mask: Bools) -> Tensor:
    rows, columns = np.nonzero(mask)
    part = image[None, :, rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]
    return functional.interpolate(part, image.shape[1:], mode="bilinear")
