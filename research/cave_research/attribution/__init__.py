"""Ways to attribute a concept to pixels: ours, the paper's others, or a researcher's own."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from cave.arrays import Floats
from cave.engine import Reading
from cave.errors import OptionError, quoted
from cave.head.base import Head
from cave_research.attribution.gradients import ConceptModel
from cave_research.plugins import imported
from cave_training.evaluation.options import OURS, VANILLA
from cave_training.features.backbones.base import TorchNetwork
from cave_training.features.devices import best_device
from cave_training.methods.cave import Attribute

BUILT_IN = (VANILLA, "guided-backprop", "smoothgrad", "grad-cam", "integrated-gradients")


def find_function(name: str) -> Callable[..., Any] | None:
    """Return the attribution function called `name`, or None for ours.

    `name` is a built-in method or `module:function`, whose module may be in the current folder.
    """
    if name == OURS:
        return None
    if name in BUILT_IN:
        name = f"{__name__}.gradients:{name.replace('-', '_')}"
    elif ":" not in name:
        choices = ", ".join((OURS, *BUILT_IN))
        raise OptionError(f"--attribution is {quoted(name)}: give {choices} or module:function")
    return imported("--attribution", name, "model", "image", "concepts")


def attribute_by(name: str, head: Head, twin: Callable[[], TorchNetwork]) -> Attribute | None:
    """Wrap the method `name` for evaluation. Return None for ours, which is the engine's tracer."""
    if (function := find_function(name)) is None:
        return None
    network = twin()
    for module in network.modules():
        if isinstance(module, torch.nn.ReLU):  # Captum cannot hook a ReLU that works in place.
            module.inplace = False

    def method(reading: Reading, label: int, concepts: list[int]) -> Floats:
        image = torch.tensor(reading.image, device=best_device())[None]
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Setting backward hooks")  # Captum repeats this.
            result = function(
                ConceptModel(network, head, label, reading.grid.counted), image, concepts
            )
        return _as_maps(name, result, (len(concepts), *image.shape[2:]))

    return method


def _as_maps(name: str, result: Any, shape: tuple[int, ...]) -> Floats:
    maps = np.asarray(result.detach().cpu() if isinstance(result, torch.Tensor) else result)
    summed = maps.sum(axis=1) if maps.ndim == 4 else maps
    if summed.shape != shape or summed.dtype.kind not in "fiub" or not np.isfinite(summed).all():
        raise OptionError(
            f"{name} must return finite maps of shape {shape}, or with channels on axis 1; "
            f"it returned {maps.dtype} of shape {maps.shape}"
        )
    return summed.astype(np.float32)
