"""The network: ResNet-50, three double convolutions, and a projection to each cell's feature."""

import copy
from itertools import pairwise
from typing import TypeVar

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_eval
from torchvision.models.resnet import Bottleneck, ResNet

from cave.bundle.backbone import HubWeights, download, sha256
from cave_training.errors import RecipeError

CHANNELS = 128
AnyModule = TypeVar("AnyModule", bound=nn.Module)

# The first convolution's kernel size, and each block's (middle, output) channels.
DECODERS = {
    "paper": (3, [(1024, 1024), (1024, 512), (512, 256)]),
    "quick": (1, [(256, 256), (256, 128), (128, 128)]),
}


class Backbone(ResNet):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(Bottleneck, [3, 4, 6, 3])
        del self.fc, self.avgpool

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        stem = self.maxpool(self.relu(self.bn1(self.conv1(image))))
        fine = self.layer2(self.layer1(stem))  # B, 512, H/8, W/8
        middle = self.layer3(fine)  # B, 1024, H/16, W/16
        return fine, middle, self.layer4(middle)  # B, 2048, H/32, W/32

    def folded(self) -> "Backbone":
        """A faster copy, for inference, with each batch norm folded into its convolution."""
        return fold_batch_norms(copy.deepcopy(self))

    def load_pretrained(self, repository: str) -> HubWeights:
        path = download(repository, "model.safetensors")
        state = {key: value for key, value in load_file(path).items() if not key.startswith("fc.")}
        try:
            self.load_state_dict(state)
        except RuntimeError:
            raise RecipeError(
                f"the backbone {repository} is not a ResNet-50 with torchvision's keys"
            ) from None
        return HubWeights(
            repository=repository, file=path.name, sha256=sha256(path), prefix="backbone."
        )


class Decoder(nn.Module):
    def __init__(self, kind: str, dropout: float) -> None:
        super().__init__()
        kernel, widths = DECODERS[kind]
        inputs = [2048, 1024 + widths[0][1], 512 + widths[1][1]]
        self.dropout = dropout
        self.blocks = nn.ModuleList(
            nn.Sequential(*_convolution(first, middle, kernel), *_convolution(middle, last, 3))
            for first, (middle, last) in zip(inputs, widths, strict=True)
        )
        self.projection = nn.Conv2d(widths[2][1], CHANNELS, 1, bias=False)

    def forward(self, fine: Tensor, middle: Tensor, coarse: Tensor) -> Tensor:
        if self.training and self.dropout:
            middle, coarse = (functional.dropout2d(x, self.dropout) for x in (middle, coarse))
        x = self.blocks[0](coarse)
        for block, skip in zip(self.blocks[1:], (middle, fine), strict=True):
            assert isinstance(block, nn.Sequential)
            first = block[0]
            if self.training and isinstance(first, nn.Conv2d) and first.kernel_size == (1, 1):
                # The same sum in two halves, so that a frozen skip costs no gradient.
                near, far = first.weight.split([skip.shape[1], x.shape[1]], dim=1)
                raised = _raised(functional.conv2d(x, far), skip)
                x = block[1:](functional.conv2d(skip, near, first.bias) + raised)
            else:
                x = block(torch.cat([skip, _raised(x, skip)], dim=1))
        return self.projection(x)  # B, 128, H/8, W/8


class Network(nn.Module):
    """Its features are not yet of unit length: matching and the losses normalise them."""

    def __init__(self, decoder: str, dropout: float = 0) -> None:
        super().__init__()
        self.backbone = Backbone()
        self.decoder = Decoder(decoder, dropout)

    def forward(self, image: Tensor) -> Tensor:
        return self.decoder(*self.backbone(image))


def fold_batch_norms(network: AnyModule) -> AnyModule:
    """In place, for inference."""
    for parent in list(network.eval().modules()):
        for (first, conv), (second, norm) in pairwise(list(parent.named_children())):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                setattr(parent, first, fuse_conv_bn_eval(conv, norm))
                setattr(parent, second, nn.Identity())
    return network


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def has_fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def _convolution(inputs: int, outputs: int, kernel: int) -> list[nn.Module]:
    convolution = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2)
    return [convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]


def _raised(coarse: Tensor, skip: Tensor) -> Tensor:
    x = functional.interpolate(coarse, scale_factor=2, mode="bilinear", align_corners=True)
    rows, columns = skip.shape[2] - x.shape[2], skip.shape[3] - x.shape[3]
    if rows or columns:  # negative, and so a crop, where a side was odd
        x = functional.pad(x, [columns // 2, columns - columns // 2, rows // 2, rows - rows // 2])
    return x
