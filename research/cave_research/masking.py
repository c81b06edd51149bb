"""Three ways to show a network only part of a photo (the HU-MCD supplement's Figure 6)."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from scipy.ndimage import minimum_filter
from torch import Tensor, nn
from torch.nn import functional

from cave.arrays import Bools, Floats
from cave.close_ups.engine import CloseUpEngine, allowed_in
from cave.engine import Engine, Reading
from cave.head.base import CellHead
from cave_training.features.backbones.base import PatchBackbone, TorchNetwork
from cave_training.features.devices import in_bfloat16
from cave_training.methods.protocol import Masking

BATCH = 16
LARGE, EROSION = 0.25, 7  # A mask over this share of the photo shrinks by the first kernel's size.


@dataclass(frozen=True)
class MaskedCave:
    """A CAVE model, as a classifier of photos of which only some pixels are shown."""

    engine: Engine
    network: Callable[[], TorchNetwork]  # It builds the engine's network in torch.

    @property
    def classes(self) -> list[str]:
        return self.engine.head.classes

    def logits(self, reading: Reading, kept: Bools, masking: Masking) -> Floats:
        """Return the logits (n, classes) when only the pixels in each of `kept` are shown."""
        if isinstance(engine := self.engine, CloseUpEngine):
            allowed = np.maximum(allowed_in(reading.frame), masking == "crop")
            if masking == "input":
                return np.array([engine.logits(reading.image, allowed * own) for own in kept])
            canvases = masked_images(reading.image, kept, masking).numpy()
            return np.array([engine.logits(image, allowed) for image in canvases])
        box = reading.grid.counted | (masking == "crop")
        if masking == "input":
            outputs, counts = masked_outputs(self.network(), reading.image, kept, masking)
            shown = [(f, c) for f, c in zip(outputs.numpy(), counts[:, 0].numpy() > 0, strict=True)]
        else:
            images = masked_images(reading.image, kept, masking)
            shown = [(self.engine.extractor(image), box) for image in images.numpy()]
        assert isinstance(self.engine.head, CellHead)
        match = self.engine.head.match
        return np.array([match(f, c & box if (c & box).any() else c).logits for f, c in shown])


def masked_images(image: Floats, kept: Bools, masking: Masking) -> Tensor:
    """Return images (n, 3, H, W) that are grey outside each of `kept` (n, H, W).

    For `crop`, the part that is kept is also enlarged to fill the image.
    """
    if masking == "crop":
        return cropped(image, kept, image.shape[1:])
    return torch.tensor(image * kept[:, None])  # Zero is ImageNet's mean colour.


@torch.no_grad()
def masked_outputs(
    network: nn.Module, image: Floats, kept: Bools, masking: Masking, half: bool = True
) -> tuple[Tensor, Tensor]:
    """Run `network` on `image` under each of the masks in `kept` (n, H, W).

    It returns the outputs (n, C, h, w), and which of their cells count (n, 1, h, w).
    """
    device = next(network.parameters()).device
    if masking == "input":
        images = torch.tensor(image).expand(len(kept), -1, -1, -1)
        masks = torch.tensor(np.array([_eroded(mask) for mask in kept]))[:, None].float()
    else:
        images = masked_images(image, kept, masking)
        masks = torch.ones_like(images[:, :1])
    outputs = []
    for some, shown in zip(images.split(BATCH), masks.split(BATCH), strict=True):
        with (
            in_bfloat16(device, half),
            _masking_layers(network, shown.to(device) if masking == "input" else None),
        ):
            outputs.append(
                network(some.to(device, memory_format=torch.channels_last)).float().cpu()
            )
    return torch.cat(outputs), functional.adaptive_max_pool2d(masks, outputs[0].shape[2:])


@contextmanager
def _masking_layers(network: nn.Module, masks: Tensor | None) -> Iterator[None]:
    """Zero each activation outside the max-pooled mask, while the context is open.

    Only the first convolution then sees past the mask. A transformer drops the patches outside it.
    """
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
            if masks is not None and isinstance(module, PatchBackbone):
                hooks.enter_context(module.register_forward_pre_hook(lambda _, x: (*x, masks)))
        yield


def _eroded(mask: Bools) -> Bools:
    """Erode a large mask.

    Otherwise the first convolution would read what the mask leaves out, from around its holes.
    """
    if mask.mean() <= LARGE:
        return mask
    smaller = minimum_filter(mask, EROSION, mode="nearest")
    return smaller if smaller.any() else mask


def cropped(image: Floats, kept: Bools, size: tuple[int, ...]) -> Tensor:
    """Return each of `kept` on grey, stretched from its own box to `size`."""
    parts = []
    for mask in kept:
        rows, columns = np.nonzero(mask)
        window = np.s_[..., rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]
        part = torch.tensor(image[window] * mask[window])[None]
        parts.append(functional.interpolate(part, size, mode="bilinear"))
    return torch.cat(parts)
