"""The plain classifier that HU-MCD and ACE explain, able to look at part of a photo."""

from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from torchvision.models.resnet import ResNet

from cave.arrays import Bools, Floats
from cave.engine import Reading
from cave.errors import OptionError, quoted
from cave_research.masking import cropped, masked_outputs
from cave_training.features.backbones.resnet import fold_batch_norms, layout
from cave_training.features.devices import best_device, in_bfloat16
from cave_training.methods.protocol import Masking


class LinearClassifier:
    """A network's pooled features, and a linear head."""

    def __init__(
        self, body: nn.Module, weight: Floats, bias: Floats, classes: list[str], half: bool = True
    ) -> None:
        self.body, self.weight, self.bias = body.to(best_device()), weight, bias
        self.classes, self._half = classes, half

    def features(self, image: Floats, kept: Bools, masking: Masking) -> Floats:
        """Return the last activations (n, C) under each mask, averaged over the counted cells."""
        output, counts = masked_outputs(self.body, image, kept, masking, self._half)
        return ((output * counts).sum(dim=(2, 3)) / counts.sum(dim=(2, 3))).numpy()

    @torch.no_grad()
    def patches(self, image: Floats, kept: Bools, side: int) -> Floats:
        """Return the pooled features (n, C) of each of `kept`, as a small picture of its own."""
        device = best_device()
        with in_bfloat16(device, self._half):
            output = self.body(cropped(image, kept, (side, side)).to(device))
        return output.float().mean(dim=(2, 3)).cpu().numpy()

    def logits(self, reading: Reading, kept: Bools, masking: Masking) -> Floats:
        return self.features(reading.image, kept, masking) @ self.weight.T + self.bias


class LastTap(nn.Module):
    """A backbone reduced to its last output, which a bundle's linear classifier reads."""

    def __init__(self, backbone: nn.Module) -> None:
        super().__init__()
        self.backbone = backbone

    def forward(self, image: Tensor) -> Tensor:
        return self.backbone(image)[-1]


class ResNetClassifier(LinearClassifier):
    """A classifier from the weights of any of torchvision's plain ResNets."""

    def __init__(self, weights: dict[str, Tensor], classes: list[str], half: bool = True) -> None:
        with torch.device("meta"):
            resnet = ResNet(*layout(weights), len(classes))
        if fault := _misfit(weights, resnet.state_dict()):
            raise OptionError(
                f"{fault}. The classifier must be a ResNet with torchvision's keys, and one row of "
                f"fc.weight for each class, in this order: {', '.join(classes)}"
            )
        resnet.load_state_dict(weights, assign=True)
        resnet = fold_batch_norms(resnet.float())
        weight, bias = (p.detach().numpy() for p in (resnet.fc.weight, resnet.fc.bias))
        super().__init__(nn.Sequential(*list(resnet.children())[:-2]), weight, bias, classes, half)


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
