"""The classifiers that concepts are tested on, able to look at part of a photo."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from torchvision.models.resnet import BasicBlock, Bottleneck, ResNet

from cave.arrays import Bools, Floats
from cave.engine import Reading
from cave.errors import OptionError, quoted
from cave.graph.network import Network
from cave.matching import Dictionary
from cave_training.discovery.masking import Masking, run_masked
from cave_training.evaluation.attribution.torch_model import TorchNetwork
from cave_training.network import best_device, fold_batch_norms, has_fast_bfloat16

BATCH = 16


class ResNetClassifier:
    """Any of torchvision's plain ResNets: pooled features, and a linear head."""

    def __init__(self, weights: dict[str, Tensor], classes: list[str], half: bool = True) -> None:
        blocks = {m.groups() for key in weights if (m := re.match(r"layer(\d)\.(\d+)\.", key))}
        depths = [sum(stage == str(n) for stage, _ in blocks) for n in (1, 2, 3, 4)]
        block = Bottleneck if "layer1.0.conv3.weight" in weights else BasicBlock
        with torch.device("meta"):
            resnet = ResNet(block, depths, len(classes))
        if fault := _misfit(weights, resnet.state_dict()):
            raise OptionError(
                f"{fault}. The classifier must be a ResNet with torchvision's keys, and one row of "
                f"fc.weight for each class, in this order: {', '.join(classes)}"
            )
        resnet.load_state_dict(weights, assign=True)
        resnet = fold_batch_norms(resnet.float())
        self.classes, self._half = classes, half
        self.weight, self.bias = (p.detach().numpy() for p in (resnet.fc.weight, resnet.fc.bias))
        self.body = nn.Sequential(*list(resnet.children())[:-2]).to(best_device())

    def features(self, image: Floats, kept: Bools, masking: Masking) -> Floats:
        """(n, C): the last activations, averaged over the cells that count."""
        pooled = [
            (output * counts).sum(dim=(2, 3)) / counts.sum(dim=(2, 3))
            for output, counts in _batches(self.body, image, kept, masking, self._half)
        ]
        return torch.cat(pooled).numpy()

    def logits(self, reading: Reading, kept: Bools, masking: Masking) -> Floats:
        return self.features(reading.image, kept, masking) @ self.weight.T + self.bias


class MatchingClassifier:
    """A bundle's network, with its concepts or its dense volumes."""

    def __init__(self, network: Network, dictionary: Dictionary, classes: list[str]) -> None:
        self.network = TorchNetwork(network).to(best_device()).eval()
        self.dictionary, self.classes = dictionary, classes

    def logits(self, reading: Reading, kept: Bools, masking: Masking) -> Floats:
        logits = []
        box = True if masking == "crop" else reading.frame.counted()
        for outputs, counts in _batches(self.network, reading.image, kept, masking, half=True):
            for features, cells in zip(outputs.numpy(), counts[:, 0].numpy() > 0, strict=True):
                counted = cells & box if (cells & box).any() else cells
                logits.append(self.dictionary.match(features, counted).logits)
        return np.array(logits)


def read_weights(path: Path) -> dict[str, Tensor]:
    try:
        return load_file(path)
    except (OSError, SafetensorError) as error:
        raise OptionError(f"cannot read {path} as a .safetensors file: {error}") from None


def _misfit(given: dict[str, Tensor], wanted: dict[str, Tensor]) -> str | None:
    for key, values in wanted.items():
        if key not in given and not key.endswith("num_batches_tracked"):
            return f"it has no {key}"
        if key in given and values.ndim and given[key].shape != values.shape:
            return f"{key} has the shape {tuple(given[key].shape)}, not {tuple(values.shape)}"
    extra = sorted(set(given) - set(wanted))
    return f"{quoted(extra[0])} is no part of a ResNet" if extra else None


def _batches(
    network: nn.Module, image: Floats, kept: Bools, masking: Masking, half: bool
) -> Iterator[tuple[Tensor, Tensor]]:
    device = best_device()
    half = half and has_fast_bfloat16(device)
    for start in range(0, len(kept), BATCH):
        with torch.no_grad(), torch.autocast(device.type, torch.bfloat16, enabled=half):
            output, counts = run_masked(network, image, kept[start : start + BATCH], masking)
        yield output.cpu(), counts.cpu()
